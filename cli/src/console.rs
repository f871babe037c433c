//! The caller's three standard descriptors. Nothing here buffers, and nothing panics.

use std::{
    fmt::Display,
    io::{self, IsTerminal},
    os::fd::BorrowedFd,
};

use anyhow::{Context, Result};
use heddle_proto::text;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, retry_on_intr},
    stdio::{stderr, stdin, stdout},
};

#[derive(Debug, thiserror::Error)]
#[error("cannot write the output: {0}")]
pub struct Unwritable(io::Error);

impl Unwritable {
    /// Whoever was reading has gone, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}

/// Whether a person is watching Heddle's own messages.
pub fn is_watched() -> bool {
    io::stderr().is_terminal()
}

/// Writes `text` to stdout as it is.
pub fn print(text: impl Display) -> Result<()> {
    write(stdout(), text.to_string().as_bytes())
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)? + "\n")
}

/// Writes `text` to stderr as it is. If that fails, there is nowhere left to say so.
pub fn eprint(text: impl Display) {
    let _ = write(stderr(), text.to_string().as_bytes());
}

/// One line of Heddle's own on stderr, whatever `message` holds.
pub fn note(message: impl Display) {
    eprint(format_args!("heddle: {}\n", text::line(&message.to_string())));
}

pub fn write(to: BorrowedFd, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let written = blocking(to, PollFlags::OUT, || rustix::io::write(to, bytes));
        bytes = &bytes[written.map_err(Unwritable)?..];
    }
    Ok(())
}

/// The next bytes of stdin, or none at its end.
pub fn read(limit: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; limit];
    let count = blocking(stdin(), PollFlags::IN, || rustix::io::read(stdin(), &mut bytes[..]));
    bytes.truncate(count.context("cannot read stdin")?);
    Ok(bytes)
}

/// The caller may have left a descriptor non-blocking, and its flags are not ours to change.
fn blocking(
    descriptor: BorrowedFd,
    ready: PollFlags,
    mut transfer: impl FnMut() -> rustix::io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match retry_on_intr(&mut transfer) {
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&descriptor, ready)], None))?
            }
            done => return Ok(done?),
        };
    }
}
