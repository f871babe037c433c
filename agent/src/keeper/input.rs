//! Feeds the command's standard input or a worker's pipe, one piece at a time and each byte once.

use std::{
    io::{self, PipeWriter, Write},
    os::fd::{AsFd, BorrowedFd},
};

use crate::ipc::keeper::InputProgress;

pub struct Input {
    pipe: Option<PipeWriter>,
    written: u64,
    pending: Vec<u8>,
    /// Close the pipe after the pending bytes.
    ending: bool,
}

impl Input {
    pub fn new(pipe: Option<PipeWriter>) -> io::Result<Self> {
        pipe.as_ref().map(|pipe| rustix::io::ioctl_fionbio(pipe, true)).transpose()?;
        Ok(Self { pipe, written: 0, pending: Vec::new(), ending: false })
    }

    /// Takes a piece that begins at `offset`, less whatever of it was written before.
    pub fn offer(&mut self, offset: u64, data: &[u8], end: bool) -> Option<InputProgress> {
        match self.written.checked_sub(offset) {
            // After a gap, nothing could be right.
            None => self.pipe = None,
            Some(done) if done as usize + self.pending.len() <= data.len() => {
                (self.pending, self.ending) = (data[done as usize..].to_vec(), end || self.ending);
            }
            Some(_) => {}
        }
        self.write()
    }

    /// Adds to what is pending.
    pub fn append(&mut self, data: Vec<u8>, end: bool) {
        self.pending.extend(data);
        self.ending |= end;
        self.write();
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// The pipe, while there are bytes that it has had no room for.
    pub fn waiting_on(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().filter(|_| !self.pending.is_empty()).map(AsFd::as_fd)
    }

    /// Writes what fits. Returns the progress once nothing is pending.
    pub fn write(&mut self) -> Option<InputProgress> {
        match self.pipe.as_mut().map(|pipe| pipe.write(&self.pending)) {
            Some(Ok(length)) => self.written += self.pending.drain(..length).len() as u64,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => (self.pipe, self.pending) = (None, Vec::new()),
        }
        if self.pending.is_empty() && self.ending {
            self.pipe = None;
        }
        self.pending
            .is_empty()
            .then(|| InputProgress { written: self.written, closed: self.pipe.is_none() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_piece_is_written_once() {
        let (reader, writer) = io::pipe().unwrap();
        let mut input = Input::new(Some(writer)).unwrap();
        for (offset, piece) in [(0, "abc"), (0, "abc"), (1, "bcde"), (0, "ab")] {
            input.offer(offset, piece.as_bytes(), false);
        }
        assert_eq!(input.offer(5, b"f", true), Some(InputProgress { written: 6, closed: true }));
        assert_eq!(io::read_to_string(reader).unwrap(), "abcdef");
    }

    #[test]
    fn a_gap_closes_the_stream() {
        let (_reader, writer) = io::pipe().unwrap();
        let progress = Input::new(Some(writer)).unwrap().offer(1, b"x", false);
        assert_eq!(progress, Some(InputProgress { written: 0, closed: true }));
    }
}
