//! What has been revoked, and which key each node's name is kept for.

use std::{collections::HashMap, fmt};

use heddle_proto::{
    NodeName, Timestamp, UserName,
    trust::{Certificate, Holder, Serial},
};
use serde::{Deserialize, Serialize};

use super::{AuthorityError, Shelves, encode, load};
use crate::store::Store;

const REVOCATIONS: &str = "revocations";
const NAMES: &str = "names";
const MAX_NAMES: usize = 100_000;

/// A certificate or token whose signature is good.
#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    /// `None` for a join token.
    pub holder: Option<Holder>,
    pub serial: Serial,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Revoked {
    Node(NodeName),
    User(UserName),
    Serial(Serial),
}

/// Why a credential no longer holds.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Lapse {
    #[error("the credential expired at {0}: ask an administrator for a new one")]
    Expired(Timestamp),
    #[error("the credential was revoked at {0}: ask an administrator for a new one")]
    Revoked(Timestamp),
    #[error("another machine joined as {0} at {1}: join again under a name of your own")]
    Replaced(NodeName, Timestamp),
}

/// Why a join token does not get a name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "another machine is in the cluster as {0}: choose another name, or stop that one and wait \
         until it is lost"
    )]
    Taken(NodeName),
    #[error("{0} was revoked after this token was made: get a new one with `heddle invite`")]
    Banned(NodeName),
    #[error("{MAX_NAMES} nodes have certificates already")]
    Full,
}

/// What the cluster knows of whoever has a name now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occupancy {
    Vacant,
    /// It is connected, or has not been away for long.
    Present,
    /// The scheduler has only just started.
    Unknown,
}

/// Its field names are a stored format.
#[derive(Serialize, Deserialize)]
struct Binding {
    name: NodeName,
    key: String,
    /// When the name passed to this machine. Earlier certificates are another's.
    since: Timestamp,
    /// When the last certificate under this name expires.
    until: Timestamp,
}

#[derive(Default)]
pub struct Registry {
    revoked: HashMap<Revoked, Timestamp>,
    names: HashMap<NodeName, Binding>,
}

impl From<&Certificate> for Credential {
    fn from(certificate: &Certificate) -> Self {
        let Certificate { holder, serial, issued, expires, .. } = certificate.clone();
        Self { holder: Some(holder), serial, issued, expires }
    }
}

impl fmt::Display for Revoked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node {name}"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Serial(serial) => write!(f, "serial {serial}"),
        }
    }
}

impl Registry {
    pub fn load(store: &Store) -> Result<Self, AuthorityError> {
        let names = load::<Binding>(store, NAMES)?.into_iter();
        Ok(Self {
            revoked: load::<(Revoked, Timestamp)>(store, REVOCATIONS)?.into_iter().collect(),
            names: names.map(|binding| (binding.name.clone(), binding)).collect(),
        })
    }

    pub fn check(&self, credential: &Credential, now: Timestamp) -> Result<(), Lapse> {
        if credential.expires <= now {
            return Err(Lapse::Expired(credential.expires));
        }
        let by_name = match &credential.holder {
            Some(Holder::Node { name, .. }) => {
                if let Some(binding) = self.names.get(name).filter(|b| credential.issued < b.since)
                {
                    return Err(Lapse::Replaced(name.clone(), binding.since));
                }
                self.revoked.get(&Revoked::Node(name.clone()))
            }
            Some(Holder::User(name)) => self.revoked.get(&Revoked::User(name.clone())),
            Some(Holder::Scheduler) | None => None,
        };
        let by_serial = self.revoked.get(&Revoked::Serial(credential.serial.clone()));
        let when = by_serial.or(by_name.filter(|at| credential.issued <= **at));
        when.map_or(Ok(()), |at| Err(Lapse::Revoked(*at)))
    }

    pub fn revoke(&mut self, what: Revoked, now: Timestamp, to: &dyn Shelves) {
        if let Revoked::Node(name) = &what {
            self.names.remove(name);
            to.put(NAMES, name.to_string(), None);
        }
        to.put(REVOCATIONS, what.to_string(), encode(&(&what, now)));
        self.revoked.insert(what, now);
    }

