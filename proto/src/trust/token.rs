//! Signed `Claims`, in the form that `trust.proto` gives.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use prost::Message;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::{
    Timestamp,
    v1::{Claims, PublicKey},
};

const MAX_LENGTH: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is malformed: check that it was copied whole")]
    Malformed,
    #[error("the token's key is unknown: it has expired, or is another cluster's")]
    UnknownKey,
    #[error("the token's signature is wrong")]
    Forged,
    #[error("the token expired at {0}")]
    Expired(Timestamp),
}

pub struct SigningKey {
    id: u64,
    pair: Ed25519KeyPair,
}

impl SigningKey {
    pub fn new(id: u64, seed: &[u8; 32]) -> Self {
        Self { id, pair: Ed25519KeyPair::from_seed_unchecked(seed).expect("a seed is 32 bytes") }
    }

    pub fn public(&self) -> PublicKey {
        PublicKey { id: self.id, key: self.pair.public_key().as_ref().to_vec() }
    }

    /// Sets `claims.key` itself.
    pub fn sign(&self, claims: Claims) -> String {
        let claims = Claims { key: self.id, ..claims }.encode_to_vec();
        format!("{}.{}", BASE64.encode(&claims), BASE64.encode(self.pair.sign(&claims)))
    }
}

/// What a token says, if one of `keys` signed it and it has not expired.
pub fn verify(token: &str, keys: &[PublicKey], now: Timestamp) -> Result<Claims, TokenError> {
    let parse = || {
        let (signed, signature) = token.split_once('.').filter(|_| token.len() <= MAX_LENGTH)?;
        let signed = BASE64.decode(signed).ok()?;
        Some((Claims::decode(&*signed).ok()?, signed, BASE64.decode(signature).ok()?))
    };
    let (claims, signed, signature) = parse().ok_or(TokenError::Malformed)?;
    let key = keys.iter().find(|key| key.id == claims.key).ok_or(TokenError::UnknownKey)?;
    let key = UnparsedPublicKey::new(&ED25519, &key.key);
    key.verify(&signed, &signature).map_err(|_| TokenError::Forged)?;
    let expires = Timestamp(claims.expires_micros);
    if now < expires { Ok(claims) } else { Err(TokenError::Expired(expires)) }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;
    use crate::v1::claims::Kind;

    fn claims(user: &str) -> Claims {
        Claims {
            key: 1,
            expires_micros: 10,
            kind: Some(Kind::User(user.into())),
            serial: "a".into(),
        }
    }

    #[test]
    fn a_token_needs_its_own_key_and_ends_on_time() {
        let key = SigningKey::new(1, &[1; 32]);
        let token = key.sign(claims("alice"));
        let check = |key: &SigningKey, now| verify(&token, &[key.public()], Timestamp(now));
        assert_eq!(check(&key, 9), Ok(claims("alice")));
        assert_eq!(check(&key, 10), Err(TokenError::Expired(Timestamp(10))));
        assert_eq!(check(&SigningKey::new(1, &[2; 32]), 9), Err(TokenError::Forged));
        assert_eq!(check(&SigningKey::new(2, &[1; 32]), 9), Err(TokenError::UnknownKey));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_altered_token_passes(user in "[a-z]{1,9}", at: Index, with in "[ -~]{0,2}") {
            let key = SigningKey::new(1, &[1; 32]);
            let token = key.sign(claims(&user));
            let (at, mut altered) = (at.index(token.len()), token.clone());
            altered.replace_range(at..=at, &with);
            prop_assert_eq!(verify(&altered, &[key.public()], Timestamp(0)).is_ok(), altered == token);
        }
    }
}
