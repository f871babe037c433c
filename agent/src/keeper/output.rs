//! Drains stdout and stderr into their files. It has a thread of its own, so that a slow disk
//! never delays a kill.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
};

use heddle_proto::{Bytes, audit::OutputSize};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const CHUNK: usize = 64 << 10;
const TAIL: usize = 4096;

pub struct Output {
    size: Arc<Mutex<OutputSize>>,
    limit: Bytes,
    /// The pump writes here when the size has changed, and finishes when we shut it.
    bell: UnixStream,
    pump: JoinHandle<Vec<u8>>,
}

impl Output {
    pub fn start(pipes: [PipeReader; 2], files: [File; 2], limit: Bytes) -> io::Result<Self> {
        let (bell, pump_bell) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        pump_bell.set_nonblocking(true)?;
        let size = Arc::default();
        let pump = Pump {
            pipes: pipes.map(Some),
            files,
            limit,
            size: Arc::clone(&size),
            bell: pump_bell,
            tail: Vec::new(),
            chunk: Vec::new(),
        };
        Ok(Self {
            size,
            limit,
            bell,
            pump: thread::Builder::new().stack_size(256 << 10).spawn(|| pump.run())?,
        })
    }

    /// Also silences the bell.
    pub fn size(&self) -> OutputSize {
        let _ = (&self.bell).read(&mut [0; 512]);
        read(&self.size)
    }

    pub fn is_full(&self) -> bool {
        is_over(read(&self.size), self.limit)
    }

    /// Stores what is left in the pipes. Returns the final size and the tail of stderr.
    pub fn finish(self) -> (OutputSize, String) {
        let _ = self.bell.shutdown(Shutdown::Write);
        let tail = self.pump.join().unwrap_or_default();
        (read(&self.size), String::from_utf8_lossy(&tail).into_owned())
    }
}

/// Readable when the size has changed.
impl AsFd for Output {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

fn read(size: &Mutex<OutputSize>) -> OutputSize {
    *size.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_over(size: OutputSize, limit: Bytes) -> bool {
    size.stdout_bytes + size.stderr_bytes > limit
}

struct Pump {
    pipes: [Option<PipeReader>; 2],
    files: [File; 2],
    limit: Bytes,
    size: Arc<Mutex<OutputSize>>,
    bell: UnixStream,
    tail: Vec<u8>,
    chunk: Vec<u8>,
}

impl Pump {
    fn run(mut self) -> Vec<u8> {
        while let Some(ready) = self.wait() {
            for stream in ready {
                // A pipe that is ready and empty has no writer left.
                if self.store_waiting(stream) == 0 {
                    self.pipes[stream] = None;
                }
            }
        }
        // The container is empty, but it may have passed a pipe to some outsider who keeps it
        // open. So take what is there, and do not wait for the end.
        self.store_waiting(0);
        self.store_waiting(1);
        self.tail
    }

    /// The streams that are ready, or `None` when it is time to finish.
    fn wait(&self) -> Option<Vec<usize>> {
        // Past the limit, writers are left to block until the container is ended.
        let open = |&stream: &usize| {
            self.pipes[stream].is_some() && !is_over(read(&self.size), self.limit)
        };
        let streams: Vec<usize> = (0..2).filter(open).collect();
        let pipes = streams.iter().flat_map(|&stream| &self.pipes[stream]).map(AsFd::as_fd);
        let mut watched: Vec<_> =
            pipes.chain([self.bell.as_fd()]).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(&mut watched, PollTimeout::NONE);
        let is_ready = |fd: &PollFd| fd.any() == Some(true);
        let ready = streams
            .into_iter()
            .zip(&watched)
            .filter(|(_, fd)| is_ready(fd))
            .map(|(stream, _)| stream);
        (!watched.last().is_some_and(is_ready)).then(|| ready.collect())
    }

    /// Stores the bytes that are in a pipe now, and returns how many that was.
    fn store_waiting(&mut self, stream: usize) -> usize {
        let Some(mut pipe) = self.pipes[stream].as_ref() else { return 0 };
        let waiting = rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize;
        for start in (0..waiting).step_by(CHUNK) {
            self.chunk.resize(CHUNK.min(waiting - start), 0);
            let length = pipe.read(&mut self.chunk).unwrap_or(0);
            let bytes = &self.chunk[..length];
            // On a full disk the job goes on, and the record says how much was lost.
            let stored = self.files[stream].write(bytes).unwrap_or(0);
            if stream == 1 {
                self.tail.extend(&bytes[length.saturating_sub(TAIL)..]);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL));
            }
            let mut size = self.size.lock().unwrap_or_else(PoisonError::into_inner);
            size.lost_bytes.0 += (length - stored) as u64;
            if stream == 1 { &mut size.stderr_bytes } else { &mut size.stdout_bytes }.0 +=
                stored as u64;
            let _ = self.bell.write(&[0]);
        }
        waiting
    }
}
