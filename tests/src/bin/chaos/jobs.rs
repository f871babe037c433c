//! The kinds of job in the load: what each runs, and what must come of it.
//!
//! Every task begins by appending a mark to its job's file `marks`.

use fastrand::Rng;
use heddle_tests::noise;
use sha2::{Digest, Sha256};

use crate::rig::USERS;

/// The size of the cached file.
pub const DATA: usize = 200_000;
/// What a job exits with if that file, or the one in the cached archive, is not as it should be.
pub const BAD_FILE: i32 = 3;
pub const BAD_ARCHIVE: i32 = 4;
const PRODUCERS: u64 = 4;
const CONSUMERS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// Exits with this code.
    Exit(i32),
    /// Prints so many bytes to a client that stays attached.
    Attached(usize),
    /// Takes seven eighths of its limit, and shares that with children.
    Near,
    Runaway,
    /// Runs until its user kills it.
    Killed,
    /// Checks a cached file and archive, and leaves an output.
    Files,
    /// Tasks that each take three quarters of the limit.
    Warm,
    Fresh,
    NeverRerun,
    /// So many tasks for a worker, which only marks them.
    Workers(u64),
    /// A shuffle of partitions of this size.
    Graph(usize),
}

#[derive(Clone, Debug)]
pub struct Job {
    /// No two have the same.
    pub name: String,
    pub work: Work,
    pub user: &'static str,
    /// Chooses how long it sleeps, and who shares its files.
    pub dice: usize,
    /// Whether faults may have touched it.
    pub is_exposed: bool,
}

impl Work {
    /// The turns go through every kind, and the seed chooses the rest.
    pub fn draw(turn: usize, rng: &mut Rng) -> Self {
        let kinds = [
            Self::Files,
            Self::Graph([100, 400_000][rng.usize(..2)]),
            Self::Near,
            Self::Warm,
            Self::Runaway,
            Self::Attached(rng.usize(1..300_000)),
            Self::Fresh,
            Self::Exit(rng.i32(0..3)),
            Self::Killed,
            Self::Files,
            Self::NeverRerun,
        ];
        kinds[turn % kinds.len()]
    }

    /// Each vertex and its number of tasks. A run has none, and a map's has no name.
    pub fn vertices(self) -> Vec<(&'static str, u64)> {
        match self {
            Self::Warm => vec![("", 30)],
            Self::Fresh => vec![("", 6)],
            Self::NeverRerun => vec![("", 20)],
            Self::Workers(tasks) => vec![("", tasks)],
            Self::Graph(_) => vec![("make", PRODUCERS), ("sum", CONSUMERS)],
            _ => Vec::new(),
        }
    }

    pub fn tasks(self) -> u64 {
        self.vertices().iter().map(|(_, tasks)| tasks).sum()
    }

    /// The files that it brings back, in the order of their names.
    pub fn files(self) -> Vec<Vec<u8>> {
        let sum = |size, consumer| {
            let partition = |producer| [format!("{producer} {consumer}\n").into(), noise(size)];
            let inputs = (0..PRODUCERS).flat_map(partition).collect::<Vec<_>>().concat();
            format!("{:x}  -\n", Sha256::digest(inputs)).into_bytes()
        };
        match self {
            Self::Files => vec![noise(DATA)],
            Self::Graph(size) => (0..CONSUMERS).map(|consumer| sum(size, consumer)).collect(),
            _ => Vec::new(),
        }
    }
}

impl Job {
    pub fn new(name: String, work: Work, is_exposed: bool, rng: &mut Rng) -> Self {
        let (user, dice) = (USERS[rng.usize(..USERS.len())], rng.usize(..1 << 30));
        Self { name, work, user, dice, is_exposed }
    }

    /// The arguments that submit it from its folder `dir`, and the text of the file `job` there.
    pub fn describe(&self, dir: &str) -> (String, String) {
        let (name, tasks) = (&self.name, self.work.tasks());
        let mark = format!("workload mark={dir}/marks");
        // Time for a fault to find it.
        let nap = if self.is_exposed { self.dice % 700 } else { 0 };
        let run = |rest: String| format!("run --detach --name {name} --mem 64M {rest}");
        let map = format!("map --detach --name {name} --mem 32M --slots 3");
        let retries = if self.work == Work::NeverRerun { "--never-rerun" } else { "--retries 100" };
        let array = format!("{map} {retries} --array 1-{tasks}");
        let line = match self.work {
            Work::Exit(code) => run(format!("-- {mark} sleep={nap} exit={code}")),
            Work::Attached(bytes) => {
                format!("run --name {name} --mem 64M -- {mark} emit={bytes} sleep={nap}")
            }
            Work::Near => run(format!("-- {mark} anon=56 fork=3 read sleep={nap}")),
            Work::Runaway => {
                let growth = ["anon", "creep", "shared"][self.dice % 3];
                run(format!("-- {mark} {growth}=200 hold"))
            }
            Work::Killed => run(format!("-- {mark} hold")),
            Work::Files => {
                let visibility = ["public", "private", "application"][self.dice % 3];
                let files = "--file $SHARED/data --archive $SHARED/tree.tar#tree --output out";
                run(format!(
                    "{files} --visibility {visibility} -- sh -ec '{mark} sleep={nap}
                    cp -L data out && cmp out $SHARED/data || exit {BAD_FILE}
                    cmp tree/data $SHARED/data || exit {BAD_ARCHIVE}'"
                ))
            }
            Work::Warm => format!("{array} -- {mark} anon=24 sleep={}", nap / 20),
            Work::Fresh => format!("{array} --no-reuse -- {mark} sleep={}", nap / 4),
            Work::NeverRerun => format!("{array} -- {mark} sleep={}", nap / 10),
            Work::Workers(_) => {
                let worker = format!("--worker --each-line job -- workload worker={dir}/marks");
                return (format!("{map} {retries} {worker}"), "mark\n".repeat(tasks as usize));
            }
            Work::Graph(size) => return ("submit job".into(), graph(name, &mark, size, nap / 2)),
        };
        (line, String::new())
    }
}

fn graph(name: &str, mark: &str, size: usize, nap: usize) -> String {
    format!(
        r#"name = "{name}"
        mem = "32M"
        retries = 99
        edge = [{{ from = "make", to = "sum", kind = "scatter-gather" }}]
        [[vertex]]
        name = "make"
        tasks = {PRODUCERS}
        command = ["sh", "-ec", """{mark} sleep={nap}
            for to in $(seq 0 $(({CONSUMERS} - 1))); do
                (echo $HEDDLE_TASK_INDEX $to; workload emit={size}) >$HEDDLE_OUTPUTS/sum/$to
            done"""]
        [[vertex]]
        name = "sum"
        tasks = {CONSUMERS}
        output = ["sum-*"]
        command = ["sh", "-ec", """{mark} sleep={nap}
            cat $HEDDLE_INPUTS/make/* | sha256sum >sum-$HEDDLE_TASK_INDEX"""]
        "#
    )
}
