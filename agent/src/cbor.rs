//! CBOR, for messages and for the node's own files.
//!
//! All of it is read from a slice, so that each type's decoder is compiled once.

use std::io;

use serde::{Serialize, de::DeserializeOwned};

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> io::Result<T> {
    take(&mut bytes)
}

/// Decodes the first value, and leaves what follows it.
pub fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> io::Result<T> {
    ciborium::from_reader(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
