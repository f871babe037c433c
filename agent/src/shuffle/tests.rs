//! Two nodes' shuffles, joined by real sockets, with the test in the scheduler's place.

use std::{fs, io::Write, os::unix::fs::FileExt, path::Path};

use heddle_proto::{Span, Timestamp, daemon::Dir, trust::Addresses, v1::EdgeKind};
use tempfile::TempDir;

use super::*;
use crate::{
    Config, dirs,
    parcel::{self, Outlet},
    tenant_files::{Entry, Kind},
    uplink::Access,
};

const JOB: ApplicationId = ApplicationId { cluster: 1, sequence: 1 };
const SECRET: &[u8] = b"secret";
/// The index in the job of the first producer.
const FIRST: u64 = 10;

struct Node {
    name: &'static str,
    shuffle: Arc<Shuffle>,
    address: Address,
    local: PathBuf,
    _held: (Access, Dir),
}

fn node(root: &Path, name: &'static str) -> Node {
    let (state_dir, scheduler) = (root.join(name), Address::Unix(root.join("scheduler.sock")));
    let config =
        Config { state_dir, scheduler: Addresses(vec![scheduler.clone()]), ..Config::default() };
    let access = Access::open(&config, &name.parse().unwrap()).unwrap();
    let (state, local) = (Dir::open(&config.state_dir).unwrap(), config.state_dir);
    let disks = Arc::new(Disks { local: vec![Dir::open(&local).unwrap()], logs: Vec::new() });
    let settings =
        Settings { patience: Span::millis(100), max_size: Bytes::mib(8), ..config.shuffle };
    let (uplink, socket) = (Uplink::new(&access, &state), access.shuffle.as_ref());
    let shuffle = Shuffle::open(name.parse().unwrap(), &settings, &disks, &uplink, socket).unwrap();
    let address = shuffle.listen(&scheduler).unwrap();
    Node { name, shuffle, address, local, _held: (access, state) }
}

fn pair() -> (TempDir, Node, Node) {
    let root = tempfile::tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| node(root.path(), name));
    for node in [&a, &b] {
        node.shuffle.start_application(JOB, SECRET).unwrap();
    }
    (root, a, b)
}

fn wiring() -> v1::Wiring {
    let kind = EdgeKind::ScatterGather.into();
    let input = v1::Wire { vertex: "count".into(), kind, first_index: FIRST, tasks: 3 };
    v1::Wiring { inputs: vec![input], ..Default::default() }
}

fn entry(path: &str, data: &[u8], size: u64) -> Result<Entry, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(data).unwrap();
    let (kind, time) = (Kind::File(file.reopen().ok()), Timestamp(0));
    let (path, inode) = (path.into(), (0, 0));
    Ok(Entry { path, mode: 0, size, disk_bytes: size, modified: time, changed: time, inode, kind })
}

impl Node {
    fn seal(
        &self,
        producer: u64,
        attempt: u32,
        entry: Result<Entry, String>,
    ) -> Result<Bytes, String> {
        let outlets = vec![Outlet { consumer: "sum".into(), scattered: Some(2) }];
        let consignment = Consignment { owner: JOB, index: FIRST + producer, attempt, outlets };
        self.shuffle.store.seal(Disk(0), &consignment, [entry].into_iter())
    }

    /// Writes partition 1, and says so.
    fn produce(&self, sites: &Sites, producer: u64, attempt: u32, data: &[u8]) {
        self.seal(producer, attempt, entry("sum/1", data, data.len() as u64)).unwrap();
        self.announce(sites, producer, attempt);
    }

    fn announce(&self, sites: &Sites, producer: u64, attempt: u32) {
        let site = v1::OutputSite { index: FIRST + producer, attempt, node: self.name.into() };
        let addresses = [(self.name.into(), self.address.to_string())].into();
        let news = v1::WatchOutputsResponse { sites: vec![site], addresses };
        sites.table.send_modify(|table| table.learn(&sites.wire, news));
    }

    fn parcel(&self, producer: u64, attempt: u32) -> PathBuf {
        self.local.join(dirs::parcels(JOB)).join(parcel::name(FIRST + producer, attempt, "sum"))
    }

    fn sites(&self) -> Arc<Sites> {
        self.shuffle.sites(JOB, &wiring().inputs[0])
    }