    pub fn is_bound(&self, name: &NodeName, now: Timestamp) -> bool {
        self.names.get(name).is_some_and(|binding| now < binding.until)
    }

    /// Keeps the name for a new certificate's key, and says whether it passed from another machine.
    pub fn bind(
        &mut self,
        name: &NodeName,
        new: &Certificate,
        shown: &Credential,
        occupancy: Occupancy,
        to: &dyn Shelves,
    ) -> Result<bool, Refusal> {
        let now = new.issued;
        self.check_room(name, now, to)?;
        let (old, revoked) = (self.names.get(name), self.revoked.get(&Revoked::Node(name.clone())));
        if revoked.is_some_and(|at| shown.issued <= *at) {
            return Err(Refusal::Banned(name.clone()));
        }
        let is_newcomer = shown.holder.is_none() && old.is_none_or(|old| old.key != new.key);
        let is_taken = match occupancy {
            Occupancy::Vacant => false,
            Occupancy::Present => old.is_some() || revoked.is_none(),
            Occupancy::Unknown => old.is_some(),
        };
        if is_newcomer && is_taken {
            return Err(Refusal::Taken(name.clone()));
        }
        let passed = is_newcomer && old.is_some();
        let binding = Binding {
            name: name.clone(),
            key: new.key.clone(),
            since: if passed { now } else { old.map_or(Timestamp(0), |old| old.since) },
            until: old.map_or(new.expires, |old| old.until.max(new.expires)),
        };
        to.put(NAMES, name.to_string(), encode(&binding));
        self.names.insert(name.clone(), binding);
        Ok(passed)
    }

    fn check_room(
        &mut self,
        name: &NodeName,
        now: Timestamp,
        to: &dyn Shelves,
    ) -> Result<(), Refusal> {
        if self.names.len() >= MAX_NAMES {
            for (name, _) in self.names.extract_if(|_, binding| binding.until <= now) {
                to.put(NAMES, name.to_string(), None);
            }
        }
        let has_room = self.names.len() < MAX_NAMES || self.names.contains_key(name);
        has_room.then_some(()).ok_or(Refusal::Full)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::authority::Scratch;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each step is a revocation, or a machine's attempt with a token of some age.
        #[test]
        fn a_name_is_one_machines_and_no_old_token_undoes_a_revocation(
            steps in prop::collection::vec(prop::option::weighted(0.8, (0..3u8, 0..4u64, any::<bool>())), 0..30),
        ) {
            let (name, expires) = ("a".parse::<NodeName>().unwrap(), Timestamp(u64::MAX));
            let (mut registry, shelves) = (Registry::default(), Scratch::default());
            let (mut given, mut owner, mut revoked) = (Vec::<Certificate>::new(), None, None);
            for (now, step) in (10..).map(Timestamp).zip(steps) {
                if let Some((machine, age, present)) = step {
                    let (serial, key) = (Serial::new(now, 0), machine.to_string());
                    let issued = Timestamp(now.0 - age);
                    let token = Credential { holder: None, serial: serial.clone(), issued, expires };
                    let holder = Holder::Node { name: name.clone(), gateway: false };
                    let new = Certificate { holder, serial, issued: now, expires, key: key.clone() };
                    let present = present && owner.is_some();
                    let occupancy = if present { Occupancy::Present } else { Occupancy::Vacant };
                    let allowed = Some(issued) > revoked && (!present || owner.as_ref() == Some(&key));
                    prop_assert_eq!(registry.bind(&name, &new, &token, occupancy, &shelves).is_ok(), allowed);
                    if allowed {
                        prop_assert_eq!(registry.check(&(&new).into(), now), Ok(()));
                        owner = Some(key);
                        given.push(new);
                    }
                } else {
                    registry.revoke(Revoked::Node(name.clone()), now, &shelves);
                    (owner, revoked) = (None, Some(now));
                }
                for valid in given.iter().filter(|&one| registry.check(&one.into(), now).is_ok()) {
                    prop_assert_eq!(Some(&valid.key), owner.as_ref());
                }
            }
        }
    }
}
