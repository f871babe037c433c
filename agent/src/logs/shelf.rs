//! One container's logs as they lie on this node: its two streams, and its own directory.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use heddle_proto::{Bytes, ContainerId, Timestamp, UserName, v1::OutputStream};

use super::{ledger::Ledger, parts::Mark};
use crate::{
    dirs::{self, Disk, Disks},
    tenant_files::{Entry, Kind, Root, TenantFiles, Walk},
    threads::blocking,
};

const STREAMS: [(&[u8], OutputStream); 2] =
    [(b"stdout", OutputStream::Stdout), (b"stderr", OutputStream::Stderr)];
const MAX_OWN_FILES: usize = 1000;
/// Two changes that are this far apart have different times, on any file system.
const TICK: Duration = Duration::from_secs(2);

pub struct Shelf {
    pub container: ContainerId,
    disks: Arc<Disks>,
    disk: Disk,
    files: TenantFiles,
    /// The change time at which its own directory was found empty.
    empty_at: AtomicU64,
}

/// A container's logs, by name.
#[derive(Default)]
pub struct Contents {
    pub logs: Vec<(Vec<u8>, Mark)>,
    /// Why some may be missing.
    pub gap: Option<String>,
}

/// The stream that a log's name means, if it does not mean one of the job's own files.
pub fn stream(name: &[u8]) -> Option<OutputStream> {
    STREAMS.into_iter().find(|(known, _)| *known == name).map(|(_, stream)| stream)
}

fn name_of(entry: &Entry) -> Vec<u8> {
    let path = entry.path.as_os_str().as_bytes();
    [if stream(path).is_some() { &b"./"[..] } else { b"" }, path].concat()
}

/// It may match more than `name`, but needs no escapes and no UTF-8.
fn glob_for(name: &[u8]) -> String {
    let spell = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) { byte.into() } else { '?' }
    };
    name.strip_prefix(b"./").unwrap_or(name).iter().map(spell).collect()
}

fn changed(file: &fs::Metadata) -> Timestamp {
    Timestamp(0) + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}

impl Shelf {
    pub fn new(disks: Arc<Disks>, files: TenantFiles, disk: Disk, container: ContainerId) -> Self {
        Self { container, disks, disk, files, empty_at: AtomicU64::new(0) }
    }

    fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        // A disk that has left the settings leads nowhere.
        self.disks.logs.get(self.disk.0).map(|dir| dir.at(path)).unwrap_or_default()
    }

    fn own_dir(&self) -> PathBuf {
        self.at(dirs::logs(self.container))
    }

    fn output(&self, stream: OutputStream) -> PathBuf {
        self.at(dirs::output(self.container, stream))
    }

    fn ledger_file(&self) -> PathBuf {
        self.own_dir().with_extension("ledger")
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let shelf = Arc::clone(self);
        blocking(move || work(&shelf)).await?
    }

    pub async fn ledger(self: &Arc<Self>) -> Option<Ledger> {
        self.on_disk(|shelf| Ok(Ledger::load(&shelf.ledger_file()))).await.ok()?
    }

    /// After a failure, as on a full disk, the container's record stands in for it.
    pub async fn note(self: &Arc<Self>, ledger: &Ledger) {
        let ledger = ledger.clone();
        if let Err(error) = self.on_disk(move |shelf| ledger.save(&shelf.ledger_file())).await {
            tracing::warn!(container = %self.container, "cannot write its logs' ledger: {error}");
        }
    }

    /// Has the tenant's helper list its own directory, unless that is known to hold nothing.
    async fn walk<T: Default + Send + 'static>(
        self: &Arc<Self>,
        user: &UserName,
        only: Option<&[u8]>,
        take: impl FnOnce(&mut dyn Iterator<Item = Result<Entry, String>>) -> T + Send + 'static,
    ) -> io::Result<T> {
        let began = Timestamp::now();
        let changed = match self.on_disk(|shelf| fs::symlink_metadata(shelf.own_dir())).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
            dir => changed(&dir?),
        };
        if self.empty_at.load(Relaxed) == changed.0 {
            return Ok(T::default());
        }
        let (root, open) = (Root::Logs(self.disk, self.container), only.is_some());
        let walk =
            Walk { root, globs: only.map(glob_for).into_iter().collect(), public: false, open };
        let listing = self.files.walk(user, walk).await.map_err(io::Error::other)?;
        self.on_disk(move |shelf| {
            let is_root = |entry: &Entry| entry.path.as_os_str().is_empty();
            let mut entries = listing.filter(|entry| !entry.as_ref().is_ok_and(is_root)).peekable();
            if !open && entries.peek().is_none() && began.since(changed) > TICK {
                shelf.empty_at.store(changed.0, Relaxed);
            }
            Ok(take(&mut entries))
        })
        .await
    }

    pub async fn own_size(self: &Arc<Self>, user: &UserName) -> Bytes {
        let size = |entry: Entry| Bytes(entry.size.max(entry.disk_bytes));
        let sum = self.walk(user, None, move |entries| entries.flatten().map(size).sum());
        sum.await.unwrap_or_default()
    }

    /// Its own files can be listed only as its `user`.
    pub async fn contents(self: &Arc<Self>, user: Option<&UserName>) -> io::Result<Contents> {
        let mut streams = self.on_disk(Self::streams).await?;
        let Some(user) = user else { return Ok(Contents { logs: streams, gap: None }) };
        let own = self.walk(user, None, own_files).await;
        let own =
            own.unwrap_or_else(|error| Contents { logs: vec![], gap: Some(error.to_string()) });
        streams.extend(own.logs);
        Ok(Contents { logs: streams, gap: own.gap })
    }

    fn streams(&self) -> io::Result<Vec<(Vec<u8>, Mark)>> {
        let mark = |(name, stream): (&[u8], _)| match fs::metadata(self.output(stream)) {
            Ok(file) => Some(Ok((name.into(), Mark { size: file.len(), changed: changed(&file) }))),
            Err(error) => (error.kind() != ErrorKind::NotFound).then_some(Err(error)),
        };
        STREAMS.into_iter().filter_map(mark).collect()
    }

    /// Opens a log, and hands it to `take` on a thread that may block.
    pub async fn open<T: Send + 'static>(
        self: &Arc<Self>,
        user: Option<&UserName>,
        name: &[u8],
        take: impl FnOnce(File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if let Some(stream) = stream(name) {
            return self.on_disk(move |shelf| take(File::open(shelf.output(stream))?)).await;
        }
        let wanted = name.to_vec();
        let find = self.walk(user.ok_or(ErrorKind::NotFound)?, Some(name), move |entries| {
            match entries.flatten().find(|entry| name_of(entry) == wanted)?.kind {
                Kind::File(file) => file.map(take),
                _ => None,
            }
        });
        find.await?.ok_or(ErrorKind::NotFound)?
    }

    /// Removes its own directory if that is empty, which spares most containers a helper. Says
    /// whether there is nothing else to keep either.
    pub async fn prune(self: &Arc<Self>) -> bool {
        let is_bare = |shelf: &Self| {
            Ok(shelf.remove_own_dir() && shelf.streams()?.iter().all(|(_, mark)| mark.size == 0))
        };
        self.on_disk(is_bare).await.unwrap_or(false)
    }

    fn remove_own_dir(&self) -> bool {
        fs::remove_dir(self.own_dir()).err().is_none_or(|error| error.kind() == ErrorKind::NotFound)
    }

    /// The ledger goes last, so that a later agent can finish this.
    pub async fn remove(self: &Arc<Self>) {
        if !self.on_disk(|shelf| Ok(shelf.remove_own_dir())).await.unwrap_or(false) {
            self.files.remove_logs(self.disk, self.container).await;
        }
        let rest = |shelf: &Self| {
            let [stdout, stderr] = STREAMS.map(|(_, stream)| shelf.output(stream));
            let ledger = shelf.ledger_file();
            for file in [stdout, stderr, ledger.with_extension("draft"), ledger] {
                let _ = fs::remove_file(file);
            }
            fs::remove_dir(shelf.at(dirs::application_logs(shelf.container.application)))
        };
        let _ = self.on_disk(rest).await;
    }
}

fn own_files(entries: &mut dyn Iterator<Item = Result<Entry, String>>) -> Contents {
    let mut own = Contents::default();
    for entry in entries {
        match entry {
            Ok(_) if own.logs.len() == MAX_OWN_FILES => {
                own.gap = Some(format!("it has more than {MAX_OWN_FILES} log files"));
                break;
            }
            Ok(entry @ Entry { kind: Kind::File(_), size, changed, .. }) => {
                own.logs.push((name_of(&entry), Mark { size, changed }));
            }
            Ok(_) => {}
            Err(reason) => own.gap = Some(reason),
        }
    }
    own
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_name_of_any_bytes_is_matched_by_its_glob(name in prop::collection::vec(1..=255u8, 1..20)) {
            prop_assume!(!name.starts_with(b"./"));
            let glob = globset::GlobBuilder::new(&glob_for(&name)).literal_separator(true).build();
            prop_assert!(glob.unwrap().compile_matcher().is_match(OsStr::from_bytes(&name)));
        }
    }
}
