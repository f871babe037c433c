//! Which scheduler a command talks to, and as whom.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use heddle_proto::{
    daemon::config::{Kind, Source},
    trust::{Address, Addresses, Anchor, Identity, Tls, pem},
};

use crate::link::{Bearer, Credentials};

/// Where a machine that is part of a cluster has its way in.
const USUAL_SOCKETS: [&str; 2] = ["/run/heddle/scheduler.sock", "/run/heddle/node.sock"];

#[derive(clap::Args)]
pub struct Server {
    /// The scheduler, as HOST:PORT or a socket's path, or several with commas [default:
    /// HEDDLE_SERVER, else `server` in client.toml, else this machine's cluster, else the local one]
    #[arg(long, global = true, value_name = "ADDRESS", display_order = 100)]
    server: Option<Addresses>,
    /// A folder from `heddle credential` [default: HEDDLE_CREDENTIAL, else ~/.config/heddle over
    /// /etc/heddle]
    #[arg(long, global = true, value_name = "DIR", display_order = 101)]
    credential: Option<PathBuf>,
}

/// `configs/client.toml` describes each one.
#[derive(Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub server: Option<Addresses>,
    pub authority: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// Schedulers of one cluster, of which there is at least one.
pub struct Destination {
    pub addresses: Vec<Address>,
    pub credentials: Credentials,
}

impl Destination {
    pub fn socket(socket: PathBuf) -> Self {
        Self { addresses: vec![Address::Unix(socket)], credentials: Credentials::default() }
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn are_sockets(addresses: &Addresses) -> bool {
    addresses.0.iter().all(|address| matches!(address, Address::Unix(_)))
}

impl Server {
    /// `None` stands for the local cluster.
    pub fn destination(&self) -> Result<Option<Destination>> {
        if self.credential.is_some() {
            return self.as_named().map(Some);
        }
        let mut settings = self.given()?;
        if !settings.server.as_ref().is_some_and(are_sockets) {
            settings = settings.or(self.configured()?);
        }
        let Some(server) = settings.server.take() else {
            let usual = USUAL_SOCKETS.iter().filter(|_| variable("HEDDLE_HOME").is_none());
            return Ok(usual
                .map(PathBuf::from)
                .find(|path| path.exists())
                .map(Destination::socket));
        };
        ensure!(!server.0.is_empty(), "`server` in client.toml names no scheduler");
        let credentials = if are_sockets(&server) {
            Credentials::default()
        } else {
            settings.credentials(variable("HEDDLE_TOKEN"))?
        };
        Ok(Some(Destination { addresses: server.0, credentials }))
    }

    /// Whether a flag or a variable names the scheduler, and not this machine's settings.
    pub fn is_named(&self) -> Result<bool> {
        Ok(self.given()?.server.is_some())
    }

    /// Whoever names a credential must not turn out to be someone else, so no variable counts.
    fn as_named(&self) -> Result<Destination> {
        let mut settings = self.configured()?;
        let server = self.server.clone().or(settings.server.take());
        let server = server.filter(|server| !are_sockets(server)).context(
            "--credential needs a scheduler at HOST:PORT, since on a socket you are your uid: \
             give one with --server",
        )?;
        Ok(Destination { addresses: server.0, credentials: settings.credentials(None)? })
    }

    /// What flags and variables say.
    fn given(&self) -> Result<Settings> {
        let from_variable = || variable("HEDDLE_SERVER").map(|text| text.to_string_lossy().parse());
        let server = self.server.clone().map(Ok).or_else(from_variable);
        Ok(Settings {
            server: server.transpose().context("HEDDLE_SERVER")?,
            authority: variable("HEDDLE_AUTHORITY"),
            token_file: variable("HEDDLE_TOKEN_FILE"),
            certificate: variable("HEDDLE_CERTIFICATE"),
            key: variable("HEDDLE_KEY"),
        })
    }

    fn configured(&self) -> Result<Settings> {
        if let Some(folder) = self.credential.clone().or_else(|| variable("HEDDLE_CREDENTIAL")) {
            let file = folder.join(Settings::FILE);
            return Settings::load(&Source::new(Kind::Client, Some(file)), &folder);
        }
        let own = env::home_dir().map(|home| home.join(".config/heddle"));
        own.into_iter().chain(["/etc/heddle".into()]).try_fold(
            Settings::default(),
            |found, folder| {
                let source = Source::any_of(Kind::Client, [folder.join(Settings::FILE)]);
                Ok(found.or(Settings::load(&source, &folder)?))
            },
        )
    }
}

impl Settings {
    pub const FILE: &str = "client.toml";

    fn load(source: &Source, folder: &Path) -> Result<Self> {
        let mut settings: Self = source.load_with([])?;
        let Self { authority, token_file, certificate, key, .. } = &mut settings;
        for path in [authority, token_file, certificate, key].into_iter().flatten() {
            *path = folder.join(&*path);
        }
        Ok(settings)
    }

    /// Who the caller is comes whole from one or the other.
    fn or(self, weaker: Self) -> Self {
        let server = self.server.clone().or_else(|| weaker.server.clone());
        let authority = self.authority.clone().or_else(|| weaker.authority.clone());
        let has_identity = self.token_file.is_some() || self.certificate.is_some();
        Self { server, authority, ..if has_identity { self } else { weaker } }
    }

    fn credentials(self, token: Option<PathBuf>) -> Result<Credentials> {
        let authority = self.authority.context(
            "a scheduler at HOST:PORT needs a credential: an administrator makes one with \
             `heddle credential`, and --credential names its folder",
        )?;
        let token = match token {
            Some(token) => Some(token.to_string_lossy().into_owned()),
            None => self.token_file.as_deref().map(pem::read).transpose()?,
        };
        let identity = self.certificate.map(|certificate| Identity {
            key: self.key.unwrap_or_else(|| certificate.clone()),
            certificate,
        });
        Ok(Credentials {
            tls: Tls { anchor: Some(Anchor::File(authority)), identity },
            bearer: token.as_deref().map(Bearer::new).transpose()?.unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_shows_every_setting_and_paths_start_at_its_folder() {
        let example = include_str!("../../../configs/client.toml");
        assert_eq!(toml::from_str(example), Ok(Settings::default()));
        let shown = example.lines().filter_map(|line| line.strip_prefix("# "));
        let shown: Vec<_> = shown.filter(|line| line.contains(" = ")).collect();
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(Settings::FILE), shown.join("\r\n")).unwrap();

        let server = Server { server: None, credential: Some(folder.path().into()) };
        let settings = server.configured().unwrap();
        let values = serde_json::to_value(&settings).unwrap();
        assert!(values.as_object().unwrap().values().all(|value| !value.is_null()), "{values}");
        assert_eq!(settings.key, Some(folder.path().join("key.pem")));
    }

    #[test]
    fn a_weaker_token_does_not_speak_over_a_stronger_certificate() {
        let path = |name: &str| Some(PathBuf::from(name));
        let stronger = Settings { certificate: path("mine"), ..Default::default() };
        let weaker =
            Settings { authority: path("ca"), token_file: path("t"), ..Default::default() };
        let both =
            Settings { authority: path("ca"), certificate: path("mine"), ..Default::default() };
        assert_eq!(stronger.or(weaker), both);
    }
}
