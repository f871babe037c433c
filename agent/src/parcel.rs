//! A parcel: the one file that holds all of an attempt's partitions for one edge.
//!
//! It begins with an entry for each partition, so that any is found by one read: an offset, a
//! length, the CRC-32 of those bytes, and a CRC-32 of the entry and its place. Nothing is synced,
//! since whatever a power cut spoils fails one of those checks, and is made again.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::fs::FileExt},
};

use heddle_proto::{ApplicationId, Bytes};
use rustix::{
    fs::{AtFlags, Mode, OFlags, openat, unlinkat},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use crate::error::shown;

const ENTRY: usize = 24;
const BUFFER: u64 = 256 << 10;
/// An index is built in memory.
pub const MAX_PARTITIONS: u64 = 1 << 20;

/// An edge that takes data from a vertex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlet {
    pub consumer: String,
    /// The number of consumers, if each has a partition of its own.
    pub scattered: Option<u64>,
}

/// The parcels of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consignment {
    pub owner: ApplicationId,
    pub index: u64,
    pub attempt: u32,
    pub outlets: Vec<Outlet>,
}

impl Outlet {
    pub fn partitions(&self) -> u64 {
        self.scattered.unwrap_or(1)
    }

    pub fn index_size(&self) -> Bytes {
        Bytes(self.partitions().saturating_mul(ENTRY as u64))
    }

    /// The partition that an entry of this outlet's folder is.
    pub fn partition(&self, name: &OsStr, is_file: bool) -> Result<u64, String> {
        let number = name.to_str().and_then(|name| name.parse::<u64>().ok());
        let number = number.filter(|it| *it < self.partitions() && *name == *it.to_string());
        let fault = match (number, self.partitions()) {
            (Some(number), _) if is_file => return Ok(number),
            (Some(_), _) => "is not an ordinary file".into(),
            (None, 0) => "is not a partition: that vertex has no task".into(),
            (None, 1) => "is not a partition: the only one is named 0".into(),
            (None, count) => format!("is not a partition: they are named 0 to {}", count - 1),
        };
        Err(format!("$HEDDLE_OUTPUTS/{}/{} {fault}", self.consumer, shown(name)))
    }
}

impl Consignment {
    /// Which outlet's folder an entry of the outputs is.
    pub fn outlet(&self, name: &OsStr, is_folder: bool) -> Result<usize, String> {
        let found = self.outlets.iter().position(|outlet| *name == *outlet.consumer);
        found.filter(|_| is_folder).ok_or_else(|| {
            format!("$HEDDLE_OUTPUTS/{} is not the folder of a vertex that takes data", shown(name))
        })
    }

    /// Begins a parcel for each outlet, in the owner's folder.
    pub fn begin(&self, folder: impl AsFd) -> io::Result<Vec<Writer>> {
        let begin = |outlet: &Outlet| {
            let name = name(self.index, self.attempt, &outlet.consumer);
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let create = || openat(&folder, &name, flags, Mode::RUSR | Mode::WUSR);
            // An agent that died, or a scheduler that forgot the attempt, may have left one.
            let file = match create() {
                Err(Errno::EXIST) => {
                    unlinkat(&folder, &name, AtFlags::empty()).and_then(|()| create())
                }
                made => made,
            };
            Writer::new(file?.into(), outlet.partitions())
        };
        self.outlets.iter().map(begin).collect()
    }
}

pub fn name(index: u64, attempt: u32, consumer: &str) -> String {
    format!("{index}.{attempt}.{consumer}")
}

/// Where a partition lies in its parcel.
#[derive(Clone, Copy, Default)]
struct Extent {
    offset: u64,
    length: u64,
    checksum: u32,
}

impl Extent {
    fn encode(self, place: u64) -> [u8; ENTRY] {
        let mut entry = [0; ENTRY];
        entry[..8].copy_from_slice(&self.offset.to_le_bytes());
        entry[8..16].copy_from_slice(&self.length.to_le_bytes());
        entry[16..20].copy_from_slice(&self.checksum.to_le_bytes());
        let seal = crc32fast::hash(&entry[..20]) ^ place as u32;
        entry[20..].copy_from_slice(&seal.to_le_bytes());
        entry
    }

    fn decode(entry: &[u8; ENTRY], place: u64) -> Option<Self> {
        let extent = Self {
            offset: u64::from_le_bytes(*entry.first_chunk()?),
            length: u64::from_le_bytes(*entry[8..].first_chunk()?),
            checksum: u32::from_le_bytes(*entry[16..].first_chunk()?),
        };
        (extent.encode(place) == *entry).then_some(extent)
    }
}

pub struct Writer {
    file: File,
    index: Vec<[u8; ENTRY]>,
    /// How far the file has been written.
    end: u64,
    buffer: Vec<u8>,
}

