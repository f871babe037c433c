//! The certificate that browsers are shown.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use heddle_proto::trust::{self, pem};
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

use super::Web;
use crate::{authority::Authority, sync::lock};

/// How soon a renewed certificate is taken up.
const FRESH: Duration = Duration::from_secs(60);

pub struct Tls {
    source: Source,
    current: Mutex<(Instant, TlsAcceptor)>,
}

enum Source {
    Files { certificate: PathBuf, key: PathBuf },
    Scheduler(Arc<Authority>),
}

impl Tls {
    pub fn new(web: &Web, authority: &Arc<Authority>) -> io::Result<Self> {
        let source = match web.certificate.clone() {
            Some(certificate) => {
                Source::Files { key: web.key.clone().unwrap_or(certificate.clone()), certificate }
            }
            None => Source::Scheduler(authority.clone()),
        };
        Ok(Self { current: (Instant::now(), source.read()?).into(), source })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let (read, acceptor) = &mut *lock(&self.current);
        if read.elapsed() >= FRESH {
            *read = Instant::now();
            match self.source.read() {
                Ok(new) => *acceptor = new,
                Err(error) => tracing::warn!(%error, "the web port keeps its old certificate"),
            }
        }
        acceptor.clone()
    }
}

impl Source {
    fn read(&self) -> io::Result<TlsAcceptor> {
        let builder = ServerConfig::builder_with_provider(trust::cryptography())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?
            .with_no_client_auth();
        let config = match self {
            Self::Files { certificate, key } => {
                builder.with_single_cert(pem::certificates(certificate)?, pem::key(key)?).map_err(
                    |error| io::Error::other(format!("web.certificate is unusable: {error}")),
                )?
            }
            Self::Scheduler(authority) => {
                let material = authority.material().map_err(io::Error::other)?;
                builder.with_cert_resolver(material.tls.cert_resolver.clone())
            }
        };
        Ok(Arc::new(config).into())
    }
}
