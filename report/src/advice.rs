//! What to change before the next run.

use std::path::Path;

use heddle_proto::{
    Bytes, Cause, Span,
    audit::{LaunchFailure, PeakSource, Record, round_up},
    v1,
};

use crate::{evidence, words::count};

/// The share of a limit that a JVM's heap can take, leaving room for stacks, code and buffers.
const HEAP_SHARE: f64 = 0.75;

pub fn all(record: &Record) -> Vec<String> {
    let pids = Some(record.evidence.pids_refused).filter(|&refused| refused > 0).map(|refused| {
        let refused = count(refused, "fork or thread was", "forks or threads were");
        format!("{refused} refused: start fewer, or raise --max-pids or the node's max_pids.")
    });
    let cpu = evidence::throttled(record).map(|_| "Its CPU cap slowed it: raise --cpus.".into());
    let mut lines = jvm(record).unwrap_or_else(|| memory(record).into_iter().collect());
    lines.extend([for_cause(record), pids, cpu].into_iter().flatten());
    lines
}

/// What was asked for and the node could not or would not give.
pub fn unmet(asked: &v1::ContainerSpec, record: &Record) -> Vec<String> {
    let Some(given) = &record.settings else { return Vec::new() };
    let ignored = |flag| {
        format!("{flag} had no effect: the node lacks that cgroup controller (see `heddle doctor`)")
    };
    let capped = |flag, most: &dyn ToString| {
        format!("{flag} was cut to {}, the node's maximum", most.to_string())
    };
    let pids = asked.max_pids.and_then(|asked| match given.max_pids {
        None => Some(ignored("--max-pids")),
        Some(most) => (most < asked).then(|| capped("--max-pids", &most)),
    });
    let cpu = (asked.cpu_cap && !given.cpu_cap).then(|| ignored("--cpu-cap"));
    let grace = (asked.grace_micros > Some(given.grace.as_micros()))
        .then(|| capped("--grace", &given.grace));
    [pids, cpu, grace].into_iter().flatten().collect()
}

/// The limit to ask for next time, if the record shows enough to tell.
pub fn size(record: &Record) -> Option<Bytes> {
    let is_measured = record.succeeded() && record.memory.peak_source != PeakSource::None;
    let tells = record.cause == Cause::MemoryLimit || record.would_have_killed.is_some();
    (tells || is_measured).then(|| record.limit_for(record.peak()))
}

fn memory(record: &Record) -> Option<String> {
    let size = size(record)?;
    let flag = format!("--mem {}", size.exact());
    if record.passed_memory_limit() {
        return Some(format!("Try {flag}."));
    }
    // Sampling can miss a peak altogether.
    let is_sure = record.settings.as_ref().is_some_and(|settings| settings.probes);
    let wasteful = is_sure && size.times(2.0) <= record.memory.limit_bytes;
    wasteful.then(|| format!("{flag} would do, and would leave room for other work."))
}

