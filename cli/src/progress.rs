//! A progress bar for a transfer that takes long enough for a watching person to wonder.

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

use crate::console;

const FIRST_AFTER: Duration = Duration::from_millis(500);
const THEN_EVERY: Duration = Duration::from_millis(100);
const CELLS: usize = 16;

/// It rubs itself out when it is dropped.
pub struct Bar {
    doing: String,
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
        let (doing, due) = (text::shorten(&text::line(doing), 24), Instant::now() + FIRST_AFTER);
        Self { doing, total, done: Counter::default(), due, width: 0 }
    }

    /// Keeps it up to date until `work` is done.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        if !console::is_watched() {
            return work.await;
        }
        let mut work = pin!(work);
        loop {
            if Instant::now() >= self.due {
                self.draw(&line(&self.doing, self.done.get(), self.total));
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
        if self.width > 0 {
            self.draw("");
        }
    }
}

fn line(doing: &str, done: u64, total: u64) -> String {
    if total == 0 {
        return format!("heddle: {doing}, {} so far", Bytes(done));
    }
    let done = done.min(total);
    let filled = "#".repeat((u128::from(done) * CELLS as u128 / u128::from(total)) as usize);
    format!("heddle: {doing} [{filled:CELLS$}] {} of {}", Bytes(done), Bytes(total))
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
}
