//! Prints each task's output whole, never mixed with another's.

use std::fmt::Display;

use anyhow::Result;
use heddle_proto::{text, v1};
use rustix::stdio::{stderr, stdout};

use crate::{
    client::Client,
    console::{self, Unwritable},
    progress::Bar,
    report::Attempt,
    stream::Log,
};

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Stdout,
    Stderr,
}

pub struct Printer<'a> {
    client: &'a Client,
    shows_stdout: bool,
    pending: Vec<(Stream, Vec<u8>)>,
    /// No output has been lost.
    pub is_whole: bool,
}

impl<'a> Printer<'a> {
    pub fn new(client: &'a Client, shows_stdout: bool) -> Self {
        Self { client, shows_stdout, pending: Vec::new(), is_whole: true }
    }

    pub async fn add(&mut self, result: &v1::TaskResult, bar: &mut Bar) -> Result<()> {
        let Some(end) = &result.end else { return Ok(()) };
        for (stream, output) in [(Stream::Stdout, &end.stdout), (Stream::Stderr, &end.stderr)] {
            let is_shown = self.shows_stdout || stream == Stream::Stderr;
            let Some(output) = output.as_ref().filter(|_| is_shown) else { continue };
            if output.data.len() as u64 == output.length {
                self.push(stream, &output.data);
                continue;
            }
            self.flush(bar).await?;
            bar.clear();
            match self.copy(&result.container, stream, output).await {
                Err(error) if !error.is::<Unwritable>() => {
                    self.is_whole = false;
                    let task = Attempt::of(result).index;
                    self.note(format_args!("some output of task {task} is unavailable: {error:#}"));
                }
                copied => copied?,
            }
        }
        // Output can be read again from the container's log, but a worker's value cannot.
        if result.trimmed && self.shows_stdout && std::mem::take(&mut self.is_whole) {
            self.note(
                "some results have made room for newer ones, so any workers' values are gone",
            );
        }
        if !end.value.is_empty() && self.shows_stdout {
            self.push(if end.failed { Stream::Stderr } else { Stream::Stdout }, &end.value);
            let rest: &[u8] = if end.value.ends_with(b"\n") { b"" } else { b"\n" };
            self.push(if end.failed { Stream::Stderr } else { Stream::Stdout }, rest);
        }
        Ok(())
    }

    /// One line of Heddle's own, in its place among the output.
    pub fn note(&mut self, message: impl Display) {
        let line = format!("heddle: {}\n", text::line(&message.to_string()));
        self.push(Stream::Stderr, line.as_bytes());
    }

    fn push(&mut self, stream: Stream, bytes: &[u8]) {
        match self.pending.last_mut() {
            Some((last, pending)) if *last == stream => pending.extend(bytes),
            _ if bytes.is_empty() => {}
            _ => self.pending.push((stream, bytes.into())),
        }
    }

    pub async fn flush(&mut self, bar: &mut Bar) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() {
            return Ok(());
        }
        bar.clear();
        write(pending).await
    }

    async fn copy(&self, container: &str, stream: Stream, range: &v1::TaskOutput) -> Result<()> {
        let name: &[u8] = if stream == Stream::Stdout { b"stdout" } else { b"stderr" };
        let log = Log { client: self.client, target: container, name };
        let end = range.offset.saturating_add(range.length);
        log.read(range.offset, Some(end), false, async |bytes| write(vec![(stream, bytes)]).await)
            .await
    }
}

/// On a thread of its own, so that a blocked reader holds up neither the lease nor Ctrl-C.
async fn write(pieces: Vec<(Stream, Vec<u8>)>) -> Result<()> {
    let write = |(stream, bytes): (Stream, Vec<u8>)| {
        console::write(if stream == Stream::Stdout { stdout() } else { stderr() }, &bytes)
    };
    tokio::task::spawn_blocking(move || pieces.into_iter().try_for_each(write)).await?
}
