//! Where metrics are served, and to whom.

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{RootCertStore, ServerConfig, server::WebPkiClientVerifier};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;

use crate::trust::{cryptography, pem};

const SHORTEST_TOKEN: usize = 16;

/// The table `[metrics]`, which is the same for both daemons.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// It holds the bearer token that callers must send.
    pub token_file: Option<PathBuf>,
    /// Callers must show a certificate that this authority has signed.
    pub client_authority: Option<PathBuf>,
}

/// The settings, with their files read.
pub struct Endpoint {
    pub(super) listen: SocketAddr,
    pub(super) tls: Option<TlsAcceptor>,
    /// Its hash, so that the time that a comparison takes tells nothing of it.
    token: Option<[u8; 32]>,
}

impl Settings {
    /// The first setting that makes no sense, and what is wrong with it.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        let has_tls = self.certificate.is_some();
        let is_guarded = has_tls && (self.token_file.is_some() || self.client_authority.is_some());
        let rules = [
            (self.listen.port() != 0, "metrics.listen", "needs a port"),
            (has_tls == self.key.is_some(), "metrics.certificate", "and metrics.key go together"),
            (
                has_tls || self.client_authority.is_none(),
                "metrics.client_authority",
                "needs a certificate and a key",
            ),
            (
                is_guarded || self.listen.ip().to_canonical().is_loopback(),
                "metrics.listen",
                "is beyond loopback, so it needs a certificate and a key, and either a token_file \
                 or a client_authority",
            ),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, problem)| (key, problem))
    }

    pub fn open(&self) -> io::Result<Endpoint> {
        if let Some((key, problem)) = self.fault() {
            return Err(io::Error::other(format!("{key} {problem}")));
        }
        let identity = self.certificate.as_ref().zip(self.key.as_ref());
        Ok(Endpoint {
            listen: self.listen,
            tls: identity.map(|(certificate, key)| self.tls(certificate, key)).transpose()?,
            token: self.token_file.as_deref().map(token).transpose()?,
        })
    }

    fn tls(&self, certificate: &Path, key: &Path) -> io::Result<TlsAcceptor> {
        let callers = match &self.client_authority {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(pem::certificates(path)?);
                let callers =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), cryptography());
                callers.build().map_err(|error| unusable(path, error))?
            }
        };
        let config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(callers)
            .with_single_cert(pem::certificates(certificate)?, pem::key(key)?);
        Ok(Arc::new(config.map_err(|error| unusable(key, error))?).into())
    }
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {}: {why}", path.display()))
}

fn token(path: &Path) -> io::Result<[u8; 32]> {
    let text = pem::read(path)?;
    let token = text.trim();
    if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let rule = format!("a token is one word of {SHORTEST_TOKEN} or more ASCII characters");
        return Err(unusable(path, rule));
    }
    Ok(Sha256::digest(token).into())
}

impl Endpoint {
    /// Whether a request with this `Authorization` may be answered.
    pub(super) fn admits(&self, authorization: &str) -> bool {
        let (scheme, shown) = authorization.split_once(' ').unwrap_or_default();
        self.token.is_none_or(|token| {
            scheme.eq_ignore_ascii_case("bearer") && Sha256::digest(shown.trim())[..] == token
        })
    }
}
