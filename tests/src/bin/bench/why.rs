//! `heddle why` among many records, against the same among fewer.
//!
//! The records are copies of real ones. They are written as a node's audit files, and the agent
//! hands them to the scheduler as it would after an outage.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::time::Duration;

use heddle_proto::audit::{Chain, Head, Record, Sealed};
use heddle_proto::daemon::AGENT_UID;
use heddle_proto::{ApplicationId, ContainerId};
use heddle_tests::{Cluster, MIB, Mode, Setup, wait};

use crate::report::{self, Report, TENFOLD};
use crate::rounds::{Effort, interleave, time};

/// The size at which the agent closes a file.
const SEGMENT_BYTES: usize = 2 * MIB as usize;
const RETENTION: &str = "[audit]\nmax_successes_size = \"8G\"";
/// A cluster has started only once its node has caught up, and a start has a deadline.
const INSTALMENT: u32 = 50_000;

pub fn run(effort: Effort, report: &mut Report) {
    let (many, rounds) = effort.pick((300_000, 100), (4000, 10));
    let models = Models::take();
    let stocks = [many, many / 10].map(|count| Stocked::new(&models, count));
    let mut random = fastrand::Rng::with_seed(0);

    for (source, from_files) in [("`why`", false), ("`why` from files", true)] {
        let [ours, tenth] = interleave(rounds, stocks.each_ref(), |Stocked { cluster, count }| {
            let id = models.container(random.u32(1..=*count));
            let mut command = cluster.command(&format!("heddle why {id}"));
            if from_files {
                command.arg("--state-dir").arg(cluster.node_dir());
            }
            time(command)
        });
        let title = format!("Ten times the records: {source}");
        report
            .compare(title, (&ours, "ms"), (&tenth, "a tenth"), TENFOLD)
            .given(format!("{} records", report::count(many)));
    }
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

    fn record(&self, sequence: u32) -> Record {
        let model = if sequence.is_multiple_of(10) { &self.failure } else { &self.success };
        let container = self.container(sequence);
        let ended = self.success.ended + Duration::from_micros(sequence.into());
        Record { container, application: container.application, ended, ..model.clone() }
    }
}

/// A cluster whose node and scheduler both hold `count` records.
struct Stocked {
    cluster: Cluster,
    count: u32,
}

impl Stocked {
    fn new(models: &Models, count: u32) -> Self {
        let setup = Setup { scheduler: RETENTION.into(), ..Setup::with_node(RETENTION) };
        let cluster = Cluster::unstarted(setup);
        let mut chains = Chain::BOTH.map(|chain| ChainFiles::new(&cluster, chain));
        for first in (1..=count).step_by(INSTALMENT as usize) {
            if first > 1 {
                cluster.heddle("local stop").exits(0);
            }
            let last = count.min(first + INSTALMENT - 1);
            for files in &mut chains {
                files.append((first..=last).map(|sequence| models.record(sequence)));
            }
            cluster.start_daemons();
            let newest = format!("why {}", models.container(last));
            wait::until("the handover", || cluster.heddle(&newest).code == Some(0));
        }
        Self { cluster, count }
    }
}

/// Writes a chain's segments, and an index of all but the last, as the agent does.
struct ChainFiles {
    dir: PathBuf,
    chain: Chain,
    head: Head,
    index: BTreeMap<u64, (ApplicationId, ApplicationId)>,
}

impl ChainFiles {
    fn new(cluster: &Cluster, chain: Chain) -> Self {
        let dir = cluster.node_dir().join("audit");
        fs::create_dir_all(&dir).unwrap();
        Self { dir, chain, head: Head::default(), index: BTreeMap::new() }
    }

    /// Takes those of the records that belong in this chain.
    fn append(&mut self, records: impl Iterator<Item = Record>) {
        let chain = self.chain;
        let mut records = records.filter(|record| Chain::of(record) == chain).peekable();
        while let Some(lowest) = records.peek().map(|record| record.application) {
            let (first, mut highest, mut text) = (self.head.sequence + 1, lowest, String::new());
            while let Some(record) = records.next_if(|_| text.len() < SEGMENT_BYTES) {
                let sealed = Sealed::new(record, &self.head, 1);
                (self.head, highest) = (sealed.head(), sealed.record.application);
                text.extend([&sealed.line, "\n"]);
            }
            self.save(&format!("{chain}-{first:012}.jsonl"), &text);
            self.index.insert(first, (lowest, highest));
        }
        let closed: BTreeMap<_, _> = self.index.iter().rev().skip(1).collect();
        self.save(&format!("{chain}.index"), &serde_json::to_string(&closed).unwrap());
    }

    fn save(&self, name: &str, text: &str) {
        let path = self.dir.join(name);
        fs::write(&path, text).unwrap();
        chown(path, Some(AGENT_UID), Some(AGENT_UID)).unwrap();
    }
}
