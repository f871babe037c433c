//! Drains stdout and stderr into their files. From the first byte on it has a thread of its own,
//! so that a slow disk never delays a kill.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use heddle_proto::{Bytes, audit::OutputSize, v1};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::io::{ioctl_fionbio, ioctl_fionread};

use crate::threads::lock;

const CHUNK: usize = 64 << 10;
const TAIL: usize = 4096;
/// The most of a task's stream that travels with its end.
const INLINE: u64 = 64 << 10;

pub struct Output {
    sink: Arc<Sink>,
    /// The pump writes to the socket when the size has changed, and finishes when we shut it.
    pump: Option<(UnixStream, JoinHandle<()>)>,
}

struct Sink {
    pipes: [PipeReader; 2],
    limit: Bytes,
    /// The size now, and when the present task began. Nobody holds it while writing.
    sizes: Mutex<[OutputSize; 2]>,
    store: Mutex<Store>,
}

struct Store {
    files: [File; 2],
    /// The present task's part of each file.
    ranges: [v1::TaskOutput; 2],
    tail: Vec<u8>,
    chunk: Vec<u8>,
}

fn total(size: OutputSize) -> Bytes {
    size.stdout_bytes + size.stderr_bytes
}

impl Output {
    pub fn new(pipes: [PipeReader; 2], files: [File; 2], limit: Bytes) -> io::Result<Self> {
        pipes.iter().try_for_each(|pipe| ioctl_fionbio(pipe, true))?;
        let store = Store { files, ranges: Default::default(), tail: vec![], chunk: vec![] };
        let sink = Sink { pipes, limit, sizes: Mutex::default(), store: Mutex::new(store) };
        Ok(Self { sink: Arc::new(sink), pump: None })
    }

    /// When one of these is readable, call [`Self::attend`].
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let pipes = self.sink.pipes.iter().filter(|_| self.pump.is_none() && !self.is_full());
        pipes.map(AsFd::as_fd).chain(self.pump.as_ref().map(|(bell, _)| bell.as_fd()))
    }

    pub fn attend(&mut self) {
        match &mut self.pump {
            Some((bell, _)) => drop(bell.read(&mut [0; 512])),
            None => self.pump = self.start_pump().inspect_err(|_| self.sink.drain()).ok(),
        }
    }

    fn start_pump(&self) -> io::Result<(UnixStream, JoinHandle<()>)> {
        let ((ours, theirs), sink) = (UnixStream::pair()?, Arc::clone(&self.sink));
        ours.set_nonblocking(true)?;
        theirs.set_nonblocking(true)?;
        Ok((ours, thread::Builder::new().stack_size(256 << 10).spawn(move || sink.pump(theirs))?))
    }

    pub fn size(&self) -> OutputSize {
        lock(&self.sink.sizes)[0]
    }

    /// The limit holds for each task, so that none pays for another's output.
    pub fn is_full(&self) -> bool {
        self.sink.is_full()
    }

    pub fn is_half_full(&self) -> bool {
        total(self.size()) > self.sink.limit.times(0.5)
    }

    /// Whatever comes from now on is a new task's.
    pub fn begin_task(&self) {
        self.sink.drain();
        let mut store = lock(&self.sink.store);
        let mut sizes = lock(&self.sink.sizes);
        sizes[1] = sizes[0];
        let from = |Bytes(offset)| v1::TaskOutput { offset, ..Default::default() };
        store.ranges = [sizes[0].stdout_bytes, sizes[0].stderr_bytes].map(from);
        store.tail.clear();
    }

    /// What the task wrote to stdout and to stderr.
    pub fn end_task(&self) -> [v1::TaskOutput; 2] {
        self.sink.drain();
        lock(&self.sink.store).ranges.clone()
    }

    /// How much of that the disk did not take.
    pub fn lost_of_task(&self) -> Bytes {
        let [now, before] = *lock(&self.sink.sizes);
        now.lost_bytes.saturating_sub(before.lost_bytes)
    }

    /// Stores what is left in the pipes. Returns the final size and the tail of stderr.
    pub fn finish(self) -> (OutputSize, String) {
        if let Some((bell, pump)) = self.pump {
            let _ = bell.shutdown(Shutdown::Write);
            let _ = pump.join();
        }
        // The container is empty, but it may have passed a pipe to some outsider who keeps it
        // open. So take what is there, and do not wait for the end.
        self.sink.drain();
        let tail = String::from_utf8_lossy(&lock(&self.sink.store).tail).into_owned();
        (lock(&self.sink.sizes)[0], tail)
    }
}

impl Sink {
    fn is_full(&self) -> bool {
        let [now, before] = *lock(&self.sizes);
        total(now).saturating_sub(total(before)) > self.limit
    }

    fn pump(&self, mut bell: UnixStream) {
        loop {
            let sources = [bell.as_fd(), self.pipes[0].as_fd(), self.pipes[1].as_fd()];
            let mut watched = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            // Past the limit, writers are left to block until the container is ended.
            let count = if self.is_full() { 1 } else { watched.len() };
            let _ = poll(&mut watched[..count], PollTimeout::NONE);
            if watched[0].any() == Some(true) {
                return;
            }
            self.drain();
            let _ = bell.write(&[0]);
        }
    }

    /// Stores the bytes that are in the pipes now.
    fn drain(&self) {
        let Store { files, ranges, tail, chunk } = &mut *lock(&self.store);
        for (stream, mut pipe) in self.pipes.iter().enumerate() {
            let waiting = ioctl_fionread(pipe).unwrap_or(0) as usize;
            for start in (0..waiting).step_by(CHUNK) {
                chunk.resize(CHUNK.min(waiting - start), 0);
                let length = pipe.read(chunk).unwrap_or(0);
                let bytes = &chunk[..length];
                // On a full disk the job goes on, and the record says how much was lost.
                let stored = files[stream].write(bytes).unwrap_or(0);
                if stream == 1 {
                    tail.extend(&bytes[length.saturating_sub(TAIL)..]);
                    tail.drain(..tail.len().saturating_sub(TAIL));
                }
                let range = &mut ranges[stream];
                range.length += stored as u64;
                match range.length {
                    ..=INLINE => range.data.extend(&bytes[..stored]),
                    _ => range.data.clear(),
                }
                let size = &mut lock(&self.sizes)[0];
                size.lost_bytes.0 += (length - stored) as u64;
                if stream == 1 { &mut size.stderr_bytes } else { &mut size.stdout_bytes }.0 +=
                    stored as u64;
            }
        }
    }
}
