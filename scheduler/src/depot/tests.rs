use std::{
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use proptest::{prelude::*, test_runner::RngSeed};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::*;
use crate::cluster::tests::container;

const BLOCK: usize = 4096;
const DAY: Duration = Duration::from_secs(86_400);

struct Bench {
    depot: Arc<Depot>,
    config: Config,
    /// The one container whose results and logs are in use.
    live: Arc<AtomicU32>,
    home: TempDir,
}

fn user(name: &str) -> UserName {
    name.parse().unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

impl Bench {
    /// Each quota is four blocks.
    fn new(change: impl FnOnce(&mut config::Depot, &Path)) -> Self {
        let home = TempDir::new().unwrap();
        let mut config = Config { state_dir: home.path().into(), ..Config::default() };
        let config::Depot { uploads, results, logs, reserve, .. } = &mut config.depot;
        *reserve = Some(Bytes(0));
        [uploads, results, logs].into_iter().for_each(|it| it.quota = Bytes(4 * BLOCK as u64));
        change(&mut config.depot, home.path());
        let store = Store::open(&home.path().join("store"), &config).unwrap();
        let live = Arc::<AtomicU32>::default();
        Self { depot: Self::start(&config, store, live.clone()), config, live, home }
    }

    fn start(config: &Config, store: Store, live: Arc<AtomicU32>) -> Arc<Depot> {
        let run = store.restart(Timestamp::now()).unwrap().start;
        let in_use = move |thing: &Thing| {
            let live = container(live.load(SeqCst));
            [Thing::Results(live), Thing::Logs(live)].contains(thing)
        };
        Depot::new(config, store, run, in_use).unwrap()
    }

    fn restart(&mut self) {
        self.depot = Self::start(&self.config, self.depot.store.clone(), self.live.clone());
    }

    async fn put(&self, label: Label, bytes: &[u8]) -> Result<()> {
        let chunks: Vec<_> = bytes.chunks(BLOCK).map(|chunk| Ok(chunk.to_vec())).collect();
        self.depot.put(label, stream::iter(chunks)).await
    }

    async fn upload(&self, bytes: &[u8]) -> Result<()> {
        self.put(Label::upload(user("alice"), sha256(bytes), bytes.len() as u64), bytes).await
    }

    async fn has_upload(&self, submitter: &str, bytes: &[u8]) -> bool {
        self.depot.claim(user(submitter), [sha256(bytes)].into()).await.unwrap().missing.is_empty()
    }

    async fn results(&self, owner: &str, n: u32, blocks: usize) -> Result<()> {
        self.put(
            Label::results(user(owner), Thing::Results(container(n))),
            &vec![1; blocks * BLOCK],
        )
        .await
    }

    /// The containers that have results.
    fn with_results(&self) -> Vec<u32> {
        let lengths = |n| self.depot.store.lengths(&Thing::Results(container(n))).unwrap();
        (1..10).filter(|&n| !lengths(n).is_empty()).collect()
    }

    async fn log(&self, n: u32, offset: u64, text: &str) -> Result<()> {
        let label =
            Label::log(user("alice"), container(n), "log".into(), offset, text.len() as u64);
        self.put(label, &zstd::encode_all(text.as_bytes(), 1).unwrap()).await
    }

    async fn read(&self, thing: &Thing, name: &str, mut offset: u64) -> Result<String> {
        let mut text = String::new();
        while let Some(reader) = self.depot.open(thing, name.as_bytes(), offset).await?
            && !reader.is_done()
        {
            let (piece, rest) = reader.next().await?;
            text += str::from_utf8(&piece).unwrap();
            offset = rest.offset;
        }
        Ok(text)
    }

    async fn read_log(&self, n: u32, offset: u64) -> String {
        self.read(&Thing::Logs(container(n)), "log", offset).await.unwrap()
    }

    fn blobs(&self) -> Vec<PathBuf> {
        files_in(&self.home.path().join("depot"))
    }
}

#[tokio::test]
async fn what_is_not_whole_leaves_nothing() {
    let bench = Bench::new(|_, _| {});
    for (size, sent, said) in
        [(3, "ab", "has 2 bytes"), (3, "abcd", "longer"), (3, "abd", "SHA-256")]
    {
        let label = Label::upload(user("alice"), sha256(b"abc"), size);
        let error = bench.put(label, sent.as_bytes()).await.unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
    let broken = stream::iter([Ok(vec![1]), Err("it broke off".into())]);
    assert!(
        bench
            .depot
            .put(Label::results(user("alice"), Thing::Results(container(1))), broken)
            .await
            .is_err()
    );
    assert!(bench.blobs().is_empty() && bench.with_results().is_empty());
    assert!(!bench.has_upload("alice", b"abc").await);
}

#[tokio::test]
async fn an_upload_is_its_submitters_alone_and_a_use_keeps_it() {
    let bench = Bench::new(|_, _| {});
    let [a, b, c] = [1, 2, 3].map(|byte| vec![byte; 2 * BLOCK]);
    bench.upload(&a).await.unwrap();
    bench.upload(&b).await.unwrap();
    assert!(bench.has_upload("alice", &a).await && !bench.has_upload("bob", &a).await);
    bench.upload(&c).await.unwrap();
    assert!(bench.has_upload("alice", &a).await && !bench.has_upload("alice", &b).await);
}

#[tokio::test]
async fn damage_to_an_upload_is_never_passed_on() {
    let bench = Bench::new(|_, _| {});
    bench.upload(b"abc").await.unwrap();
    let upload = Thing::Upload { submitter: user("alice"), sha256: sha256(b"abc") };
    assert_eq!(bench.read(&upload, "", 0).await.unwrap(), "abc");
    for damaged in ["abd", "ab"] {
        fs::write(&bench.blobs()[0], damaged).unwrap();
        assert!(matches!(bench.read(&upload, "", 0).await, Err(DepotError::Damaged(_))));
    }
    assert!(!bench.has_upload("alice", b"abc").await);
}

#[tokio::test]
async fn the_reserve_is_never_taken() {
    let bench = Bench::new(|settings, _| settings.reserve = Some(Bytes(1 << 60)));
    assert!(matches!(bench.upload(b"abc").await, Err(DepotError::Reserve(_))));
    assert!(matches!(bench.log(1, 0, "abc").await, Err(DepotError::Reserve(_))));
    assert!(bench.blobs().is_empty());
}

#[tokio::test]
async fn what_is_still_arriving_counts_and_is_not_swept() {
    let bench = Bench::new(|_, _| {});
    let (written, is_written) = tokio::sync::oneshot::channel();
    let (finish, finished) = tokio::sync::oneshot::channel::<()>();
    let slow = stream::iter([Ok(vec![1; 3 * BLOCK])]).chain(stream::once(async {
        written.send(()).unwrap();
        finished.await.map(|()| Vec::new()).map_err(|error| error.to_string())
    }));
    let (put, ()) = tokio::join!(
        bench.depot.put(Label::results(user("alice"), Thing::Results(container(1))), slow),
        async {
            is_written.await.unwrap();
            assert!(matches!(bench.results("alice", 2, 2).await, Err(DepotError::Quota { .. })));
            bench.depot.sweep().await.unwrap();
            finish.send(()).unwrap();
        }
    );
    put.unwrap();
    assert_eq!((bench.with_results(), bench.blobs().len()), (vec![1], 1));
}

#[tokio::test]
async fn all_but_what_is_in_use_expires() {
    let bench = Bench::new(|settings, _| settings.logs.keep = heddle_proto::Span::days(30));
    bench.live.store(2, SeqCst);
    bench.results("alice", 1, 1).await.unwrap();
    bench.results("bob", 2, 1).await.unwrap();
    bench.log(1, 0, "abc").await.unwrap();
    for (days, results, blobs) in [(6, vec![1, 2], 3), (8, vec![2], 2), (31, vec![2], 1)] {
        bench.depot.expire(Timestamp::now() + days * DAY).await.unwrap();
        assert_eq!((bench.with_results(), bench.blobs().len()), (results, blobs), "day {days}");
    }
}

#[tokio::test]
async fn a_log_is_read_across_parts_and_places_and_a_crashs_leftovers_go() {
    let mut bench = Bench::new(|_, _| {});
    let shared = bench.home.path().join("shared");
    bench.log(1, 0, "one ").await.unwrap();
    bench.config.depot.shared_dir = Some(shared.clone());
    bench.restart();
    for (offset, text) in [(4, "too "), (8, "many"), (4, "two "), (8, "three")] {
        bench.log(1, offset, text).await.unwrap();
    }
    let folder = files_in(&shared).remove(0);
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    for dir in [&folder, &bench.home.path().join("depot")] {
        fs::write(dir.join("1-1"), "half").unwrap();
    }
    bench.restart();
    bench.depot.sweep().await.unwrap();
    assert_eq!((bench.blobs().len(), files_in(&folder).len()), (1, 2));
    assert_eq!(bench.read_log(1, 0).await, "one two three");
    assert_eq!(bench.read_log(1, 5).await, "wo three");

    // A container's logs make room all together.
    bench.log(2, 0, "a").await.unwrap();
    bench.log(2, 1, "b").await.unwrap();
    assert_eq!((&*bench.read_log(1, 8).await, &*bench.read_log(2, 0).await), ("", "ab"));
    assert_eq!((bench.blobs().len(), files_in(&folder).len()), (0, 2));
}

#[tokio::test]
async fn under_failover_uploads_are_shared_and_no_sweep_takes_a_successors() {
    let mut bench = Bench::new(|settings, home| {
        (settings.shared_dir, settings.uploads.quota) = (Some(home.join("shared")), Bytes::gib(1));
    });
    bench.config.failover = Some(Default::default());
    bench.restart();
    let bytes: Vec<_> = (0..archive::WINDOW + 777).map(|n| (n % 251) as u8).collect();
    let label = Label::upload(user("alice"), sha256(&bytes), bytes.len() as u64);
    bench.depot.put(label, stream::iter([Ok(bytes.clone())])).await.unwrap();
    assert!(bench.blobs().is_empty() && bench.has_upload("alice", &bytes).await);
    let upload = Thing::Upload { submitter: user("alice"), sha256: sha256(&bytes) };
    for offset in [0, 5] {
        let mut reader = bench.depot.open(&upload, b"", offset).await.unwrap().unwrap();
        let mut read = Vec::new();
        while !reader.is_done() {
            let piece;
            (piece, reader) = reader.next().await.unwrap();
            read.extend(piece);
        }
        assert!(read == bytes[offset as usize..]);
    }

    let folder = files_in(&bench.home.path().join("shared")).remove(0);
    fs::write(files_in(&folder).remove(0), "cut short").unwrap();
    assert!(!bench.has_upload("alice", &bytes).await);
    let [own, later] = [0, 1].map(|by| folder.join(format!("{}-9", bench.depot.arrivals.run + by)));
    [&own, &later].into_iter().for_each(|file| fs::write(file, "").unwrap());
    bench.depot.sweep().await.unwrap();
    assert!(!own.exists() && later.exists());
}

#[tokio::test]
async fn a_log_that_its_archive_did_not_take_is_not_confirmed() {
    let bench = Bench::new(|settings, home| settings.shared_dir = Some(home.join("store")));
    assert!(matches!(bench.log(1, 0, "abc").await, Err(DepotError::Directory { .. })));
    assert!(bench.read_log(1, 0).await.is_empty() && bench.blobs().is_empty());
}

#[test]
fn s3_needs_its_keys_spelled_out_and_never_shows_them() {
    let problem = |key: &str, more: &str| {
        let s3 = "bucket = 'b', endpoint = 'http://127.0.0.1:1', secret_access_key = 'hush'";
        let text = format!("shared_s3 = {{ {s3}, access_key_id = '{key}' }}\n{more}");
        let settings: config::Depot = toml::from_str(&text).unwrap();
        assert!(!format!("{settings:?}").contains("hush"));
        Archive::new(&settings, 1).err().map(|error| error.to_string()).unwrap_or_default()
    };
    assert_eq!(problem("id", ""), "");
    assert!(problem("", "").contains("depot.shared_s3.access_key_id"));
    assert!(problem("id", "shared_dir = '/logs'").contains("not both"));
    assert!(toml::from_str::<config::Depot>("shared_s3 = { bucket = 'b' }").is_err());
}

/// What the depot should hold after a deposit of results: containers and blocks, oldest first.
/// An odd container is one user's, and an even one another's.
fn predict(held: &[(u32, usize)], new: (u32, usize), live: u32) -> Option<Vec<(u32, usize)>> {
    let mut after: Vec<_> = held.iter().copied().filter(|old| old.0 != new.0).collect();
    let is_peer = |old: &(u32, usize)| old.0 % 2 == new.0 % 2;
    while after.iter().filter(|old| is_peer(old)).map(|old| old.1).sum::<usize>() + new.1 > 4 {
        after.remove(after.iter().position(|old| is_peer(old) && old.0 != live)?);
    }
    after.push(new);
    Some(after)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn only_a_users_own_oldest_unused_make_room_and_a_refusal_removes_nothing(
        deposits in prop::collection::vec((1..10u32, 1..6usize, 1..10u32), 1..20),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let (bench, mut held) = (Bench::new(|_, _| {}), Vec::new());
        for (n, blocks, live) in deposits {
            bench.live.store(live, SeqCst);
            let outcome = runtime.block_on(bench.results(["alice", "bob"][n as usize % 2], n, blocks));
            let predicted = predict(&held, (n, blocks), live);
            prop_assert_eq!(outcome.is_ok(), predicted.is_some());
            held = predicted.unwrap_or(held);
            let containers: BTreeSet<_> = held.iter().map(|kept| kept.0).collect();
            prop_assert_eq!(bench.with_results(), Vec::from_iter(containers));
            prop_assert_eq!(bench.blobs().len(), held.len());
        }
    }
}
