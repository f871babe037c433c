//! A record's evidence as lines. What does not matter yields none.

use std::{cmp::Reverse, time::Duration};

use heddle_proto::{
    Bytes,
    audit::{Evidence, ExitedProcess, PeakSource, Process, Record},
    text,
};

use crate::{
    sentence::ending,
    timeline::sparkline,
    words::{command, count, elapsed},
};

const STDERR_LINES: usize = 8;
const SHORT_LIVED: usize = 4;

/// From the command's start until the container was empty.
pub fn lifetime(record: &Record) -> Option<Duration> {
    Some(record.timeline.empty.unwrap_or(record.ended).since(record.timeline.started?))
}

pub fn cpu_time(record: &Record) -> Option<Duration> {
    let cpu = record.evidence.cpu?;
    Some(Duration::from_micros(cpu.user_micros.saturating_add(cpu.system_micros)))
}

/// `micros`, if that is a tenth of its life and long enough for a person to feel.
fn significant(record: &Record, micros: u64) -> Option<Duration> {
    let threshold = (lifetime(record)? / 10).max(Duration::from_millis(100));
    Some(Duration::from_micros(micros)).filter(|&lost| lost >= threshold)
}

pub fn throttled(record: &Record) -> Option<Duration> {
    significant(record, record.evidence.cpu?.throttled_micros?)
}

/// Peak memory, CPU and time in one line.
pub fn usage(record: &Record) -> Option<String> {
    let cpu = cpu_time(record).map_or("not measured".into(), elapsed);
    Some(format!("peak memory {}, CPU {cpu}, time {}", peak(record), elapsed(lifetime(record)?)))
}

fn peak(record: &Record) -> String {
    let limit = record.memory.limit_bytes;
    match record.memory.peak_source {
        PeakSource::None => format!("too brief to measure, of {limit}"),
        _ => format!("{} of {limit}", record.memory.peak_bytes),
    }
}

pub fn memory(record: &Record) -> Vec<String> {
    let default = if record.memory.limit_is_default { ", the default limit" } else { "" };
    let mut lines = vec![format!("peak {}{default}", peak(record))];
    let history = sparkline(&record.evidence.history, record.memory.peak_bytes);
    lines.extend(history.map(|(bars, span)| format!("{bars}  over {}", elapsed(span))));
    lines.extend(memory_kinds(record));
    lines
}

pub fn memory_kinds(record: &Record) -> Option<String> {
    let used = record.evidence.memory.filter(|used| used.usage_bytes > Bytes(0))?;
    let kernel = used.kernel_bytes.map(|bytes| format!(", {bytes} kernel")).unwrap_or_default();
    Some(format!(
        "{} anonymous, {} shared{kernel}; {} of page cache did not count",
        used.anonymous_bytes, used.shared_bytes, used.file_bytes
    ))
}

/// The `most` largest processes, each after its parent and with its depth.
pub fn lineage(evidence: &Evidence, most: usize) -> Vec<(usize, &Process)> {
    let mut rest: Vec<_> = evidence.processes.iter().take(most).collect();
    let mut placed = Vec::new();
    while !rest.is_empty() {
        let is_root =
            |process: &&Process| rest.iter().all(|other| Some(other.pid) != process.parent);
        let root = rest.remove(rest.iter().position(is_root).unwrap_or(0));
        branch((0, root), &mut rest, &mut placed);
    }
    placed
}

