//! A progress bar for a transfer or a job that takes long enough for a watching person to wonder.

use std::{
    io::{self, Write},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use heddle_proto::{Bytes, text};
use tokio::time::{Instant, timeout_at};

use crate::{console, report};

const FIRST_AFTER: Duration = Duration::from_millis(500);
const THEN_EVERY: Duration = Duration::from_millis(100);
const CELLS: usize = 16;
/// A line that wraps cannot be rubbed out.
const WIDTH: usize = 79;

/// It rubs itself out when it is dropped.
pub struct Bar {
    /// `None` if it counts tasks, and not bytes.
    doing: Option<String>,
    pub remark: String,
    /// The tasks so far tell how long the rest will take.
    pub has_pace: bool,
    began: Instant,
    /// 0 if that is not known.
    pub total: u64,
    pub done: Counter,
    due: Instant,
    /// The columns that it has written on.
    width: usize,
}

/// Bytes so far, as any thread may count them.
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, bytes: u64) {
        self.0.store(bytes, Relaxed);
    }
}

/// Counts what is written through it.
pub struct Counted<W>(pub W, pub Counter);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&length| self.1.set(self.1.get() + length as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Bar {
    pub fn new(doing: &str, total: u64) -> Self {
        let mut bar = Self::of_tasks();
        (bar.doing, bar.total) = (Some(text::shorten(&text::line(doing), 24)), total);
        bar
    }

    pub fn of_tasks() -> Self {
        let (began, (remark, done)) = (Instant::now(), Default::default());
        let due = began + FIRST_AFTER;
        Self { doing: None, remark, has_pace: true, began, total: 0, done, due, width: 0 }
    }

    /// Makes way for other output.
    pub fn clear(&mut self) {
        if self.width > 0 {
            self.draw("");
        }
    }

    fn text(&self) -> String {
        let (done, total) = (self.done.get(), self.total);
        let Some(doing) = &self.doing else {
            let remark = text::line(&self.remark);
            let line = match self.has_pace || total == 0 {
                true => tasks_line(done, total, self.began.elapsed(), &remark),
                false => format!("heddle: {} {remark}", cells(done.min(total), total)),
            };
            return text::shorten(&line, WIDTH);
        };
        line(doing, done, total)
    }

    /// Keeps it up to date until `work` is done.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        if !console::is_watched() {
            return work.await;
        }
        let mut work = pin!(work);
        loop {
            if Instant::now() >= self.due {
                self.draw(&self.text());
                self.due = Instant::now() + THEN_EVERY;
            }
            if let Ok(outcome) = timeout_at(self.due, &mut work).await {
                return outcome;
            }
        }
    }

    /// With spaces and not escapes, so that any terminal will do.
    fn draw(&mut self, line: &str) {
        // A letter that is not ASCII may take two columns.
        let columns = line.chars().map(|c| if c.is_ascii() { 1 } else { 2 }).sum();
        let blank = " ".repeat(self.width.saturating_sub(columns));
        console::eprint(format_args!("\r{line}{blank}\r"));
        self.width = columns;
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.clear();
    }
}

fn line(doing: &str, done: u64, total: u64) -> String {
    if total == 0 {
        return format!("heddle: {doing}, {} so far", Bytes(done));
    }
    let done = done.min(total);
    format!("heddle: {doing} {} {} of {}", cells(done, total), Bytes(done), Bytes(total))
}

fn tasks_line(done: u64, total: u64, took: Duration, remark: &str) -> String {
    let rate = done as f64 / took.as_secs_f64();
    let left = Duration::try_from_secs_f64(total.saturating_sub(done) as f64 / rate).ok();
    let parts = [
        Some(match total {
            0 => format!("{done} tasks so far"),
            _ if done == 0 && !remark.is_empty() => format!("0 of {total}"),
            _ => format!("{} {done} of {total}", cells(done.min(total), total)),
        }),
        (done > 0).then(|| format!("{rate:.*}/s", usize::from(rate < 10.0))),
        left.filter(|_| total > 0).map(|left| format!("{} left", report::elapsed(left))),
        (!remark.is_empty()).then(|| remark.into()),
    ];
    format!("heddle: {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn cells(done: u64, total: u64) -> String {
    let filled = "#".repeat((u128::from(done) * CELLS as u128 / u128::from(total)) as usize);
    format!("[{filled:CELLS$}]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shows_how_far_a_transfer_has_come() {
        assert_eq!(line("a", 1 << 20, 4 << 20), "heddle: a [####            ] 1 MiB of 4 MiB");
        assert_eq!(line("a", u64::MAX, 9), "heddle: a [################] 9 B of 9 B");
        assert_eq!(line("a", 1 << 10, 0), "heddle: a, 1 KiB so far");
    }

    #[test]
    fn it_shows_a_jobs_rate_and_the_time_that_is_left() {
        let line = |done, total, remark| tasks_line(done, total, Duration::from_secs(2), remark);
        let expected = "heddle: [####            ] 50 of 200, 25/s, 6.0s left, 1 failed";
        assert_eq!(line(50, 200, "1 failed"), expected);
        assert_eq!(line(3, 0, ""), "heddle: 3 tasks so far, 1.5/s");
        assert_eq!(line(0, 9, "waiting"), "heddle: 0 of 9, waiting");
    }
}
