//! The keys that sign tokens. They roll daily.

use std::{sync::Mutex, time::Duration};

use heddle_proto::{
    Timestamp,
    trust::token::{self, SigningKey, TokenError},
    v1::{self, Claims, claims::Kind},
};
use ring::hmac;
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
    /// What masters' grants are sealed with, and what they were in the last term.
    secrets: [[u8; 32]; 2],
    /// What each application's secret for the shuffle is derived from. It never rolls.
    shuffle: [u8; 32],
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
    sealers: [hmac::Key; 2],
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
        let public = retired.chain([signer.public(), next.public()]).collect();
        let sealers = ring.secrets.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, &secret));
        Self { ring, signer, sealers, public }
    }
}

impl Keys {
    fn new(now: Timestamp) -> Self {
        let id = u32::from_ne_bytes(random()).into();
        let (seed, next_seed, secrets) = (random(), random(), [random(), random()]);
        let ring = Ring {
            id,
            seed,
            next_seed,
            secrets,
            shuffle: random(),
            since: now,
            needed_until: now,
            retired: Vec::new(),
        };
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

    /// A master's token, which only the scheduler checks. So it is a MAC, at a fiftieth of the cost
    /// of a signature. `expires` must be less than a day away.
    pub fn seal_grant(&self, container: &str, expires: Timestamp) -> String {
        format!("{}.{:x}", expires.0, seal(&lock(&self.0).sealers[0], container, expires))
    }

    /// What a node shows to be given an application's partitions. It is always the same.
    pub fn shuffle_secret(&self, application: &str) -> Vec<u8> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &lock(&self.0).ring.shuffle);
        hmac::sign(&key, application.as_bytes()).as_ref().to_vec()
    }

    pub fn check_grant(
        &self,
        token: &str,
        container: &str,
        now: Timestamp,
    ) -> Result<(), TokenError> {
        let parse = || {
            let (expires, shown) = token.split_once('.')?;
            Some((Timestamp(expires.parse().ok()?), u128::from_str_radix(shown, 16).ok()?))
        };
        let (expires, shown) = parse().ok_or(TokenError::Malformed)?;
        if !lock(&self.0).sealers.iter().any(|key| seal(key, container, expires) == shown) {
            return Err(TokenError::Forged);
        }
        if now < expires { Ok(()) } else { Err(TokenError::Expired(expires)) }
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
        let Ring { id, next_seed: seed, secrets, shuffle, needed_until, .. } = state.ring;
        let mut retired = std::mem::take(&mut state.ring.retired);
        retired.retain(|key| now < key.needed_until);
        retired.push(Retired { id, public: state.signer.public().key, needed_until });
        let (id, next_seed, secrets) = (id + 1, random(), [random(), secrets[0]]);
        let ring =
            Ring { id, seed, next_seed, secrets, shuffle, since: now, needed_until: now, retired };
        *state = ring.into();
        drop(state);
        self.save(to);
        true
    }
}

/// One number, so that comparing it takes as long wherever it differs.
fn seal(key: &hmac::Key, container: &str, expires: Timestamp) -> u128 {
    let mut mac = hmac::Context::with_key(key);
    mac.update(&expires.0.to_be_bytes());
    mac.update(container.as_bytes());
    let tag = mac.sign();
    u128::from_be_bytes(std::array::from_fn(|at| tag.as_ref()[at]))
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

    #[test]
    fn a_grant_is_good_for_its_own_container_and_time_and_for_one_roll() {
        let (keys, shelves) = (Keys::new(day(0)), Scratch::default());
        let token = keys.seal_grant("a", day(9));
        assert!(keys.roll(day(1), &shelves));
        assert_eq!(keys.check_grant(&token, "a", day(1)), Ok(()));
        assert_eq!(keys.check_grant(&token, "a", day(9)), Err(TokenError::Expired(day(9))));
        assert_eq!(keys.check_grant(&token, "b", day(1)), Err(TokenError::Forged));
        assert_eq!(keys.check_grant(&format!("1{token}"), "a", day(1)), Err(TokenError::Forged));
        assert_eq!(keys.check_grant("", "a", day(1)), Err(TokenError::Malformed));
        assert!(keys.roll(day(2), &shelves));
        assert_eq!(keys.check_grant(&token, "a", day(1)), Err(TokenError::Forged));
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
