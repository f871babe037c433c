//! Lines for a terminal. All text is escaped here, so a tenant's can never start a line.

use std::{fmt, time::Duration};

use heddle_proto::{Timestamp, text};

#[derive(Default)]
pub struct Page {
    text: String,
    fields: Vec<(String, Vec<String>)>,
}

impl Page {
    pub fn line(&mut self, line: impl fmt::Display) {
        self.text += text::line(&line.to_string()).trim_end();
        self.text.push('\n');
    }

    pub fn gap(&mut self) {
        self.text.push('\n');
    }

    /// `lines` in a column, with `label` beside the first. With no lines, nothing is shown.
    pub fn field(&mut self, mut label: &str, lines: impl IntoIterator<Item = String>) {
        let lines: Vec<_> = lines.into_iter().map(|line| text::line(&line)).collect();
        self.fields.extend((!lines.is_empty()).then(|| (label.into(), lines.clone())));
        for line in lines {
            self.line(format_args!("  {:11}{line}", std::mem::take(&mut label)));
        }
    }

    /// Each label with its lines, for those who lay them out in their own way.
    pub fn fields(&self) -> &[(String, Vec<String>)] {
        &self.fields
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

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
