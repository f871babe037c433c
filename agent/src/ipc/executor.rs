//! What the agent may ask of the executor: ids and descriptors, never a path of Heddle's own.
//!
//! The two are always the same build. Replies come in the order of the requests.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt,
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use heddle_proto::{ApplicationId, Bytes, ContainerId, Cpus, UserName, v1};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;
use tokio::sync::Mutex;

use super::{AsyncChannel, Channel, Listener, walk::Walk};
use crate::dirs::{self, Disk};

/// Where a container finds its secrets, in its own view of the state directory.
pub const SECRETS: &str = "secrets";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Makes a cgroup and a keeper. It comes with [`KeeperFiles`].
    Launch(Launch),
    /// Has the probes follow a container that outlived a daemon.
    Adopt { container: ContainerId, limits: Limits },
    /// Removes a container's cgroup, and then its files. It may come with a descriptor, which is
    /// closed once they are gone.
    Release { container: Option<ContainerId>, files: Option<(Disk, Files)> },
    /// Lists a tenant's files, as the tenant. It comes with the socket to send them to.
    Walk { user: UserName, walk: Walk },
    /// Says how a user would be admitted. It comes with the socket to send the [`Standing`] to.
    Examine(UserName),
}

/// Something to remove from a local or log directory.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Files {
    Work(UserName, ContainerId),
    Application(UserName, ApplicationId),
    Logs(ContainerId),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub container: ContainerId,
    pub user: UserName,
    pub limits: Limits,
    pub local: Disk,
    pub logs: Disk,
    /// Opened with the tenant's rights alone.
    pub cwd: Option<OsString>,
    pub confinement: Confinement,
}

/// What the job asked for. The executor adds what its policy requires.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    pub no_network: bool,
    pub read_only: bool,
    /// Opened with the tenant's rights alone.
    pub writable: Vec<OsString>,
    /// It needs a place for secrets.
    pub secrets: bool,
    /// It sees the node's way to the scheduler.
    pub master: bool,
    pub units: Units,
}

/// What a container holds of each countable resource: devices' paths, or numbers.
pub type Units = BTreeMap<String, Vec<String>>;

/// A file that only its container may read. The executor itself never sees one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub name: OsString,
    pub data: ByteBuf,
}

impl From<v1::InlineFile> for Secret {
    fn from(file: v1::InlineFile) -> Self {
        Self { name: OsString::from_vec(file.name), data: file.data.into() }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The uid that a user would run under, `None` for one from the pool, or why they would not.
pub type Standing = Result<Option<u32>, String>;

/// Where a cache entry lies.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub disk: Disk,
    pub scope: Scope,
    pub number: u64,
    /// The file or tree in the entry's directory that a container's link leads to.
    pub name: OsString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scope {
    Public,
    Private,
    Application,
}

impl Place {
    /// The entry's directory, `.../filecache/<number>`, relative to its local directory. A
    /// container sees all that is in it.
    pub fn directory(&self, user: &UserName, application: ApplicationId) -> PathBuf {
        let owner = match self.scope {
            Scope::Public => Path::new("").to_owned(),
            Scope::Private => dirs::user(user),
            Scope::Application => dirs::application(user, application),
        };
        owner.join(dirs::FILECACHE).join(self.number.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Bytes,
    /// The lowest usage at which the agent has something to do.
    pub first_threshold: Bytes,
    pub cpus: Cpus,
    pub cpu_cap: bool,
    pub max_pids: u64,
}

impl Limits {
    /// The limit plus the headroom in which a SIGTERM handler can run.
    pub fn ceiling(&self) -> Bytes {
        self.memory + Bytes(self.memory.0 / 10).max(Bytes::mib(32))
    }
}

/// The kernel's id for a cgroup, which is never used twice in one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CgroupId(pub u64);

/// The container's cgroup if it has one, or what went wrong.
pub type Reply = Result<Option<CgroupId>, String>;

/// The agent's way to the executor.
#[derive(Clone)]
pub struct Executor(Arc<Mutex<Line>>);

struct Line {
    channel: AsyncChannel<Request, Reply>,
    /// The last asker gave up before its reply came.
    owes_reply: bool,
}

impl Executor {
    pub fn new(channel: Channel<Request, Reply>) -> io::Result<Self> {
        let line = Line { channel: AsyncChannel::new(channel)?, owes_reply: false };
        Ok(Self(Arc::new(Mutex::new(line))))
    }

    pub async fn ask(&self, request: Request, descriptors: &[BorrowedFd<'_>]) -> Reply {
        let mut line = self.0.lock().await;
        let exchange = async {
            if line.owes_reply {
                let _unwanted = line.channel.receive().await?;
                line.owes_reply = false;
            }
            line.channel.send(&request, descriptors).await?;
            line.owes_reply = true;
            let reply = line.channel.receive().await;
            line.owes_reply = false;
            reply
        };
        exchange.await.unwrap_or_else(|error| Err(format!("cannot reach the executor: {error}")))
    }

    /// Returns once the files are gone.
    pub async fn remove(&self, disk: Disk, files: Files) -> Result<(), String> {
        let request = Request::Release { container: None, files: Some((disk, files)) };
        let _closed = self.ask_helper::<()>(request).await?.receive().await;
        Ok(())
    }

    /// How `user` would be admitted. This takes as long as the node's name service does.
    pub async fn account(&self, user: &UserName) -> v1::Account {
        let standing = async {
            let helper = self.ask_helper::<Standing>(Request::Examine(user.clone())).await?;
            helper.receive().await.map_err(|error| format!("cannot look the user up: {error}"))?
        };
        let (uid, refusal) = standing.await.map_or_else(|why| (None, why), |uid| (uid, "".into()));
        v1::Account { user: user.to_string(), uid, refusal }
    }

    async fn ask_helper<T: Serialize + DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<AsyncChannel<(), T>, String> {
        let (ours, theirs) = Channel::pair()
            .and_then(|(ours, theirs)| Ok((AsyncChannel::new(ours)?, theirs)))
            .map_err(|error| format!("cannot make a channel to a helper: {error}"))?;
        self.ask(request, &[theirs.as_fd()]).await.map(|_| ours)
    }
}

/// What the agent opens for a new keeper, so that root opens nothing in the agent's directories.
pub struct KeeperFiles {
    pub listener: Listener,
    /// A [`Charter`](super::keeper::Charter), which may be larger than any packet.
    pub task: File,
    pub journal: File,
    pub stdout: File,
    pub stderr: File,
}

impl KeeperFiles {
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 5] {
        [
            self.listener.0.as_fd(),
            self.task.as_fd(),
            self.journal.as_fd(),
            self.stdout.as_fd(),
            self.stderr.as_fd(),
        ]
    }

    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> Option<Self> {
        let [listener, task, journal, stdout, stderr] = descriptors.try_into().ok()?;
        Some(Self {
            listener: Listener(listener),
            task: task.into(),
            journal: journal.into(),
            stdout: stdout.into(),
            stderr: stderr.into(),
        })
    }
}
