//! A cache in a temporary directory, and a stand-in for the executor's helper.

use std::{
    fs::{self, File},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use heddle_proto::{
    ContainerId, Timestamp,
    daemon::Dir,
    v1::{self, CacheAction, Visibility},
};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};
use walkdir::WalkDir;

use crate::{
    depot::Depot,
    dirs::{Disk, Disks},
    health::{self, Health},
    ipc::{
        Channel,
        executor::{self, Executor},
        walk::{Entry, Kind, Root, Step, Walk},
    },
    localize::{Cache, Lease, Request, Settings, unpack::tests::Scratch},
    tenant_files::TenantFiles,
};

pub struct Rig {
    pub cache: Arc<Cache>,
    pub settings: Settings,
    pub credentials: Vec<v1::Credential>,
    pub scratch: Scratch,
}

pub fn container() -> ContainerId {
    "container_1_0001_01_000001".parse().unwrap()
}

pub fn file(url: &str, visibility: Visibility) -> v1::LocalResource {
    v1::LocalResource { url: url.into(), visibility: visibility.into(), ..Default::default() }
}

pub fn archive(url: &str, visibility: Visibility) -> v1::LocalResource {
    v1::LocalResource { r#type: v1::ResourceType::Archive.into(), ..file(url, visibility) }
}

pub async fn until(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.unwrap();
}

impl Rig {
    pub fn new(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        (settings.fetch.allow_loopback, settings.fetch.retries) = (true, 0);
        adjust(&mut settings);
        let scratch = Scratch::new();
        fs::create_dir(scratch.at("local")).unwrap();
        let cache = open(&scratch, &settings);
        cache.start_upkeep();
        Self { cache, settings, credentials: Vec::new(), scratch }
    }

    /// Its upkeep has yet to be started.
    pub fn restart(&mut self) {
        self.cache = open(&self.scratch, &self.settings);
    }

    pub fn ask(
        &self,
        user: &str,
        resource: &v1::LocalResource,
    ) -> JoinHandle<Result<Lease, String>> {
        let (cache, user) = (Arc::clone(&self.cache), user.parse().unwrap());
        let (resources, credentials) = ([resource.clone()], self.credentials.clone());
        tokio::spawn(async move {
            let (resources, credentials) = (&resources, &credentials);
            let request =
                Request { container: container(), user, disk: Disk(0), resources, credentials };
            let leases = cache.acquire(request, |_| {}).await;
            leases.map(|mut leases| leases.remove(0)).map_err(|error| error.to_string())
        })
    }

    pub async fn get(&self, resource: &v1::LocalResource) -> Lease {
        self.ask("ann", resource).await.unwrap().unwrap()
    }

    pub async fn refusal(&self, resource: &v1::LocalResource) -> String {
        self.ask("ann", resource).await.unwrap().err().unwrap()
    }

    /// Where the keeper would look for one of Ann's entries.
    pub fn path(&self, lease: &Lease) -> PathBuf {
        let place = lease.place();
        let directory = place.directory(&"ann".parse().unwrap(), container().application);
        self.scratch.at("local").join(directory).join(place.name)
    }

    pub async fn text(&self, resource: &v1::LocalResource) -> String {
        let lease = self.get(resource).await;
        fs::read_to_string(self.path(&lease)).unwrap()
    }

    pub async fn manage(&self, action: CacheAction, user: &str) -> Vec<v1::CacheEntry> {
        let command =
            v1::CacheCommand { action: action.into(), ids: Vec::new(), user: user.into() };
        self.cache.manage(command).await.entries
    }

    pub async fn list(&self) -> Vec<v1::CacheEntry> {
        self.manage(CacheAction::List, "").await
    }

    /// How many requests wait for a download.
    pub fn waiting(&self) -> usize {
        self.cache.inner.flights.waiting()
    }

    /// The names in every `filecache`.
    pub fn on_disk(&self) -> Vec<String> {
        let all = WalkDir::new(self.scratch.at("local")).sort_by_file_name().into_iter().flatten();
        let entries = all.filter(|entry| entry.path().parent().unwrap().ends_with("filecache"));
        entries.map(|entry| entry.file_name().display().to_string()).collect()
    }
}

/// Does what only root or a failing disk could: `harm` is given the path, made writable.
pub fn damage(path: &Path, harm: impl FnOnce(&Path) -> std::io::Result<()>) {
    let mode = path.metadata().unwrap().permissions();
    fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    harm(path).unwrap();
    let _gone = fs::set_permissions(path, mode);
}

fn open(scratch: &Scratch, settings: &Settings) -> Arc<Cache> {
    let dirs = || vec![Dir::open(&scratch.at("local")).unwrap()];
    let disks = Arc::new(Disks { local: dirs(), logs: dirs() });
    let health =
        Health::start(Arc::clone(&disks), std::env::temp_dir(), &health::Settings::default());
    let (ours, theirs) = Channel::pair().unwrap();
    std::thread::spawn(move || stand_in(&theirs));
    let files = TenantFiles::new(Executor::new(ours).unwrap());
    Cache::open(
        disks,
        settings.clone(),
        health,
        files,
        Depot::new(crate::uplink::Uplink::nowhere()),
    )
    .unwrap()
}

fn stand_in(agent: &Channel<executor::Reply, executor::Request>) {
    while agent.wait(nix::poll::PollFlags::POLLIN, None)
        && let Ok((executor::Request::Walk { walk, .. }, mut sockets)) = agent.receive()
    {
        let helper = Channel::<Step, ()>::from(sockets.remove(0));
        let _unwanted = agent.send(&Ok(None), &[]).and_then(|()| list(&walk, &helper));
    }
}

fn list(walk: &Walk, to: &Channel<Step, ()>) -> std::io::Result<()> {
    let Root::Path(root) = &walk.root else { panic!("{walk:?}") };
    for found in WalkDir::new(root).sort_by_file_name() {
        let found = found?;
        let (path, stat) = (found.path(), found.metadata()?);
        if walk.public && stat.mode() & 0o004 == 0 {
            return to.send(&Step::Failed(format!("{} is not public", path.display())), &[]);
        }
        let file = stat.is_file().then(|| File::open(path)).transpose()?;
        let otherwise = if stat.is_dir() { Kind::Directory } else { Kind::File(None) };
        let entry = Entry {
            path: path.strip_prefix(root).unwrap().into(),
            mode: stat.mode() & 0o7777,
            size: stat.size(),
            disk_bytes: stat.size(),
            modified: stat.modified()?.into(),
            changed: Timestamp((stat.ctime() * 1_000_000 + stat.ctime_nsec() / 1000) as u64),
            inode: (stat.dev(), stat.ino()),
            kind: path.read_link().map_or(otherwise, Kind::Symlink),
        };
        to.send(&Step::Found(entry), file.as_ref().map(AsFd::as_fd).as_slice())?;
    }
    to.send(&Step::Done, &[])
}
