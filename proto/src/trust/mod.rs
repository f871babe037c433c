//! How daemons and clients know each other: tokens, certificates, and the kernel's word.

mod address;
mod certificate;
mod dial;
mod nodes;
pub mod peer;
pub mod pem;
mod serial;
pub mod token;

pub use address::{Address, Addresses, DEFAULT_PORT};
pub use certificate::{Certificate, CertificateError, Holder, fingerprint, new_key, request};
pub use dial::{Anchor, DialError, Identity, Tls, dial};
pub use serial::Serial;

/// The metadata in which a client sends `Bearer TOKEN`.
pub const AUTHORIZATION: &str = "authorization";
/// The metadata in which a node names the user whose call it relays.
pub const RELAYED_USER: &str = "heddle-user";
/// The metadata in which a node names the container that the call came from. If it names a user
/// too, it is not sure of the container, which must then be that user's.
pub const RELAYED_CONTAINER: &str = "heddle-container";

/// The algorithms that TLS may use.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is already linked")]
pub fn cryptography() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
