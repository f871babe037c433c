//! What happened when.

use std::time::Duration;

use heddle_proto::{
    Bytes, Timestamp,
    audit::{Record, Sample},
};

use crate::{
    sentence::{ending, sender},
    words::clock,
};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const COLUMNS: u128 = 40;

/// Each step that happened, in order.
pub fn moments(record: &Record) -> Vec<(Timestamp, String)> {
    let line = record.timeline;
    let how = record.process.map(|end| format!(" with {}", ending(end))).unwrap_or_default();
    let exited = format!("first process ended{how}");
    let outside = record.evidence.last_outside_signal.as_ref();
    let signalled =
        outside.map(|it| format!("{} from {}", it.signal, sender(&it.sender))).unwrap_or_default();
    let steps = [
        (line.allocated, "allocated"),
        (line.localized, "directories ready"),
        (line.started, "started"),
        (line.warned, "warning signal sent"),
        (line.threshold_crossed, "passed its limit"),
        (record.would_have_killed.map(|spared| spared.at), "would have been killed"),
        (line.confirmed, "end decided"),
        (outside.map(|it| it.at), &signalled),
        (line.sigterm, "SIGTERM sent"),
        (line.sigkill, "SIGKILL sent"),
        (line.exited, &exited),
        line.empty.map_or((Some(record.ended), "ended"), |empty| (Some(empty), "empty")),
    ];
    let mut steps: Vec<_> =
        steps.into_iter().filter_map(|(at, what)| Some((at?, what.into()))).collect();
    steps.sort_by_key(|(at, _)| *at);
    steps
}

/// The first step with its time, and the others with their offsets from it.
pub fn steps(record: &Record) -> Vec<String> {
    let steps = moments(record);
    let first = steps.first().map_or(record.ended, |(at, _)| *at);
    let offset = |at: Timestamp| format!("+{:.6}s", at.since(first).as_secs_f64());
    let width = steps.last().map_or(0, |(at, _)| offset(*at).len());
    let show = |(index, (at, what))| {
        let date = if index == 0 { format!(" at {} UTC", clock(at)) } else { String::new() };
        format!("{:>width$}  {what}{date}", offset(at))
    };
    steps.into_iter().enumerate().map(show).collect()
}

/// Usage against time, from nothing up to `full` or the highest sample, and the time it covers.
pub fn sparkline(history: &[Sample], full: Bytes) -> Option<(String, Duration)> {
    let [first, .., last] = history else { return None };
    let span = last.at.since(first.at);
    let column_of = |sample: &Sample| {
        sample.at.since(first.at).as_micros() * (COLUMNS - 1) / span.as_micros().max(1)
    };
    let top = history.iter().map(|sample| sample.bytes).fold(full, Bytes::max).0.max(1);
    let bar = |column| {
        // A sample is taken when usage moves, so between samples it stays where it was.
        let held = history.iter().rfind(|sample| column_of(sample) < column);
        let within = history.iter().filter(|sample| column_of(sample) == column);
        let level = within.map(|sample| sample.bytes).max().or(held.map(|sample| sample.bytes));
        BARS[(u128::from(level.unwrap_or_default().0) * 7 / u128::from(top)) as usize]
    };
    Some(((0..COLUMNS).map(bar).collect(), span))
}
