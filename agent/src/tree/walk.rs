//! Walks a tree by descriptor, following no link, and hands over what it finds.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{File, Metadata},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::MetadataExt,
        },
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use heddle_proto::Timestamp;
use rustix::{
    fs::{Dir, Mode, OFlags, openat, readlinkat},
    io::Errno,
};

use super::Selection;
use crate::{
    error::{Context, OsError, OsResult, shown},
    ipc::walk::{Entry, Kind, Step},
};

/// It also bounds the depth, and with that the stack and the descriptors in use.
const MAX_PATH: usize = 4095;
/// The most names that wait their turn, in all the directories above an entry together.
const MAX_NAMES: usize = 2_000_000;
const SIGN_OF_LIFE: Duration = Duration::from_secs(1);

/// Takes each step, and says whether it wants more.
type Sink<'a> = &'a mut dyn FnMut(Step) -> bool;

pub struct Tree<'a> {
    /// What messages call the root.
    name: &'a Path,
    selection: &'a Selection<'a>,
    sink: Sink<'a>,
    is_heard: bool,
    open: bool,
    public: bool,
    last_sign: Instant,
    /// Files with several names, whose space has been counted.
    counted: HashSet<(u64, u64)>,
}

impl<'a> Tree<'a> {
    pub fn new(name: &'a Path, selection: &'a Selection, sink: Sink<'a>) -> Self {
        let (last_sign, counted) = (Instant::now(), HashSet::new());
        Self {
            name,
            selection,
            sink,
            is_heard: true,
            open: false,
            public: false,
            last_sign,
            counted,
        }
    }

    /// Each file comes opened.
    pub fn opening(self, open: bool) -> Self {
        Self { open, ..self }
    }

    /// Whatever not everyone may read is a failure.
    pub fn public(self, public: bool) -> Self {
        Self { public, ..self }
    }

    pub fn list(mut self, root: OwnedFd) {
        let result = self.visit(root.into(), "".as_ref(), self.selection.wants_all(), MAX_NAMES);
        self.report(result);
    }

    fn tell(&mut self, step: Step) {
        self.is_heard = self.is_heard && (self.sink)(step);
    }

    fn report(&mut self, result: OsResult<()>) {
        if let Err(error) = result {
            self.tell(Step::Failed(error.to_string()));
        }
    }

    /// The name that the tenant knows `path` by.
    fn full(&self, path: &Path) -> PathBuf {
        let full: PathBuf = self.name.iter().chain(path).collect();
        if full.as_os_str().is_empty() { ".".into() } else { full }
    }

    /// `pin` only holds the inode, so what is judged and what is then opened cannot differ.
    fn visit(&mut self, pin: File, path: &Path, wanted: bool, room: usize) -> OsResult<()> {
        let full = self.full(path);
        let action = || format!("read {}", shown(&full));
        let failed = |error: io::Error| OsError::new(action(), error);
        let is_root = path.as_os_str().is_empty();
        let metadata = pin.metadata().map_err(failed)?;
        let target = metadata.is_symlink().then(|| read_link(&pin)).transpose().map_err(failed)?;
        if !is_root && self.selection.leaves_out(path, &metadata, target.as_deref()) {
            return Ok(());
        }
        if wanted && self.public {
            check_is_public(&full, &metadata)?;
        }

        if metadata.is_dir() {
            let folder = match reopen(&pin) {
                // As in a shell, a wildcard finds nothing where it may not look.
                Err(error)
                    if !wanted && !is_root && error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    return Ok(());
                }
                folder => folder.map_err(failed)?,
            };
            drop(pin);
            let names = sorted_names(&folder, room).map_err(failed)?;
            if wanted {
                self.found(path, &metadata, Kind::Directory);
            }
            let room = room - names.len();
            for name in names {
                let result = self.visit_child(&folder, &name, &path.join(&name), wanted, room);
                self.report(result);
            }
        } else if metadata.is_file() && wanted {
            // A root is opened even to be described: that is the proof that the tenant may read it.
            let file = (self.open || is_root).then(|| reopen(&pin)).transpose();
            let file = file.map_err(failed)?.filter(|_| self.open);
            self.found(path, &metadata, Kind::File(file));
        } else if let Some(target) = target.filter(|_| wanted) {
            self.found(path, &metadata, Kind::Symlink(target));
        } else if is_root {
            return Err(OsError::new(action(), "it is neither an ordinary file nor a directory"));
        }
        Ok(())
    }

    fn visit_child(
        &mut self,
        folder: &File,
        name: &OsStr,
        path: &Path,
        in_wanted: bool,
        room: usize,
    ) -> OsResult<()> {
        if self.last_sign.elapsed() >= SIGN_OF_LIFE {
            self.last_sign = Instant::now();
            self.tell(Step::Searching);
        }
        let wanted = in_wanted || self.selection.matches(path);
        if !self.is_heard || !wanted && !self.selection.may_match_below(path) {
            return Ok(());
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let pin = if path.as_os_str().len() > MAX_PATH {
            Err(Errno::NAMETOOLONG)
        } else {
            openat(folder, name, flags, Mode::empty())
        };
        match pin {
            Ok(pin) => self.visit(pin.into(), path, wanted, room),
            // A running job may remove what was just listed.
            Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno).doing(format_args!("read {}", shown(self.full(path)))),
        }
    }

    fn found(&mut self, path: &Path, metadata: &Metadata, kind: Kind) {
        let inode = (metadata.dev(), metadata.ino());
        let has_other_names = metadata.is_file() && metadata.nlink() > 1;
        let is_counted = has_other_names && !self.counted.insert(inode);
        let time = |seconds: i64, nanos: i64| {
            Timestamp::default() + Duration::new(seconds.max(0) as u64, nanos as u32)
        };
        let entry = Entry {
            path: path.to_owned(),
            mode: metadata.mode() & 0o7777,
            size: metadata.len(),
            disk_bytes: if is_counted { 0 } else { metadata.blocks().saturating_mul(512) },
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
            inode,
            kind,
        };
        self.tell(Step::Found(entry));
    }
}

fn check_is_public(path: &Path, metadata: &Metadata) -> OsResult<()> {
    let needed = if metadata.is_dir() { 0o555 } else { 0o444 };
    let mode = metadata.mode() & 0o7777;
    if mode & needed == needed || !metadata.is_dir() && !metadata.is_file() {
        return Ok(());
    }
    Err(not_public(path, format!("not everyone may read it, since its mode is {mode:04o}")))
}

pub fn not_public(path: &Path, reason: String) -> OsError {
    OsError::new(format!("share {} as public", shown(path)), reason)
}

/// The kernel checks the tenant's right to read, just as for a path.
fn reopen(pin: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", pin.as_raw_fd()))
}

fn read_link(pin: &File) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(readlinkat(pin, "", Vec::new())?.into_bytes()).into())
}

fn sorted_names(folder: &File, room: usize) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        if name == "." || name == ".." {
            continue;
        }
        if names.len() == room {
            return Err(io::Error::other(format!("it has more than {MAX_NAMES} entries")));
        }
        names.push(name);
    }
    names.sort_unstable();
    Ok(names)
}
