//! Issues certificates and tokens, and knows which of them still hold.

mod certificates;
mod issuer;
mod keys;
mod possession;
mod registry;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use heddle_proto::{
    NodeName, Span, Timestamp,
    trust::{Certificate, Holder, Serial},
    v1::{Claims, claims::Kind},
};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::watch;

pub use certificates::{Certificates, Material};
pub use issuer::{DIR, init_authority};
pub use keys::Keys;
pub use registry::{Credential, Lapse, Occupancy, Refusal, Revoked};

use crate::{
    Config,
    store::{Store, StoreError},
    sync::lock,
};
use registry::Registry;

pub const LONGEST_LIFETIME: Span = Span::days(3650);

/// The `[authority]` table of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuthoritySettings {
    /// Of the certificates that renew themselves: the nodes' and the scheduler's.
    pub lifetime: Span,
    /// A site's own authorities.
    pub trusted: Option<PathBuf>,
    /// The scheduler's certificate, from one of those.
    pub certificate: Option<PathBuf>,
    /// Unset means that it is in the certificate's file.
    pub key: Option<PathBuf>,
}

impl Default for AuthoritySettings {
    fn default() -> Self {
        Self { lifetime: Span::days(30), trusted: None, certificate: None, key: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error(
        "`listen` is set, but there is no authority in {}, and nothing is served without TLS: run \
         `heddle init`, or set `trusted` and `certificate` under [authority]", .0.display()
    )]
    Missing(PathBuf),
    #[error(
        "this scheduler issues no certificates: it needs `listen`, and the authority that `heddle init` makes"
    )]
    CannotIssue,
    #[error("the certificate request is unusable: {0}")]
    Request(rcgen::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the scheduler's certificate is unusable: {0}")]
    Unusable(String),
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("cannot read the store's shelves: {0}")]
    Store(#[from] StoreError),
    #[error("the store's shelf '{0}' is damaged: restore a backup")]
    Damaged(&'static str),
}

/// Where changes are kept. Each is durable before anything that is decided after it is told.
pub trait Shelves {
    fn put(&self, shelf: &'static str, key: String, value: Option<Vec<u8>>);
}

pub struct Authority {
    pub keys: Arc<Keys>,
    /// `None` without `listen`.
    pub certificates: Option<Certificates>,
    lifetime: Duration,
    registry: watch::Sender<Registry>,
}

impl Authority {
    pub fn open(config: &Config, store: &Store) -> Result<Self, AuthorityError> {
        Ok(Self {
            keys: Arc::new(Keys::load(store)?),
            certificates: config.listen.map(|_| Certificates::open(config)).transpose()?,
            lifetime: config.authority.lifetime.0,
            registry: watch::Sender::new(Registry::load(store)?),
        })
    }

    pub fn material(&self) -> Result<Arc<Material>, AuthorityError> {
        self.certificates.as_ref().map(Certificates::current).ok_or(AuthorityError::CannotIssue)
    }

    /// Where clients are told to connect.
    pub fn servers(&self) -> Vec<String> {
        self.certificates.iter().flat_map(|all| &all.servers).map(ToString::to_string).collect()
    }

    /// A user's or a join token.
    pub fn issue_token(
        &self,
        kind: Kind,
        lifetime: Duration,
        to: &dyn Shelves,
    ) -> (String, Claims) {
        let now = Timestamp::now();
        let (expires_micros, serial) = ((now + lifetime).0, new_serial(now).to_string());
        let claims = Claims { key: 0, expires_micros, kind: Some(kind), serial };
        (self.keys.sign_lasting(claims.clone(), to), claims)
    }

    /// Gives a node its certificate, in PEM, on the strength of a join token or of its present one.
    pub fn enroll(
        &self,
        (name, gateway): (NodeName, bool),
        request_pem: &str,
        shown: &Credential,
        occupancy: Occupancy,
        to: &dyn Shelves,
    ) -> Result<(String, Certificate), AuthorityError> {
        let holder = Holder::Node { name: name.clone(), gateway };
        let (pem, certificate) = self.material()?.issue(&holder, request_pem, self.lifetime)?;
        let mut outcome = Ok(());
        // Only a name that passes to another key ends anyone's calls.
        self.registry.send_if_modified(|registry| {
            let bound = registry.bind(&name, &certificate, shown, occupancy, to);
            bound.map_err(|refusal| outcome = Err(refusal)).unwrap_or(false)
        });
        outcome?;
        Ok((pem, certificate))
    }

    /// Whether the name is kept for the holder of a certificate.
    pub fn is_enrolled(&self, node: &NodeName) -> bool {
        self.registry.borrow().is_bound(node, Timestamp::now())
    }

    pub fn revoke(&self, what: Revoked, to: &dyn Shelves) {
        self.registry.send_modify(|registry| registry.revoke(what, Timestamp::now(), to));
    }

    pub fn check(&self, credential: &Credential) -> Result<(), Lapse> {
        self.registry.borrow().check(credential, Timestamp::now())
    }

    /// Returns once the credential has expired or been revoked.
    pub async fn lapse(&self, credential: &Credential) -> Lapse {
        let mut changes = self.registry.subscribe();
        loop {
            if let Err(lapse) = self.check(credential) {
                return lapse;
            }
            let left = credential.expires.since(Timestamp::now());
            let _ = tokio::time::timeout(left, changes.changed()).await;
        }
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

pub fn new_serial(now: Timestamp) -> Serial {
    Serial::new(now, u64::from_ne_bytes(random()))
}

fn encode(value: &impl Serialize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("plain data can be written to memory");
    Some(bytes)
}

fn load<T: DeserializeOwned>(store: &Store, shelf: &'static str) -> Result<Vec<T>, AuthorityError> {
    let decode = |(_, bytes): (String, Vec<u8>)| {
        ciborium::from_reader(&*bytes).map_err(|_| AuthorityError::Damaged(shelf))
    };
    store.shelf(shelf, "", usize::MAX)?.into_iter().map(decode).collect()
}

/// Shelves in memory.
#[cfg(test)]
#[derive(Default)]
pub struct Scratch(
    pub std::sync::Mutex<std::collections::BTreeMap<(&'static str, String), Vec<u8>>>,
);

#[cfg(test)]
impl Shelves for Scratch {
    fn put(&self, shelf: &'static str, key: String, value: Option<Vec<u8>>) {
        match value {
            Some(value) => lock(&self.0).insert((shelf, key), value),
            None => lock(&self.0).remove(&(shelf, key)),
        };
    }
}
