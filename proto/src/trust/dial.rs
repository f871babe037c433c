//! Connects to a scheduler or a node, over a Unix socket or TLS.

use std::{
    error::Error,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::{Channel, Endpoint};
use tower::service_fn;

use super::{Address, Certificate, Holder, fingerprint, nodes, pem};
use crate::{NodeName, daemon::Dir};

/// How long a scheduler may be silent.
struct Patience {
    connect: Duration,
    ping_after: Duration,
    ping_timeout: Duration,
}

const WITH_THE_ONLY_ONE: Patience = Patience::seconds(5, 5, 15);
const WITH_ONE_OF_SEVERAL: Patience = Patience::seconds(3, 2, 5);

impl Patience {
    const fn seconds(connect: u64, ping_after: u64, ping_timeout: u64) -> Self {
        Self {
            connect: Duration::from_secs(connect),
            ping_after: Duration::from_secs(ping_after),
            ping_timeout: Duration::from_secs(ping_timeout),
        }
    }
}

/// How to know the scheduler, and be known to it. The files are read anew for each connection.
/// A Unix socket needs none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    pub anchor: Option<Anchor>,
    pub identity: Option<Identity>,
}

/// Who must have signed the scheduler's certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// Any of the authorities in this PEM file.
    File(PathBuf),
    /// The one with this `fingerprint`, which the scheduler itself shows.
    Pinned(String),
}

/// PEM files, which may be one and the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot reach the scheduler at {address}: {why}")]
pub struct DialError {
    pub address: Address,
    pub why: String,
    /// `InvalidData` if a certificate or key is at fault, so that trying again will not help.
    pub kind: io::ErrorKind,
}

/// The channel connects again by itself, to the same address, when it must.
pub async fn dial(address: &Address, tls: &Tls) -> Result<Channel, DialError> {
    address.dial_among(1, tls).await
}

impl Address {
    /// Where there are several `schedulers`, one that falls silent is soon given up, even on a Unix
    /// socket, since another may have taken over.
    pub async fn dial_among(&self, schedulers: usize, tls: &Tls) -> Result<Channel, DialError> {
        let patience = if schedulers > 1 { WITH_ONE_OF_SEVERAL } else { WITH_THE_ONLY_ONE };
        self.connect(None, tls, patience, schedulers > 1).await
    }

    /// Over TLS, only the holder of that node's certificate will do.
    pub async fn dial_node(&self, node: &NodeName, tls: &Tls) -> Result<Channel, DialError> {
        self.connect(Some(node.clone()), tls, WITH_THE_ONLY_ONE, true).await
    }

    async fn connect(
        &self,
        node: Option<NodeName>,
        tls: &Tls,
        patience: Patience,
        always_pings: bool,
    ) -> Result<Channel, DialError> {
        // The connector does the TLS, so to tonic this is plain HTTP/2.
        let mut endpoint = Endpoint::from_static("http://heddle");
        if always_pings || matches!(self, Self::Tcp { .. }) {
            endpoint = endpoint
                .http2_keep_alive_interval(patience.ping_after)
                .keep_alive_timeout(patience.ping_timeout)
                .keep_alive_while_idle(true);
        }
        let channel = match self.clone() {
            Address::Unix(path) => {
                endpoint.connect_with_connector(service_fn(move |_| unix(path.clone()))).await
            }
            Address::Tcp { host, port } => {
                let (tls, limit) = (tls.clone(), patience.connect);
                let connector =
                    service_fn(move |_| tcp(host.clone(), port, tls.config(node.clone()), limit));
                endpoint.connect_with_connector(connector).await
            }
        };
        channel.map_err(|error| {
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            let (why, kind) = match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
                Some(cause) => (cause.to_string(), cause.kind()),
                None => (error.to_string(), io::ErrorKind::Other),
            };
            DialError { address: self.clone(), why, kind }
        })
    }
}

async fn unix(path: PathBuf) -> io::Result<TokioIo<UnixStream>> {
    let (_dir, reach) = Dir::around(&path)?;
    UnixStream::connect(reach).await.map(TokioIo::new)
}

async fn tcp(
    host: String,
    port: u16,
    config: io::Result<ClientConfig>,
    limit: Duration,
) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
    let connector = TlsConnector::from(Arc::new(config?));
    let connect = async {
        let stream = TcpStream::connect((host.as_str(), port)).await?;
        stream.set_nodelay(true)?;
        let name = ServerName::IpAddress(stream.peer_addr()?.ip().into());
        connector.connect(name, stream).await.map_err(in_plain_words)
    };
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "it did not answer in time");
    tokio::time::timeout(limit, connect).await.map_err(late)?.map(TokioIo::new)
}

pub(super) fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

fn in_plain_words(error: io::Error) -> io::Error {
    use rustls::{
        CertificateError::{BadSignature, UnknownIssuer},
        Error::{General, InvalidCertificate},
    };
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(General(why)) => invalid(why),
        Some(InvalidCertificate(UnknownIssuer | BadSignature)) => {
            invalid("its certificate is not from this cluster's authority")
        }
        _ => error,
    }
}

impl Tls {
    fn config(&self, node: Option<NodeName>) -> io::Result<ClientConfig> {
        let provider = super::cryptography();
        let (known, pin) = match &self.anchor {
            Some(Anchor::File(path)) => (pem::certificates(path)?, None),
            Some(Anchor::Pinned(pin)) => (Vec::new(), Some(pin.to_ascii_lowercase())),
            None => return Err(invalid("no `authority` is set, by which to verify it")),
        };
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(HasRole { node, known, pin, algorithms }));
        let mut config = match &self.identity {
            Some(Identity { certificate, key }) => builder
                .with_client_auth_cert(pem::certificates(certificate)?, pem::key(key)?)
                .map_err(|error| mismatch(certificate, key, &error))?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

pub(super) fn mismatch(certificate: &Path, key: &Path, error: &rustls::Error) -> io::Error {
    invalid(format!("cannot use {} with {}: {error}", certificate.display(), key.display()))
}

/// Asks for a role in place of a host's name. The authority is the cluster's own, so that says more,
/// and holds by whatever name or address the server is reached.
#[derive(Debug)]
struct HasRole {
    /// `None` for a scheduler.
    node: Option<NodeName>,
    known: Vec<CertificateDer<'static>>,
    pin: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for HasRole {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let pinned = chain.iter().filter(|shown| self.pin == Some(fingerprint(shown)));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.known.iter().cloned());
        roots.add_parsable_certificates(pinned.cloned());
        if let Some(node) = &self.node {
            return nodes::verify(node, roots, own, chain, now);
        }
        let parsed = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &roots,
            chain,
            now,
            self.algorithms.all,
        )?;
        match Certificate::parse(own) {
            Ok(Certificate { holder: Holder::Scheduler, .. }) => {
                Ok(ServerCertVerified::assertion())
            }
            _ => Err(rustls::Error::General("its certificate lacks OU=heddle-scheduler".into())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
