//! Holds a source to what it says of itself, and to what the job says of it.

use std::{
    io::{self, Read},
    sync::Arc,
};

use heddle_proto::{Bytes, Timestamp};
use sha2::{Digest, Sha256};

use super::Hash;
use crate::localize::{error::Failure, transfer::Transfer};

/// What a source says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    pub size: Option<u64>,
    pub modified: Option<Timestamp>,
    /// Whether `modified` is only good to the second.
    pub coarse: bool,
    /// Differs whenever the content does.
    pub validator: Option<Hash>,
}

/// What the job says that its source must be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pins {
    pub size: Option<u64>,
    pub modified: Option<Timestamp>,
    pub sha256: Option<Hash>,
}

impl Version {
    pub fn id(&self) -> Hash {
        let size = self.size.map(|size| size.to_string());
        Hash::of([size, self.validator.map(|hash| hash.to_string())].map(Option::unwrap_or_default))
    }
}

impl Pins {
    /// Whether the content is sure to be the same wherever these pins and this version are.
    pub fn identify(&self, version: &Version) -> bool {
        version.validator.is_some() || self.sha256.is_some()
    }

    /// Times are compared to the millisecond, as in YARN.
    pub fn admit(&self, version: &Version) -> Result<(), Failure> {
        version.size.map_or(Ok(()), |size| self.check_size(size))?;
        let Some(expected) = self.modified else { return Ok(()) };
        let tick = if version.coarse { 1_000_000 } else { 1_000 };
        match version.modified {
            Some(found) if found.0 / tick == expected.0 / tick => Ok(()),
            found => Err(Failure::Mismatch {
                what: "modification time",
                expected: expected.to_string(),
                found: found.map_or("unknown".into(), |time| time.to_string()),
            }),
        }
    }

    pub fn check_size(&self, found: u64) -> Result<(), Failure> {
        let show = |size| format!("{size} bytes");
        compare("size", self.size.map(show), show(found))
    }

    pub fn check_sha256(&self, found: Hash) -> Result<(), Failure> {
        compare("SHA-256", self.sha256.map(|hash| hash.to_string()), found.to_string())
    }
}

fn compare(what: &'static str, expected: Option<String>, found: String) -> Result<(), Failure> {
    match expected {
        Some(expected) if expected != found => Err(Failure::Mismatch { what, expected, found }),
        _ => Ok(()),
    }
}

/// A source's bytes, which end in an error unless they are all that they should be.
pub struct Checked<R> {
    source: R,
    pins: Pins,
    limit: Bytes,
    transfer: Arc<Transfer>,
    size: u64,
    sha256: Option<Sha256>,
}

impl<R> Checked<R> {
    pub fn new(source: R, pins: Pins, limit: Bytes, transfer: Arc<Transfer>) -> Self {
        Self { source, pins, limit, transfer, size: 0, sha256: pins.sha256.map(|_| Sha256::new()) }
    }

    fn take_in(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.size += bytes.len() as u64;
        if self.size > self.limit.0 {
            return Err(Failure::TooLarge(self.limit));
        }
        if let Some(sha256) = &mut self.sha256 {
            sha256.update(bytes);
        }
        self.transfer.reach(self.size);
        self.transfer.still_wanted()
    }

    fn conclude(&self) -> Result<(), Failure> {
        self.pins.check_size(self.size)?;
        let found = self.sha256.clone().map(|sha256| Hash(sha256.finalize().into()));
        found.map_or(Ok(()), |found| self.pins.check_sha256(found))
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            self.conclude()?;
        }
        self.take_in(&buffer[..count])?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    fn read(content: &[u8], pins: Pins, limit: u64) -> Result<u64, String> {
        let mut checked = Checked::new(content, pins, Bytes(limit), Arc::default());
        io::copy(&mut checked, &mut io::sink()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_mismatch_gives_both_values() {
        let pins = Pins { size: Some(3), modified: None, sha256: Some(ABC.parse().unwrap()) };
        assert_eq!(read(b"abc", pins, 3), Ok(3));
        assert_eq!(
            read(b"ab", pins, 3).unwrap_err(),
            "its size is 2 bytes, but 3 bytes was expected"
        );
        let (message, found) = (read(b"abd", pins, 3).unwrap_err(), Sha256::digest(b"abd"));
        assert_eq!(message, format!("its SHA-256 is {found:x}, but {ABC} was expected"));
        assert!(read(b"abc", pins, 2).unwrap_err().contains("max_unpacked_size"));
    }

    #[test]
    fn times_are_compared_as_finely_as_the_source_tells_them() {
        let pins = Pins { modified: Some(Timestamp(5_001_200)), ..Pins::default() };
        let admits = |micros: Option<u64>, coarse| {
            let modified = micros.map(Timestamp);
            pins.admit(&Version { modified, coarse, ..Version::default() }).is_ok()
        };
        assert!(admits(Some(5_001_900), false) && admits(Some(5_000_000), true));
        assert!(!admits(Some(5_000_000), false) && !admits(Some(6_000_000), true));
        assert!(!admits(None, false));
    }
}
