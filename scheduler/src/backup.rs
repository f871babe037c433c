//! A tar archive of the store and the authority, ending with the checksums of both.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use heddle_proto::{
    Timestamp,
    daemon::{LockError, Role},
};
use sha2::{Digest, Sha256};

use crate::{
    Config, authority,
    state_dir::{AsOwner, private_dir},
    store::{Store, StoreError},
    sync::lock,
};

const STORE: &str = "store.redb";
/// Paths below `state_dir`, and in the archive. The store comes last, since it makes the state.
const FILES: [&str; 3] = ["authority/ca.key", "authority/ca.pem", STORE];
/// In the form that `sha256sum --check` reads.
const SUMS: &str = "SHA256SUMS";

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("{} exists, and is never overwritten: move it away first", .0.display())]
    Occupied(PathBuf),
    #[error("the backup is damaged, cut short or not one of Heddle's: {0}")]
    Damaged(String),
    #[error("cannot use the backup's store: {0}")]
    Store(#[from] StoreError),
    #[error("cannot restore the backup: {0}")]
    Io(#[from] io::Error),
}

/// Passes on what it reads, and adds a line to a list of checksums.
struct Summing<R>(R, Sha256);

impl<R: Read> Read for Summing<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|&length| self.1.update(&into[..length]))
    }
}

impl<R> Summing<R> {
    fn line(self, name: &str) -> String {
        format!("{:x}  {name}\n", self.1.finalize())
    }
}

pub fn write(store: &Store, state_dir: &Path, to: impl Write) -> io::Result<()> {
    let (mut archive, mut sums) = (tar::Builder::new(to), String::new());
    for name in FILES {
        let file = match name {
            STORE => copy(store, state_dir)?,
            _ if state_dir.join(name).exists() => File::open(state_dir.join(name))?,
            _ => continue,
        };
        let mut header = header(file.metadata()?.len());
        let mut file = Summing(file, Sha256::new());
        archive.append_data(&mut header, name, &mut file)?;
        sums += &file.line(name);
    }
    archive.append_data(&mut header(sums.len() as u64), SUMS, sums.as_bytes())?;
    archive.into_inner()?.flush()
}

fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(Timestamp::now().since(Timestamp(0)).as_secs());
    header
}

/// The store as it is at one instant, in a file that has no name.
fn copy(store: &Store, state_dir: &Path) -> io::Result<File> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (_turn, path) = (lock(&ONE_AT_A_TIME), state_dir.join("backup.redb"));
    let _ = fs::remove_file(&path);
    let copy = store.copy_to(&path).map_err(io::Error::other).and_then(|()| File::open(&path));
    let _ = fs::remove_file(&path);
    copy
}

/// Makes a scheduler's state from a backup, with the owner that `state_dir` has. It changes
/// nothing unless the whole archive is sound, and there is neither a store nor an authority yet.
pub fn restore(archive: impl Read, config: &Config) -> Result<(), RestoreError> {
    let dir = &config.state_dir;
    let _rights = AsOwner::of(dir)?;
    let _lock = Role::Scheduler.claim(dir)?;
    if let Some(path) = FILES.iter().map(|name| dir.join(name)).find(|path| path.exists()) {
        return Err(RestoreError::Occupied(path));
    }
    let staging = dir.join("restoring");
    let _ = fs::remove_dir_all(&staging);
    let outcome = unpack(archive, &staging).and_then(|names| {
        Store::open(&staging.join(STORE), config)?.mark_restored()?;
        let keys = dir.join(authority::DIR);
        private_dir(&keys)?;
        for name in FILES.into_iter().filter(|name| names.contains(name)) {
            fs::rename(staging.join(name), dir.join(name))?;
        }
        File::open(keys)?.sync_all()?;
        Ok(File::open(dir)?.sync_all()?)
    });
    let _ = fs::remove_dir_all(&staging);
    outcome
}

/// Returns the names of the files, once their checksums have been found right.
pub fn unpack(archive: impl Read, into: &Path) -> Result<Vec<&'static str>, RestoreError> {
    let damaged = |why: &str| RestoreError::Damaged(why.into());
    let unreadable = |_| damaged("it cannot be read as a tar archive");
    private_dir(&into.join(authority::DIR))?;
    let (mut archive, mut names, mut sums) =
        (tar::Archive::new(archive), Vec::new(), String::new());
    for entry in archive.entries().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if *entry.path_bytes() == *SUMS.as_bytes() {
            let mut written = Vec::new();
            entry.take(4096).read_to_end(&mut written)?;
            let is_sound = written == sums.as_bytes() && names.contains(&STORE);
            return is_sound.then_some(names).ok_or_else(|| damaged("a checksum is wrong"));
        }
        let name = FILES.into_iter().find(|name| *entry.path_bytes() == *name.as_bytes());
        let name = name
            .filter(|name| !names.contains(name))
            .ok_or_else(|| damaged("it holds a stray file"))?;
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(into.join(name))?;
        let mut entry = Summing(entry, Sha256::new());
        io::copy(&mut entry, &mut file)?;
        file.sync_all()?;
        sums += &entry.line(name);
        names.push(name);
    }
    Err(damaged("it ends before its checksums"))
}
