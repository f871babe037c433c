//! A task's folder of inputs, and the checking of what goes into it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use heddle_proto::{
    Bytes, Timestamp, text,
    v1::{self, partition_piece::End},
};

use tokio::runtime::Handle;

use super::{Want, store::DAMAGED};
use crate::threads::{in_background, lock};

/// Why this node cannot take a task's inputs.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("they are too large")]
    TooLarge,
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// It is made only when something has to go in, and removed on drop unless it was kept.
pub struct Nest {
    path: PathBuf,
    /// It has a folder for each.
    producers: Vec<String>,
    limit: Option<Bytes>,
    size: AtomicU64,
    making: Mutex<()>,
    is_made: AtomicBool,
    is_kept: AtomicBool,
}

impl Nest {
    pub fn new(parent: &Path, wire: &v1::Wiring, limit: Option<Bytes>) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        // No name is used twice, since an earlier agent's tasks may still be running.
        let name = format!("inputs.{}.{}", Timestamp::now().0, COUNT.fetch_add(1, Relaxed));
        let producers = wire.inputs.iter().map(|input| input.vertex.clone()).collect();
        let (size, making, is_made, is_kept) = Default::default();
        Arc::new(Self { path: parent.join(name), producers, limit, size, making, is_made, is_kept })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> Bytes {
        Bytes(self.size.load(Relaxed))
    }

    pub fn is_made(&self) -> bool {
        self.is_made.load(Relaxed)
    }

    /// Its folder, if it has one, which is then the caller's to remove.
    pub fn keep(&self) -> Option<PathBuf> {
        self.is_kept.store(true, Relaxed);
        self.is_made().then(|| self.path.clone())
    }

    /// It blocks.
    pub fn move_to(&self, path: &Path) -> io::Result<()> {
        self.make()?;
        match fs::rename(&self.path, path) {
            // A fetch that was given up got there after all.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            moved => moved.map(|()| self.is_kept.store(true, Relaxed)),
        }
    }

    fn make(&self) -> io::Result<()> {
        let _making = lock(&self.making);
        if !self.is_made.swap(true, Relaxed) {
            fs::create_dir(&self.path)?;
            self.producers.iter().try_for_each(|name| fs::create_dir(self.path.join(name)))?;
        }
        Ok(())
    }
}

impl Drop for Nest {
    fn drop(&mut self) {
        if self.is_made() && !self.is_kept.load(Relaxed) && Handle::try_current().is_ok() {
            let path = std::mem::take(&mut self.path);
            in_background(|| fs::remove_dir_all(path));
        }
    }
}

/// Takes the answers to one request. It blocks.
pub struct Delivery {
    expected: Vec<(Arc<Nest>, Want)>,
    /// How each partition so far has ended.
    pub outcomes: Vec<Result<(), String>>,
    arriving: Option<Arrival>,
}

struct Arrival {
    file: File,
    path: PathBuf,
    size: u64,
    hasher: crc32fast::Hasher,
}

impl Delivery {
    pub fn new(expected: Vec<(Arc<Nest>, Want)>) -> Self {
        Self { expected, outcomes: Vec::new(), arriving: None }
    }

    pub fn is_complete(&self) -> bool {
        self.outcomes.len() == self.expected.len()
    }

    pub fn take(&mut self, answer: v1::FetchPartitionsResponse) -> Result<(), Trouble> {
        for v1::PartitionPiece { data, end } in answer.pieces {
            if self.is_complete() {
                break;
            }
            self.write(&data)?;
            let found = self.arriving.as_ref().map_or(0, |it| it.hasher.clone().finalize());
            let outcome = match end {
                None => continue,
                Some(End::Checksum(checksum)) if checksum == found => Ok(()),
                Some(End::Checksum(_)) => Err(DAMAGED.into()),
                Some(End::Fault(fault)) => Err(text::line(&text::shorten(&fault, 200))),
            };
            if outcome.is_err() {
                self.abandon()?;
            }
            self.arriving = None;
            self.outcomes.push(outcome);
        }
        Ok(())
    }

    fn write(&mut self, data: &[u8]) -> Result<(), Trouble> {
        let (nest, want) = &self.expected[self.outcomes.len()];
        let arrival = match &mut self.arriving {
            _ if data.is_empty() => return Ok(()),
            Some(arrival) => arrival,
            none => {
                nest.make()?;
                let path =
                    nest.path.join(&nest.producers[want.source]).join(want.producer.to_string());
                let file = File::options().write(true).create_new(true).mode(0o444).open(&path)?;
                none.insert(Arrival { file, path, size: 0, hasher: crc32fast::Hasher::new() })
            }
        };
        let length = data.len() as u64;
        arrival.size += length;
        let total = Bytes(nest.size.fetch_add(length, Relaxed) + length);
        if nest.limit.is_some_and(|limit| total > limit) {
            return Err(Trouble::TooLarge);
        }
        arrival.hasher.update(data);
        Ok(arrival.file.write_all(data)?)
    }

    /// Removes what has come of the present partition.
    pub fn abandon(&mut self) -> io::Result<()> {
        let Some(Arrival { path, size, .. }) = self.arriving.take() else { return Ok(()) };
        self.expected[self.outcomes.len()].0.size.fetch_sub(size, Relaxed);
        fs::remove_file(path)
    }
}
