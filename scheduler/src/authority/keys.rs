//! The keys that sign tokens. They roll daily.

use std::{sync::Mutex, time::Duration};

use heddle_proto::{
    Timestamp,
    trust::token::{self, SigningKey, TokenError},
    v1::{self, Claims, claims::Kind},
};
use serde::{Deserialize, Serialize};

use super::{AuthorityError, Shelves, encode, load, lock, random};
use crate::store::Store;

const SHELF: &str = "keys";
const TERM: Duration = Duration::from_secs(24 * 3600);

/// Its field names are a stored format.
#[derive(Serialize, Deserialize)]
struct Ring {
    /// The id of the key that signs. The next one's is one more.
    id: u64,
    seed: [u8; 32],
    /// Nodes hear of this one a whole term before it signs anything.
    next_seed: [u8; 32],
    since: Timestamp,
    /// When the last of the lasting tokens that it has signed expires.
    needed_until: Timestamp,
    /// Oldest first. Their private halves are gone.
    retired: Vec<Retired>,
}

#[derive(Serialize, Deserialize)]
struct Retired {
    id: u64,
    #[serde(with = "serde_bytes")]
    public: Vec<u8>,
    needed_until: Timestamp,
}

/// A ring, with what follows from it.
struct State {
    ring: Ring,
    signer: SigningKey,
    /// Oldest first, ending with the next one.
    public: Vec<v1::PublicKey>,
}

pub struct Keys(Mutex<State>);

impl From<Ring> for State {
    fn from(ring: Ring) -> Self {
        let signer = SigningKey::new(ring.id, &ring.seed);
        let next = SigningKey::new(ring.id + 1, &ring.next_seed);
        let retired =
            ring.retired.iter().map(|key| v1::PublicKey { id: key.id, key: key.public.clone() });
        Self { public: retired.chain([signer.public(), next.public()]).collect(), ring, signer }
    }
}

impl Keys {
    fn new(now: Timestamp) -> Self {
        let id = u32::from_ne_bytes(random()).into();
        let (seed, next_seed) = (random(), random());
        let ring = Ring { id, seed, next_seed, since: now, needed_until: now, retired: Vec::new() };
        Self(Mutex::new(ring.into()))
    }

    /// New keys, if the store has none, must be saved before they are used.
    pub(super) fn load(store: &Store) -> Result<Self, AuthorityError> {
        let stored = load::<Ring>(store, SHELF)?.pop();
        Ok(stored.map_or_else(|| Self::new(Timestamp::now()), |ring| Self(Mutex::new(ring.into()))))
    }

    pub fn save(&self, to: &dyn Shelves) {
        let ring = encode(&lock(&self.0).ring);
        to.put(SHELF, "ring".into(), ring);
    }

    /// `expires` must be less than a day away.
    pub fn sign_container(&self, claim: v1::ContainerClaim, expires: Timestamp) -> String {
        let kind = Some(Kind::Container(claim));
        lock(&self.0).signer.sign(Claims { expires_micros: expires.0, kind, ..Claims::default() })
    }

    /// Signs a token that any number of rolls leave valid.
    pub(super) fn sign_lasting(&self, claims: Claims, to: &dyn Shelves) -> String {
        let mut state = lock(&self.0);
        state.ring.needed_until = state.ring.needed_until.max(Timestamp(claims.expires_micros));
        let token = state.signer.sign(claims);
        drop(state);
        self.save(to);
        token
    }

    /// What nodes check containers' tokens with: the last key, the present one and the next.
    pub fn public(&self) -> v1::PublicKeys {
        let all = &lock(&self.0).public;
        v1::PublicKeys { keys: all[all.len().saturating_sub(3)..].to_vec() }
    }

    pub fn verify(&self, token: &str, now: Timestamp) -> Result<Claims, TokenError> {
        token::verify(token, &lock(&self.0).public, now)
    }

    /// Rolls if that is due, and says whether it did.
    pub fn roll(&self, now: Timestamp, to: &dyn Shelves) -> bool {
        let mut state = lock(&self.0);
        if now < state.ring.since + TERM {
            return false;
        }
        let Ring { id, next_seed: seed, needed_until, .. } = state.ring;
        let mut retired = std::mem::take(&mut state.ring.retired);
        retired.retain(|key| now < key.needed_until);
        retired.push(Retired { id, public: state.signer.public().key, needed_until });
        let ring =
            Ring { id: id + 1, seed, next_seed: random(), since: now, needed_until: now, retired };
        *state = ring.into();
        drop(state);
        self.save(to);
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::authority::Scratch;

    fn day(number: u32) -> Timestamp {
        Timestamp(0) + TERM * number
    }

    #[test]
    fn a_node_accepts_a_container_from_one_roll_either_side() {
        let (keys, shelves) = (Keys::new(day(0)), Scratch::default());
        let sign = || keys.sign_container(v1::ContainerClaim::default(), day(9));
        let passes =
            |token: &str, known: v1::PublicKeys| token::verify(token, &known.keys, day(0)).is_ok();
        let (old_token, old_keys) = (sign(), keys.public());
        assert!(!keys.roll(Timestamp(1), &shelves) && keys.roll(day(1), &shelves));
        assert!(passes(&sign(), old_keys) && passes(&old_token, keys.public()));
        assert!(keys.roll(day(2), &shelves));
        assert!(!passes(&old_token, keys.public()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn tokens_outlive_rolls_and_restarts_and_their_keys_then_go(
            lifetimes in prop::collection::vec(1..6u32, 1..6),
        ) {
            let (mut keys, shelves, mut tokens) = (Keys::new(day(0)), Scratch::default(), Vec::new());
            for today in 0..12 {
                keys.roll(day(today), &shelves);
                if let Some(days) = lifetimes.get(today as usize) {
                    let claims = Claims { expires_micros: day(today + days).0, ..Claims::default() };
                    tokens.push((keys.sign_lasting(claims, &shelves), today + days));
                }
                let stored = lock(&shelves.0).values().next().unwrap().clone();
                keys = Keys(Mutex::new(ciborium::from_reader::<Ring, _>(&*stored).unwrap().into()));
                for (token, ends) in &tokens {
                    prop_assert_eq!(keys.verify(token, day(today)).is_ok(), today < *ends);
                }
            }
            prop_assert_eq!(lock(&keys.0).public.len(), 3);
        }
    }
}
