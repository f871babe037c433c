//! What a certificate says of its holder, and how to ask for one.
//!
//! The subject's organizational unit (OU) is the role, and its common name (CN) the name, so that
//! a site's own authority can write both: `/OU=heddle-node/CN=worker-7`.

use std::{fmt, io, path::Path, time::Duration};

use rcgen::{CertificateParams, KeyPair};
use sha2::{Digest, Sha256};
use x509_parser::{prelude::X509Certificate, time::ASN1Time};

use super::{Serial, hex, pem};
use crate::{NodeName, ParseError, Timestamp, UserName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Scheduler,
    /// A gateway may also vouch for the users who are logged in there.
    Node {
        name: NodeName,
        gateway: bool,
    },
    User(UserName),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub holder: Holder,
    pub serial: Serial,
    pub issued: Timestamp,
    pub expires: Timestamp,
    /// The fingerprint of its public key.
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    #[error("it is not an X.509 certificate")]
    Malformed,
    #[error(
        "its subject needs one CN, and one OU out of heddle-scheduler, heddle-node, \
         heddle-gateway and heddle-user"
    )]
    NoRole,
    #[error(transparent)]
    Name(#[from] ParseError),
}

impl Holder {
    /// Its OU and CN.
    pub fn subject(&self) -> (&'static str, &str) {
        match self {
            Self::Scheduler => ("heddle-scheduler", "scheduler"),
            Self::Node { name, gateway: false } => ("heddle-node", name.as_str()),
            Self::Node { name, gateway: true } => ("heddle-gateway", name.as_str()),
            Self::User(name) => ("heddle-user", name.as_str()),
        }
    }

    fn of(certificate: &X509Certificate) -> Result<Self, CertificateError> {
        let subject = certificate.subject();
        let units = subject.iter_organizational_unit().filter_map(|unit| unit.as_str().ok());
        let roles: Vec<_> = units.filter_map(|unit| unit.strip_prefix("heddle-")).collect();
        let names: Vec<_> = subject.iter_common_name().map(|name| name.as_str().ok()).collect();
        Ok(match (&roles[..], &names[..]) {
            (["scheduler"], _) => Self::Scheduler,
            (["node"], [Some(name)]) => Self::Node { name: name.parse()?, gateway: false },
            (["gateway"], [Some(name)]) => Self::Node { name: name.parse()?, gateway: true },
            (["user"], [Some(name)]) => Self::User(name.parse()?),
            _ => return Err(CertificateError::NoRole),
        })
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scheduler => f.write_str("a scheduler"),
            Self::Node { name, gateway: false } => write!(f, "node {name}"),
            Self::Node { name, gateway: true } => write!(f, "gateway {name}"),
            Self::User(name) => write!(f, "user {name}"),
        }
    }
}

impl Certificate {
    /// Heddle's own are valid from this long before they are issued, since clocks differ. A day
    /// covers one that was wrong by a time zone, and is then set right.
    pub const BACKDATING: Duration = Duration::from_secs(24 * 3600);

    /// Reads it, and checks no signature.
    pub fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::Malformed)?;
        let time = |time: ASN1Time| {
            Timestamp(0) + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
        };
        let begins = time(certificate.validity().not_before);
        let serial = Serial::from_bytes(certificate.raw_serial());
        let made =
            serial.made().filter(|made| (begins..begins + Self::BACKDATING * 2).contains(made));
        Ok(Self {
            holder: Holder::of(&certificate)?,
            serial,
            issued: made.unwrap_or(begins),
            expires: time(certificate.validity().not_after),
            key: fingerprint(&certificate.public_key().subject_public_key.data),
        })
    }

    /// Reads the first one in a PEM file.
    pub fn load(path: &Path) -> io::Result<Self> {
        Self::parse(&pem::certificates(path)?[0]).map_err(|error| {
            io::Error::new(io::ErrorKind::InvalidData, format!("{}: {error}", path.display()))
        })
    }

    /// Two thirds through its life, which leaves the rest for outages.
    pub fn renew_at(&self) -> Timestamp {
        self.issued + self.expires.since(self.issued) * 2 / 3
    }
}

/// SHA-256 in lower-case hex. That of an authority's certificate, in DER, pins it.
pub fn fingerprint(der: &[u8]) -> String {
    hex(&Sha256::digest(der))
}

/// A new private key, in PEM.
pub fn new_key() -> io::Result<String> {
    Ok(KeyPair::generate().map_err(io::Error::other)?.serialize_pem())
}

/// A PKCS #10 request in PEM, which proves possession of the key and says nothing else.
pub fn request(key_pem: &str) -> io::Result<String> {
    let request = KeyPair::from_pem(key_pem)
        .and_then(|key| CertificateParams::default().serialize_request(&key)?.pem());
    request.map_err(|error| io::Error::other(format!("cannot use the private key: {error}")))
}
