//! Names, numbers and times, as a sentence has them.

use std::time::Duration;

use heddle_proto::{Timestamp, text};

/// Somebody else's words inside a sentence of ours, in quotes that they cannot close.
pub fn quoted(words: &str) -> String {
    format!("\"{}\"", text::shorten(words, 120).replace('\\', r"\\").replace('"', "\\\""))
}

pub fn command(words: &[String]) -> String {
    const END: usize = 32;
    let whole: Vec<char> = words.join(" ").chars().collect();
    // What tells two long commands apart is as often at the end as at the start.
    let (start, end) = whole.split_at(whole.len().saturating_sub(END));
    text::shorten(&String::from_iter(start), 72 - END) + &String::from_iter(end)
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// A duration, rounded for reading.
pub fn elapsed(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{:.1}ms", duration.as_secs_f64() * 1000.0),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// `2026-03-01 09:30:00`, in UTC.
pub fn clock(time: Timestamp) -> String {
    time.to_string().replace('T', " ").chars().take_while(|&c| c != '.').collect()
}

/// `running` from `NODE_STATE_RUNNING`.
pub fn lower_case(state: &str) -> String {
    state.rsplit('_').next().unwrap_or(state).to_ascii_lowercase()
}

pub fn named_task(index: u64, item: Option<&str>) -> String {
    format!("task {index}{}", item.map(|item| format!(" ({})", quoted(item))).unwrap_or_default())
}
