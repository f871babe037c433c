//! The `[web]` table of the settings.

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::Config;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Web {
    /// Unset means that there is no web port.
    pub listen: Option<SocketAddr>,
    /// Where browsers reach it, if not at this host's name and that port.
    pub url: Option<String>,
    /// Unset means the scheduler's own.
    pub certificate: Option<PathBuf>,
    /// Unset means that it is in the certificate's file.
    pub key: Option<PathBuf>,
}

impl Web {
    pub(super) fn has_tls(&self) -> bool {
        self.certificate.is_some() || self.listen.is_some_and(|it| !it.ip().is_loopback())
    }

    /// `url` as a browser spells it, if that is a scheme and a host and nothing more.
    pub(super) fn origin(&self) -> Option<String> {
        let url = Url::parse(self.url.as_ref()?).ok()?;
        let origin = url.origin().ascii_serialization();
        (origin.starts_with("http") && url.as_str() == format!("{origin}/")).then_some(origin)
    }

    pub(crate) fn fault(&self, config: &Config) -> Option<String> {
        let fault = if self.url.is_some() && self.origin().is_none() {
            "web.url must be like https://HOST:PORT, with no path"
        } else if self.key.is_some() && self.certificate.is_none() {
            "web.key needs web.certificate"
        } else if self.has_tls() && self.certificate.is_none() && config.listen.is_none() {
            "web.listen is not on loopback, so it needs TLS: set web.certificate, or `listen`"
        } else {
            return None;
        };
        Some(fault.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_served_in_the_clear_beyond_loopback() {
        for (settings, fault) in [
            ("listen = '127.0.0.1:0'", None),
            ("listen = '[::1]:80'\nurl = 'HTTPS://Example.org:443/'", None),
            ("listen = '0.0.0.0:8088'\ncertificate = 'a.pem'", None),
            ("listen = '0.0.0.0:8088'", Some("needs TLS")),
            ("url = 'https://example.org/heddle'", Some("no path")),
            ("url = 'example.org:8088'", Some("no path")),
        ] {
            let found = toml::from_str::<Web>(settings).unwrap().fault(&Config::default());
            assert_eq!(found.is_some(), fault.is_some(), "{settings}");
            assert!(found.unwrap_or_default().contains(fault.unwrap_or_default()));
        }
    }
}
