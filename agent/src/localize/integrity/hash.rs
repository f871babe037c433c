//! SHA-256, for content and for names that must not collide.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::localize::error::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "hex")] pub [u8; 32]);

/// Hashes a list of fields, so that moving a byte from one to the next makes a difference.
#[derive(Clone, Default)]
pub struct Hasher(Sha256);

impl Hash {
    pub fn of(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = Hasher::default();
        fields.into_iter().for_each(|field| hasher.add(field));
        hasher.finish()
    }
}

impl Hasher {
    pub fn add(&mut self, field: impl AsRef<[u8]>) {
        self.0.update((field.as_ref().len() as u64).to_le_bytes());
        self.0.update(field);
    }

    pub fn finish(self) -> Hash {
        Hash(self.0.finalize().into())
    }
}

impl FromStr for Hash {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let refusal = |_| Failure::Refused("its SHA-256 must be 64 hexadecimal digits".into());
        hex::FromHex::from_hex(text).map(Self).map_err(refusal)
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
