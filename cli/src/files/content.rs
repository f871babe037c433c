//! The bytes that a plain path stands for: a file's own, or a directory's as a tar archive.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use heddle_proto::Timestamp;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

const MAX_ENTRIES: usize = 1_000_000;
/// Every entry's time, so that equal trees make equal archives: 2000-01-01, which zip can store.
const MODIFIED: u64 = 946_684_800;
const BLOCK: u64 = 512;

/// A path as it was at one moment.
pub struct Content {
    pub path: PathBuf,
    pub is_directory: bool,
    /// Of all that is known without reading: names, inodes, modes, sizes and times.
    pub fingerprint: String,
    pub last_changed: Timestamp,
    /// Exact for a file, and close for a directory.
    pub rough_size: u64,
    entries: Vec<Entry>,
}

struct Entry {
    path: PathBuf,
    kind: EntryType,
    mode: u32,
    size: u64,
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

impl Content {
    /// `path` itself may be a link. In a directory, links stay links, and sockets, pipes and
    /// devices are left out.
    pub fn scan(path: &Path) -> Result<Self> {
        let root = fs::metadata(path).with_context(|| unreadable(path))?;
        let is_directory = root.is_dir();
        let shown = path.display();
        ensure!(is_directory || root.is_file(), "{shown} is neither a file nor a directory");
        let mut scan = Scan::default();
        if !is_directory {
            scan.add(path.into(), &root);
        }
        for found in WalkDir::new(path).min_depth(1).sort_by_file_name() {
            let found = found.and_then(|found| Ok((found.metadata()?, found.into_path())));
            let (metadata, path) = found.map_err(|error| {
                let what = unreadable(error.path().unwrap_or(path));
                let error = error.into_io_error().unwrap_or(io::ErrorKind::InvalidInput.into());
                anyhow::Error::new(error).context(what)
            })?;
            scan.add(path, &metadata);
            ensure!(scan.entries.len() <= MAX_ENTRIES, "{shown} holds over {MAX_ENTRIES} files");
        }
        let Scan { entries, fingerprint, last_changed } = scan;
        let overhead = if is_directory { BLOCK + BLOCK / 2 } else { 0 };
        let sizes = entries.iter().map(|entry| entry.size.saturating_add(overhead));
        Ok(Self {
            path: path.into(),
            is_directory,
            fingerprint: format!("{:x}", fingerprint.finalize()),
            last_changed,
            rough_size: sizes.fold(0, u64::saturating_add),
            entries,
        })
    }

    pub fn write_to(&self, mut to: impl Write) -> Result<()> {
        if self.is_directory {
            let mut archive = Builder::new(&mut to);
            for entry in &self.entries {
                self.append(&mut archive, entry).with_context(|| unreadable(&entry.path))?;
            }
            archive.finish()?;
        } else {
            read(&self.path, self.rough_size, |file| io::copy(file, &mut to).map(drop))
                .with_context(|| unreadable(&self.path))?;
        }
        Ok(to.flush()?)
    }

    pub fn ensure_unchanged(&self) -> Result<()> {
        ensure!(
            Self::scan(&self.path)?.fingerprint == self.fingerprint,
            "{} changed while it was being read: try again once nothing writes to it",
            self.path.display()
        );
        Ok(())
    }

    fn append(&self, archive: &mut Builder<impl Write>, entry: &Entry) -> io::Result<()> {
        let name = entry.path.strip_prefix(&self.path).map_err(io::Error::other)?;
        let mut header = Header::new_gnu();
        header.set_entry_type(entry.kind);
        header.set_mode(entry.mode);
        header.set_size(entry.size);
        header.set_mtime(MODIFIED);
        header.set_uid(0);
        header.set_gid(0);
        match entry.kind {
            EntryType::Directory => archive.append_data(&mut header, name, io::empty()),
            EntryType::Symlink => archive.append_link(&mut header, name, entry.path.read_link()?),
            _ => read(&entry.path, entry.size, |file| archive.append_data(&mut header, name, file)),
        }
    }
}

/// Has `take` read a file that must hold just `size` bytes.
fn read(
    path: &Path,
    size: u64,
    take: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = File::open(path)?.take(size);
    take(&mut file)?;
    let is_exact = file.limit() == 0 && file.into_inner().read(&mut [0])? == 0;
    is_exact
        .then_some(())
        .ok_or_else(|| io::Error::other("its size changed while it was being read"))
}

#[derive(Default)]
struct Scan {
    entries: Vec<Entry>,
    fingerprint: Sha256,
    last_changed: Timestamp,
}

impl Scan {
    fn add(&mut self, path: PathBuf, it: &Metadata) {
        let (kind, size) = match it.file_type() {
            kind if kind.is_file() => (EntryType::Regular, it.len()),
            kind if kind.is_dir() => (EntryType::Directory, 0),
            kind if kind.is_symlink() => (EntryType::Symlink, 0),
            _ => return,
        };
        self.fingerprint.update([path.as_os_str().as_bytes(), b"\0"].concat());
        self.fingerprint.update(it.mode().to_le_bytes());
        // A directory's times say nothing that its entries do not.
        if !it.is_dir() {
            let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
            let facts = [it.dev(), it.ino(), size].into_iter().chain(times.map(i64::cast_unsigned));
            facts.for_each(|fact| self.fingerprint.update(fact.to_le_bytes()));
            let changed = Duration::new(it.ctime().max(0).cast_unsigned(), it.ctime_nsec() as u32);
            self.last_changed = self.last_changed.max((UNIX_EPOCH + changed).into());
        }
        self.entries.push(Entry { path, kind, mode: it.mode() & 0o777, size });
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn packed(order: [&str; 2]) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        for name in order {
            let path = dir.path().join(name);
            fs::write(&path, name).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o4750)).unwrap();
            let age = Duration::from_secs(order[0].len() as u64);
            File::open(path).unwrap().set_modified(UNIX_EPOCH + age).unwrap();
        }
        symlink("/nowhere", dir.path().join("link")).unwrap();
        let mut bytes = Vec::new();
        Content::scan(dir.path()).unwrap().write_to(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn equal_trees_make_equal_archives_with_their_links_and_modes() {
        let bytes = packed(["a", "run me"]);
        assert!(bytes == packed(["run me", "a"]));
        let mut archive = tar::Archive::new(&bytes[..]);
        let entries = archive.entries().unwrap().map(Result::unwrap).map(|it| {
            let (path, mode) = (it.path().unwrap(), it.header().mode().unwrap());
            format!("{} {mode:o} {:?}", path.display(), it.link_name().unwrap())
        });
        let listed = ["a 750 None", "link 777 Some(\"/nowhere\")", "run me 750 None"];
        assert_eq!(entries.collect::<Vec<_>>(), listed);
    }

    #[test]
    fn a_file_that_changes_under_the_reader_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("f");
        for (path, later) in [(&*file, "longer"), (dir.path(), "")] {
            fs::write(&file, "text").unwrap();
            let content = Content::scan(path).unwrap();
            content.ensure_unchanged().unwrap();
            fs::write(&file, later).unwrap();
            assert!(content.write_to(io::sink()).is_err() && content.ensure_unchanged().is_err());
        }
    }
}