/// `None` unless it is a JVM that ran short. Then the heap and the limit must change together.
fn jvm(record: &Record) -> Option<Vec<String>> {
    let mut commands = record
        .evidence
        .processes
        .iter()
        .map(|process| &process.command)
        .chain([&record.job.command]);
    let java =
        commands.find(|words| words.first().is_some_and(|it| Path::new(it).ends_with("java")))?;
    let (heap, limit) = (max_heap(java), record.memory.limit_bytes);
    let xmx = |heap: Bytes| format!("-Xmx{}", heap.exact().trim_end_matches('B'));
    let heap_for = |limit: Bytes| xmx(Bytes::mib((limit.times(HEAP_SHARE).0 >> 20).max(1)));
    let limit_for = |heap: Bytes| round_up(heap.times(1.0 / HEAP_SHARE)).exact();
    let finding =
        |heap: Bytes, verdict| format!("The JVM's heap of {heap} ({}) {verdict}.", xmx(heap));
    let heap_ran_out = record.evidence.stderr_tail.contains("OutOfMemoryError: Java heap space");
    let larger = size(record).unwrap_or(round_up(limit.times(2.0)));
    Some(match heap {
        Some(heap) if heap_ran_out && !record.passed_memory_limit() && !record.succeeded() => {
            let twice = heap.times(2.0);
            let limit_then = round_up(twice.times(1.0 / HEAP_SHARE)).max(limit).exact();
            vec![
                finding(heap, format!("ran out, under a limit of {limit}")),
                format!("Try {} with --mem {limit_then}.", xmx(twice)),
            ]
        }
        Some(heap) if heap > limit.times(HEAP_SHARE) => vec![
            finding(heap, format!("leaves too little room in a limit of {limit}")),
            format!(
                "Try {} with --mem {}, or {} with --mem {}.",
                xmx(heap),
                limit_for(heap),
                heap_for(limit),
                limit.exact()
            ),
        ],
        Some(heap) if record.passed_memory_limit() => vec![
            finding(heap, format!("fits in {limit}, so the excess lies outside the heap")),
            format!("Try {} with --mem {}.", xmx(heap), larger.exact()),
        ],
        None if record.passed_memory_limit() => vec![
            "With no -Xmx, a JVM may size its heap by the machine and not by the limit.".into(),
            format!(
                "Try {} with --mem {}, or {} with --mem {}.",
                heap_for(limit),
                limit.exact(),
                heap_for(larger),
                larger.exact()
            ),
        ],
        _ => return None,
    })
}

/// The last setting wins. What follows `-jar` belongs to the program.
fn max_heap(java: &[String]) -> Option<Bytes> {
    let options = java.iter().take_while(|word| *word != "-jar");
    let size = options
        .filter_map(|word| word.strip_prefix("-Xmx").or(word.strip_prefix("-XX:MaxHeapSize=")))
        .last()?;
    size.parse().map(Bytes).ok().or_else(|| size.parse().ok())
}

fn for_cause(record: &Record) -> Option<String> {
    Some(match record.cause {
        Cause::Timeout => {
            let twice = Span(record.settings.as_ref()?.timeout?.0.saturating_mul(2));
            format!(
                "If it was making progress, try --timeout {}.",
                twice.to_string().replace(' ', "")
            )
        }
        Cause::VirtualMemoryLimit => "Raise --mem, or the node's virtual_memory_ratio.".into(),
        Cause::NodeMemory => {
            "Run it again, and have the operator find what else fills the node.".into()
        }
        Cause::NodeLost => "Run it again. `heddle nodes` shows whether the node is back.".into(),
        Cause::ApplicationFinished if record.rule.as_ref()?.contains("renew the lease") => {
            "To let a job outlive its client, use --detach.".into()
        }
        Cause::LogLimit => {
            "Write less to stdout, stderr and $LOG_DIRS, or raise the node's log_limit.".into()
        }
        Cause::DiskLimit => {
            "Keep less in the work directory and /tmp, or raise the node's work_dir_limit.".into()
        }
        Cause::DisksFailed => "Run it again. `heddle nodes` shows what ails the node.".into(),
        Cause::LaunchFailed if record.launch_failure == Some(LaunchFailure::NotFound) => {
            let program = record.job.command.first().filter(|program| !program.starts_with('/'))?;
            if record.job.command.len() == 1 && program.contains(' ') {
                return Some("No shell splits it: drop the quotes, or add --shell.".into());
            }
            let search = if program.contains('/') {
                ""
            } else {
                "A bare name is sought only in the node's PATH: for a file, write ./ before it. "
            };
            format!(
                "{search}A job starts in a private, empty work directory, not in yours: \
                 send the program with --file and run it as ./NAME, give an absolute path, \
                 or choose the directory with --cwd (such as --cwd .)."
            )
        }
        _ => return None,
    })
}
