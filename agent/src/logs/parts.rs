//! Brings the scheduler's copy of one log up to date, a compressed part at a time.
//!
//! Parts begin at multiples of [`PART`], and a short last one is sent again as it grows. So a log
//! has as many parts as its size asks for, however often it was rolled.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    sync::Arc,
};

use heddle_proto::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{depot::COMPRESSION, threads::blocking};

const PART: u64 = if cfg!(test) { 8 } else { 4 << 20 };

/// What tells one state of a log from another, without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub size: u64,
    pub changed: Timestamp,
}

/// What the scheduler holds of one log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shipped {
    pub mark: Mark,
    /// A checksum for each part. `None` is a part that may or may not have arrived.
    sums: Vec<Option<u64>>,
}

/// Storing it drops whatever was stored from its offset on.
pub struct Part {
    pub offset: u64,
    pub length: u64,
    pub frame: Vec<u8>,
}

/// One pass over a log, up to the size that it had at the start.
pub struct Pass<'a> {
    shipped: &'a mut Shipped,
    file: Arc<File>,
    mark: Mark,
    /// `None` past the last part.
    index: Option<usize>,
    /// The checksum of the part that is on its way.
    unconfirmed: Option<u64>,
}

impl<'a> Pass<'a> {
    /// Unless it is `thorough`, it trusts that a log which has not shrunk has changed only at
    /// its end.
    pub fn new(shipped: &'a mut Shipped, file: File, mark: Mark, thorough: bool) -> Self {
        let last = shipped.sums.len().saturating_sub(1);
        let index = if thorough || mark.size < last as u64 * PART { 0 } else { last };
        Self { shipped, file: file.into(), mark, index: Some(index), unconfirmed: None }
    }

    /// The next part that differs. Asking for it confirms that the one before was stored.
    pub async fn next(&mut self) -> io::Result<Option<Part>> {
        let sums = &mut self.shipped.sums;
        if let Some(sum) = self.unconfirmed.take() {
            sums.pop();
            sums.push(Some(sum));
        }
        while let Some(index) = self.index {
            let (file, offset) = (Arc::clone(&self.file), index as u64 * PART);
            let (most, stored) = (PART.min(self.mark.size - offset), sums.get(index).copied());
            let (length, change) = blocking(move || {
                let data = read(&file, offset, most)?;
                let sum = checksum(&data);
                let same = stored.map_or(data.is_empty(), |stored| stored == Some(sum));
                let frame = (!same).then(|| zstd::bulk::compress(&data, COMPRESSION));
                io::Result::Ok((data.len() as u64, frame.transpose()?.map(|frame| (sum, frame))))
            })
            .await??;
            self.index = (length == PART).then_some(index + 1);
            if let Some((sum, frame)) = change {
                sums.truncate(index);
                sums.push(None);
                self.unconfirmed = Some(sum);
                return Ok(Some(Part { offset, length, frame }));
            }
        }
        self.shipped.mark = self.mark;
        Ok(None)
    }
}

fn checksum(data: &[u8]) -> u64 {
    Sha256::digest(data)[..8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Fewer than `most` bytes only at the file's end.
pub fn read(mut file: &File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len().saturating_sub(offset).min(most);
    let mut data = Vec::with_capacity(length as usize);
    if length > 0 {
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut data)?;
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Both ends of a log's way.
    #[derive(Default)]
    struct Copy {
        shipped: Shipped,
        stored: Vec<u8>,
    }

    impl Copy {
        /// Returns the offsets that were sent. The answer to the last that is `allowed` gets lost.
        fn update(&mut self, log: &[u8], thorough: bool, allowed: usize) -> Vec<u64> {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(log).unwrap();
            let mark = Mark { size: log.len() as u64, ..Mark::default() };
            let mut pass = Pass::new(&mut self.shipped, file, mark, thorough);
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let mut offsets = Vec::new();
            while offsets.len() < allowed
                && let Some(part) = runtime.block_on(pass.next()).unwrap()
            {
                let data = zstd::decode_all(&part.frame[..]).unwrap();
                assert_eq!(data.len() as u64, part.length);
                assert!(part.offset <= self.stored.len() as u64, "a gap");
                self.stored.splice(part.offset as usize.., data);
                offsets.push(part.offset);
            }
            offsets
        }
    }

    #[test]
    fn only_what_is_new_is_sent() {
        let mut copy = Copy::default();
        assert!(copy.update(b"", true, 9).is_empty());
        assert_eq!(copy.update(b"0123456789", false, 9), [0, 8]);
        assert_eq!(copy.update(b"0123456789abcdefg", false, 9), [8, 16]);
        assert!(copy.update(b"0123456789abcdefg", true, 9).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_last_pass_leaves_a_true_copy_whatever_came_before(
            states in prop::collection::vec(("(aaaa|bbbb){0,7}", 1..6usize), 0..6),
            last in "(aaaa|bbbb){0,7}",
        ) {
            let mut copy = Copy::default();
            for (log, allowed) in states {
                copy.update(log.as_bytes(), false, allowed);
            }
            copy.update(last.as_bytes(), true, usize::MAX);
            prop_assert_eq!(copy.stored, last.into_bytes());
        }
    }
}