fn branch<'a>(
    (depth, process): (usize, &'a Process),
    rest: &mut Vec<&'a Process>,
    placed: &mut Vec<(usize, &'a Process)>,
) {
    placed.push((depth, process));
    while let Some(child) = rest.iter().position(|child| child.parent == Some(process.pid)) {
        branch((depth + 1, rest.remove(child)), rest, placed);
    }
}

pub fn tree(evidence: &Evidence, most: usize) -> Vec<String> {
    let show = |(depth, process): (usize, &Process)| {
        let stem =
            if depth == 0 { String::new() } else { format!("{}└ ", "  ".repeat(depth - 1)) };
        let Process { memory_bytes, pid, .. } = process;
        format!("{memory_bytes:>10}  pid {pid:<7}  {stem}{}", command(&process.command))
    };
    let mut lines: Vec<_> = lineage(evidence, most).into_iter().map(show).collect();
    let unlisted = u64::from(evidence.process_count).saturating_sub(lines.len() as u64);
    lines.extend((unlisted > 0 && !lines.is_empty()).then(|| format!("and {unlisted} more")));
    lines
}

pub fn outlasted(evidence: &Evidence) -> impl Iterator<Item = String> {
    evidence.outlasted_sigkill.iter().map(|process| {
        let Process { pid, state, .. } = process;
        format!("pid {pid} outlasted SIGKILL in state {state}: {}", command(&process.command))
    })
}

/// The largest processes that had come and gone, which sampling would have missed.
pub fn short_lived(record: &Record) -> Vec<String> {
    let evidence = &record.evidence;
    let shown_elsewhere = |pid| {
        record.process.is_some_and(|first| first.pid == pid)
            || evidence.processes.iter().any(|process| process.pid == pid)
    };
    let mut gone: Vec<_> =
        evidence.exited.iter().filter(|it| !shown_elsewhere(it.end.pid)).collect();
    gone.sort_by_key(|process| Reverse(process.max_resident_bytes));
    let show = |process: &&ExitedProcess| {
        let ExitedProcess { end, max_resident_bytes, started, ended, command } = process;
        let (pid, life, how) = (end.pid, elapsed(ended.since(*started)), ending(*end));
        format!("{max_resident_bytes:>10}  pid {pid:<7}  lived {life}, {how}: {command}")
    };
    let mut lines: Vec<_> = gone.iter().take(SHORT_LIVED).map(show).collect();
    let ever = evidence.processes_started.filter(|_| gone.len() > SHORT_LIVED);
    lines.extend(ever.map(|ever| format!("of {} in all", count(ever, "process", "processes"))));
    if gone.first().is_some_and(|it| it.max_resident_bytes > record.peak()) {
        lines.push("these sizes include mapped files, which do not count".into());
    }
    lines
}

pub fn cpu(record: &Record) -> Option<String> {
    let (used, life) = (elapsed(cpu_time(record)?), elapsed(lifetime(record)?));
    let granted =
        record.settings.as_ref().map(|settings| format!(", with --cpus {}", settings.cpus));
    let held = throttled(record).map(|time| format!("; throttled for {}", elapsed(time)));
    Some(format!("{used} in {life}{}{}", granted.unwrap_or_default(), held.unwrap_or_default()))
}

pub fn pressure(record: &Record) -> Option<String> {
    let stalls = record.evidence.pressure?;
    let kinds =
        [(stalls.cpu_micros, "a CPU"), (stalls.memory_micros, "memory"), (stalls.io_micros, "I/O")];
    let show = |(micros, kind)| {
        Some(format!("{} waiting for {kind}", elapsed(significant(record, micros)?)))
    };
    let felt: Vec<_> = kinds.into_iter().filter_map(show).collect();
    (!felt.is_empty()).then(|| felt.join(", "))
}

pub fn stderr(evidence: &Evidence) -> impl Iterator<Item = String> {
    last_lines(&evidence.stderr_tail, STDERR_LINES)
}

/// The end of a tenant's output, set off by a rule.
pub fn last_lines(output: &str, most: usize) -> impl Iterator<Item = String> {
    let tail = output.trim_end();
    let lines = tail.lines().skip(tail.lines().count().saturating_sub(most));
    lines.map(|line| format!("│ {}", text::shorten(&line.replace('\t', "    "), 200)))
}

pub fn lost_output(record: &Record) -> Option<String> {
    let lost = record.output.lost_bytes;
    (lost > Bytes(0)).then(|| format!("{lost} of output could not be stored on the node"))
}

pub fn gaps(record: &Record) -> impl Iterator<Item = String> {
    record.gaps.iter().map(ToString::to_string).chain(lost_output(record))
}
