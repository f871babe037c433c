//! TLS between two nodes.
//!
//! Whichever end a node is, its certificate is judged as the scheduler judges it, as a client's. So
//! any that it can join with will serve, and none can stand in for a scheduler's.

use std::{io, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    client::danger::ServerCertVerified,
    pki_types::{CertificateDer, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Anchor, Certificate, Holder, Identity, Tls, cryptography,
    dial::{invalid, mismatch},
    pem,
};
use crate::NodeName;

fn verifier(roots: RootCertStore) -> Result<Arc<dyn ClientCertVerifier>, rustls::Error> {
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), cryptography());
    builder.build().map_err(|error| rustls::Error::General(error.to_string()))
}

fn node_of(certificate: &CertificateDer) -> Option<NodeName> {
    match Certificate::parse(certificate).ok()?.holder {
        Holder::Node { name, .. } => Some(name),
        Holder::Scheduler | Holder::User(_) => None,
    }
}

pub(super) fn verify(
    node: &NodeName,
    roots: RootCertStore,
    own: &CertificateDer,
    chain: &[CertificateDer],
    now: UnixTime,
) -> Result<ServerCertVerified, rustls::Error> {
    verifier(roots)?.verify_client_cert(own, chain, now)?;
    if node_of(own).as_ref() != Some(node) {
        return Err(rustls::Error::General(format!("its certificate is not that of node {node}")));
    }
    Ok(ServerCertVerified::assertion())
}

impl Tls {
    /// How a node serves the others, as its files now stand.
    pub fn server_config(&self) -> io::Result<ServerConfig> {
        let (Some(Anchor::File(authority)), Some(Identity { certificate, key })) =
            (&self.anchor, &self.identity)
        else {
            return Err(invalid("serving needs an authority and a certificate"));
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pem::certificates(authority)?);
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(invalid)?
            .with_client_cert_verifier(verifier(roots).map_err(invalid)?)
            .with_single_cert(pem::certificates(certificate)?, pem::key(key)?)
            .map_err(|error| mismatch(certificate, key, &error))?;
        config.alpn_protocols = vec![b"h2".into()];
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// Shakes hands with a caller, which must be a node of this cluster.
    pub async fn accept_node(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        stream.set_nodelay(true)?;
        let stream = TlsAcceptor::from(Arc::new(self.server_config()?)).accept(stream).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        shown.and_then(node_of).ok_or_else(|| invalid("its certificate is not a node's"))?;
        Ok(stream)
    }
}