impl Writer {
    fn new(file: File, partitions: u64) -> io::Result<Self> {
        if partitions > MAX_PARTITIONS {
            return Err(io::Error::other(format!(
                "an edge has at most {MAX_PARTITIONS} partitions"
            )));
        }
        let index = (0..partitions).map(|place| Extent::default().encode(place)).collect();
        Ok(Self { file, index, end: partitions * ENTRY as u64, buffer: Vec::new() })
    }

    pub fn add(&mut self, partition: u64, mut from: impl Read, length: u64) -> io::Result<()> {
        let offset = self.end + self.buffer.len() as u64;
        let (mut hasher, mut left) = (crc32fast::Hasher::new(), length);
        while left > 0 {
            let (start, step) = (self.buffer.len(), left.min(BUFFER));
            self.buffer.resize(start + step as usize, 0);
            from.read_exact(&mut self.buffer[start..])?;
            hasher.update(&self.buffer[start..]);
            left -= step;
            if self.buffer.len() as u64 >= BUFFER {
                self.flush()?;
            }
        }
        let entry = self.index.get_mut(partition as usize).ok_or(io::ErrorKind::InvalidInput)?;
        *entry = Extent { offset, length, checksum: hasher.finalize() }.encode(partition);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.buffer, self.end)?;
        self.end += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.file.write_all_at(self.index.as_flattened(), 0)
    }
}

/// Reads one partition. Whoever gets the bytes checks them.
pub struct Reader {
    file: File,
    rest: Extent,
}

impl Reader {
    pub fn open(file: File, partition: u64) -> io::Result<Self> {
        let mut entry = [0; ENTRY];
        file.read_exact_at(&mut entry, partition.min(MAX_PARTITIONS) * ENTRY as u64)?;
        let rest = Extent::decode(&entry, partition).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { file, rest })
    }

    /// The next bytes and, if they are the last, the checksum of all.
    pub fn read(&mut self, most: usize) -> io::Result<(Vec<u8>, Option<u32>)> {
        let mut data = vec![0; self.rest.length.min(most as u64) as usize];
        self.file.read_exact_at(&mut data, self.rest.offset)?;
        self.rest.offset += data.len() as u64;
        self.rest.length -= data.len() as u64;
        Ok((data, (self.rest.length == 0).then_some(self.rest.checksum)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn pack(partitions: &[Vec<u8>]) -> File {
        let file = tempfile::tempfile().unwrap();
        let mut writer = Writer::new(file.try_clone().unwrap(), partitions.len() as u64).unwrap();
        for (place, data) in partitions.iter().enumerate().rev().filter(|it| !it.1.is_empty()) {
            writer.add(place as u64, &data[..], data.len() as u64).unwrap();
        }
        writer.finish().unwrap();
        file
    }

    fn checked(file: &File, place: usize) -> Option<Vec<u8>> {
        let mut reader = Reader::open(file.try_clone().unwrap(), place as u64).ok()?;
        let (data, checksum) = reader.read(1 << 20).ok()?;
        (checksum == Some(crc32fast::hash(&data))).then_some(data)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(8),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_changed_byte_spoils_one_partition_and_alters_none(
            partitions in vec(vec(any::<u8>(), 0..20), 1..6),
            place in any::<Index>(),
            flip in 1..=255u8,
        ) {
            let file = pack(&partitions);
            let read = || (0..partitions.len()).map(|place| checked(&file, place));
            prop_assert_eq!(read().collect::<Option<Vec<_>>>(), Some(partitions.clone()));

            let (at, mut byte) = (place.index(file.metadata().unwrap().len() as usize) as u64, [0]);
            file.read_exact_at(&mut byte, at).unwrap();
            file.write_all_at(&[byte[0] ^ flip], at).unwrap();
            prop_assert_eq!(read().filter(Option::is_none).count(), 1);
            prop_assert!(read().zip(&partitions).all(|(got, was)| got.is_none_or(|it| it == *was)));
        }
    }

    #[test]
    fn what_a_power_cut_leaves_is_not_taken_for_empty() {
        let file = pack(&[vec![], vec![1]]);
        file.write_all_at(&[0; 2 * ENTRY], 0).unwrap();
        assert_eq!((checked(&file, 0), checked(&file, 1)), (None, None));
        file.set_len(0).unwrap();
        assert_eq!(checked(&file, 0), None);
    }

    #[test]
    fn a_partition_has_exactly_one_name() {
        let outlet = Outlet { consumer: "sum".into(), scattered: Some(12) };
        let number = |name: &str| outlet.partition(name.as_ref(), true);
        assert_eq!((number("0"), number("11")), (Ok(0), Ok(11)));
        for name in ["12", "01", "+1", "1.txt", ""] {
            assert!(number(name).unwrap_err().ends_with("named 0 to 11"), "{name}");
        }
        assert!(outlet.partition("1".as_ref(), false).unwrap_err().contains("ordinary file"));
    }
}
