//! Blobs as the files of one directory, which is made when it is first needed.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, ErrorKind::NotFound},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use heddle_proto::Bytes;
use nix::sys::statvfs::statvfs;
use tokio::sync::Semaphore;

use super::{DepotError, Result, stopping};
use crate::store::Blob;

/// However slow a disk is, it ties up no more threads than this, which leaves some for the store.
const THREADS: usize = 8;
const DEFAULT_RESERVE: Bytes = Bytes::gib(5);

/// Its plain methods block, so they are called through [`Self::run`].
#[derive(Clone)]
pub struct Directory {
    path: Arc<Path>,
    threads: Arc<Semaphore>,
}

pub fn file_name(blob: Blob) -> String {
    format!("{}-{}", blob.run, blob.number)
}

pub fn blob_named(name: &str, archived: bool) -> Option<Blob> {
    let (run, number) = name.split_once('-')?;
    Some(Blob { archived, run: run.parse().ok()?, number: number.parse().ok()? })
}

impl Directory {
    pub fn new(path: PathBuf) -> Self {
        Self { path: path.into(), threads: Arc::new(Semaphore::new(THREADS)) }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let thread = self.threads.clone().acquire_owned().await.map_err(stopping)?;
        let directory = self.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work(&directory)
        });
        let unusable = |error| DepotError::Directory { path: self.path.to_path_buf(), error };
        done.await.map_err(stopping)?.map_err(unusable)
    }

    /// With `None`, it is missing or out of reach.
    pub async fn size(&self, blob: Blob) -> Option<u64> {
        self.run(move |it| fs::metadata(it.file(blob))).await.ok().map(|file| file.len())
    }

    pub fn file(&self, blob: Blob) -> PathBuf {
        self.path.join(file_name(blob))
    }

    pub fn create(&self, blob: Blob) -> io::Result<File> {
        if !self.path.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
            File::open(self.path.join(".."))?.sync_all()?;
        }
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.file(blob))
    }

    /// Makes a new file durable, and its name.
    pub fn seal(&self, file: &File) -> io::Result<()> {
        file.sync_all()?;
        File::open(&self.path)?.sync_all()
    }

    pub fn remove(&self, blob: Blob) -> io::Result<()> {
        match fs::remove_file(self.file(blob)) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed,
        }
    }

    pub fn list(&self, archived: bool) -> io::Result<Vec<Blob>> {
        let entries = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let blob = |entry: fs::DirEntry| blob_named(entry.file_name().to_str()?, archived);
        entries.filter_map(|entry| entry.map(blob).transpose()).collect()
    }

    /// Whether `more` bytes would leave the reserve free. If not, it gives the reserve's size.
    pub fn has_room(&self, more: u64, reserve: Option<Bytes>) -> io::Result<Result<(), Bytes>> {
        let disk = statvfs(&*self.path)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
        let reserve = reserve.unwrap_or(DEFAULT_RESERVE.min(Bytes(bytes(disk.blocks()) / 10)));
        let is_enough = bytes(disk.blocks_available()) > reserve.0.saturating_add(more);
        Ok(if is_enough { Ok(()) } else { Err(reserve) })
    }
}
