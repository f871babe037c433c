//! `heddle why` among a million records, against the same among a thousand.
//!
//! The records are copies of real ones. They are written as a node's audit files, and the agent
//! hands them to the scheduler as it would after an outage.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use heddle_proto::audit::{Chain, Head, Record, Sealed};
use heddle_proto::daemon::AGENT_UID;
use heddle_proto::{ApplicationId, ContainerId};
use heddle_tests::{Cluster, MIB, Mode, Setup};

use crate::report::Report;
use crate::rounds::{Effort, interleave, time};
use crate::stats::Estimate;

const FEW: u32 = 1000;
/// The size at which the agent closes a file.
const SEGMENT_BYTES: usize = 2 * MIB as usize;
const RETENTION: &str = "[audit]\nmax_successes_size = \"8G\"";
const HANDOVER_DEADLINE: Duration = Duration::from_secs(600);

pub fn run(effort: Effort, report: &mut Report) {
    let (many, rounds) = effort.pick((1_000_000, 200), (10_000, 10));
    let models = Models::take();
    let [large, small] = [many, FEW].map(|count| Stocked::new(&models, count));
    let mut random = fastrand::Rng::with_seed(0);

    for (source, from_files) in [("the scheduler", false), ("a node's files", true)] {
        let [ours, theirs] = interleave(rounds, [&large, &small], |Stocked { cluster, count }| {
            let id = models.container(random.u32(1..=*count));
            let mut command = cluster.command(&format!("heddle why {id}"));
            if from_files {
                command.arg("--state-dir").arg(cluster.node_dir());
            }
            time(command)
        });
        let ratio = Estimate::of_ratio(&ours, &theirs);
        report
            .row(
                format!("`heddle why` from {source}, {many} records, {rounds} rounds"),
                format!("{:.2} ms: {ratio} times", Estimate::of(&ours).median),
            )
            .peer(format!("{FEW} records: {:.2} ms", Estimate::of(&theirs).median))
            .target("at most 2 times", ratio.median <= 2.0);
    }
    report.note(
        "`why` asks for random containers, of which one in ten failed. Caches are warm.".into(),
    );
}

/// A real record for each chain.
struct Models {
    success: Record,
    failure: Record,
}

impl Models {
    fn take() -> Self {
        let cluster = Cluster::start(Mode::Root);
        let [success, failure] = ["true", "false"].map(|program| {
            cluster.heddle(&format!("run -- {program}"));
            Sealed::open(&cluster.heddle("why last --json").exits(0).out()).unwrap().record
        });
        Self { success, failure }
    }

    fn container(&self, sequence: u32) -> ContainerId {
        let application = ApplicationId { sequence, ..self.success.application };
        ContainerId { application, ..self.success.container }
    }

    /// The share of `count` records that belongs in `chain`.
    fn records(&self, chain: Chain, count: u32) -> impl DoubleEndedIterator<Item = Record> {
        let model = |n: u32| if n.is_multiple_of(10) { &self.failure } else { &self.success };
        (1..=count).filter(move |&n| Chain::of(model(n)) == chain).map(move |n| {
            let container = self.container(n);
            let ended = self.success.ended - Duration::from_millis((count - n).into());
            Record { container, application: container.application, ended, ..model(n).clone() }
        })
    }
}

/// A cluster whose node and scheduler both hold `count` records.
struct Stocked {
    cluster: Cluster,
    count: u32,
}

impl Stocked {
    fn new(models: &Models, count: u32) -> Self {
        let cluster = Cluster::unstarted(Setup {
            scheduler: RETENTION.into(),
            ..Setup::with_node(RETENTION)
        });
        for chain in Chain::BOTH {
            write_chain(&cluster.node_dir().join("audit"), chain, models.records(chain, count));
        }
        cluster.start_daemons();
        let started = Instant::now();
        for chain in Chain::BOTH {
            let newest = models.records(chain, count).next_back().unwrap().container;
            while cluster.heddle(&format!("why {newest}")).code != Some(0) {
                assert!(started.elapsed() < HANDOVER_DEADLINE, "the scheduler lacks {newest}");
                sleep(Duration::from_millis(250));
            }
        }
        Self { cluster, count }
    }
}

/// Writes segments, and an index of all but the last, as the agent does.
fn write_chain(dir: &Path, chain: Chain, records: impl Iterator<Item = Record>) {
    fs::create_dir_all(dir).unwrap();
    let save = |name: String, text: &str| {
        fs::write(dir.join(&name), text).unwrap();
        chown(dir.join(name), Some(AGENT_UID), Some(AGENT_UID)).unwrap();
    };
    let (mut records, mut head, mut index) = (records.peekable(), Head::default(), BTreeMap::new());
    while let Some(lowest) = records.peek().map(|record| record.application) {
        let (first, mut highest, mut text) = (head.sequence + 1, lowest, String::new());
        while let Some(record) = records.next_if(|_| text.len() < SEGMENT_BYTES) {
            let sealed = Sealed::new(record, &head, 1);
            (head, highest) = (sealed.head(), sealed.record.application);
            text.extend([&sealed.line, "\n"]);
        }
        save(format!("{chain}-{first:012}.jsonl"), &text);
        index.insert(first, (lowest, highest));
    }
    index.pop_last();
    save(format!("{chain}.index"), &serde_json::to_string(&index).unwrap());
}
