//! What a record says of a container's memory over time: the samples, and the moments to mark.

use heddle_proto::{
    Bytes, Timestamp,
    audit::{Record, Sample},
};

/// The most that a record keeps. With that many, earlier ones may be missing.
const FULL_HISTORY: usize = 64;

pub struct Mark {
    pub at: Timestamp,
    pub label: String,
    pub tone: &'static str,
}

/// From nothing, where the history is whole, and back to nothing.
pub fn samples(record: &Record) -> Vec<Sample> {
    let (line, history) = (record.timeline, &record.evidence.history);
    let mut samples = history.clone();
    if let Some(at) = line.threshold_crossed.filter(|_| !history.is_empty()) {
        let held = history.iter().rfind(|it| it.at <= at).map_or(Bytes(0), |it| it.bytes);
        samples.push(Sample { at, bytes: held.max(record.memory.limit_bytes) });
    }
    if !samples.is_empty() {
        let start = line.started.filter(|_| history.len() < FULL_HISTORY && record.tasks.is_none());
        samples.extend(
            [start, line.empty].into_iter().flatten().map(|at| Sample { at, bytes: Bytes(0) }),
        );
    }
    samples.sort_by_key(|sample| sample.at);
    samples
}

pub fn marks(record: &Record) -> Vec<Mark> {
    let (line, outside) = (record.timeline, record.evidence.last_outside_signal.as_ref());
    let warning = record.settings.as_ref().and_then(|settings| settings.warning);
    let all = [
        (
            line.warned,
            warning.map_or("warned".into(), |it| format!("{} as a warning", it.signal)),
            "busy",
        ),
        (line.threshold_crossed, "passed its limit".into(), "warn"),
        (record.would_have_killed.map(|spared| spared.at), "would have been killed".into(), "bad"),
        (
            outside.map(|it| it.at),
            outside.map(|it| format!("{} from outside", it.signal)).unwrap_or_default(),
            "bad",
        ),
        (line.sigterm, "SIGTERM".into(), "taken"),
        (line.sigkill, "SIGKILL".into(), "bad"),
        (line.empty, "empty".into(), "quiet"),
    ];
    let mut marks: Vec<_> = all
        .into_iter()
        .filter_map(|(at, label, tone)| Some(Mark { at: at?, label, tone }))
        .collect();
    marks.sort_by_key(|mark| mark.at);
    marks
}