    /// Partition 1 of the first `producers`, or `None` where there is no file.
    async fn consume(
        &self,
        producers: u64,
        secret: &[u8],
    ) -> Result<Vec<Option<Vec<u8>>>, Trouble> {
        let nest = Nest::new(&self.local, &wiring(), Some(Bytes::mib(1)));
        let (sources, nests) = (vec![self.sites()], vec![Arc::clone(&nest)]);
        let errand = Errand {
            job: JOB,
            owner: JOB,
            secret: secret.into(),
            consumer: "sum".into(),
            sources,
            nests,
        };
        let wants =
            (0..producers).map(|producer| Want { source: 0, producer, partition: 1, nest: 0 });
        self.shuffle.gather(errand, wants.collect()).await?;
        Ok((0..producers)
            .map(|it| fs::read(nest.path().join(format!("count/{it}"))).ok())
            .collect())
    }
}

#[tokio::test]
async fn partitions_come_from_here_and_from_there_as_they_appear() {
    let (_root, a, b) = pair();
    let (sites, large) = (b.sites(), (0..700_000).map(|it| (it % 251) as u8).collect::<Vec<_>>());
    a.produce(&sites, 0, 1, &large);
    let later = async {
        tokio::task::yield_now().await;
        b.produce(&sites, 1, 1, b"local");
        a.produce(&sites, 2, 1, b"");
    };
    let (got, ()) = tokio::join!(b.consume(3, SECRET), later);
    assert!(got.unwrap() == [Some(large), Some(b"local".into()), None]);
}

#[tokio::test]
async fn a_damaged_or_missing_partition_is_reported_and_its_rerun_taken() {
    let (_root, a, b) = pair();
    let (sites, mut losses) = (b.sites(), b.shuffle.losses());
    a.produce(&sites, 0, 1, b"spoilt");
    fs::File::options().write(true).open(a.parcel(0, 1)).unwrap().write_all_at(b"!", 50).unwrap();
    b.produce(&sites, 1, 1, b"gone");
    fs::remove_file(b.parcel(1, 1)).unwrap();
    let rerun = async {
        let mut reasons = HashMap::new();
        while reasons.len() < 2 {
            let lost = losses.recv().await.unwrap();
            assert!(lost.certain);
            reasons.insert(lost.sites[0].index - FIRST, lost.reason);
        }
        assert!(
            reasons[&0].ends_with("damaged") && reasons[&1].ends_with("missing"),
            "{reasons:?}"
        );
        b.produce(&sites, 0, 2, b"");
        a.produce(&sites, 1, 2, b"again");
    };
    let (got, ()) = tokio::join!(b.consume(2, SECRET), rerun);
    assert_eq!(got.unwrap(), [None, Some(b"again".into())]);
}

#[tokio::test]
async fn the_wrong_secret_gets_nothing() {
    let (_root, a, b) = pair();
    let (sites, mut losses) = (b.sites(), b.shuffle.losses());
    a.produce(&sites, 0, 1, b"private");
    tokio::select! {
        got = b.consume(1, b"guess") => panic!("{got:?}"),
        lost = losses.recv() => {
            let lost = lost.unwrap();
            assert!(!lost.certain && lost.reason.contains("secret"), "{lost:?}");
        }
    }
}

#[tokio::test]
async fn a_new_agent_serves_what_the_last_held_until_the_application_ends() {
    let (root, a, b) = pair();
    let sites = b.sites();
    a.produce(&sites, 0, 1, b"kept");
    drop(a);
    let a = node(root.path(), "a");
    assert_eq!(a.shuffle.applications(), [JOB]);
    assert_eq!(b.consume(1, SECRET).await.unwrap(), [Some(b"kept".into())]);
    a.shuffle.stop_application(JOB);
    assert!(a.shuffle.applications().is_empty() && !a.local.join(dirs::parcels(JOB)).exists());
}

#[tokio::test]
async fn what_is_too_large_or_misnamed_is_refused_and_leaves_nothing() {
    let (_root, a, b) = pair();
    for (entry, said) in [
        (entry("sum/1", b"", 1 << 50), "limit of 8 MiB"),
        (entry("sum/2", b"x", 1), "named 0 to 1"),
        (entry("sum", b"x", 1), "not the folder"),
    ] {
        let fault = a.seal(0, 1, entry).unwrap_err();
        assert!(fault.contains(said) && !a.parcel(0, 1).exists(), "{fault}");
    }
    let sites = b.sites();
    a.produce(&sites, 0, 1, &vec![0; 2 << 20]);
    assert!(matches!(b.consume(1, SECRET).await, Err(Trouble::TooLarge)));
}
