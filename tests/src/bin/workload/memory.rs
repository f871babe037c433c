//! Ways to use memory, and ways to only seem to.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::MapFlags;

use crate::sys::{self, Region};
use crate::timing;

const PAGE: usize = 4096;
const WORDS_IN_PAGE: usize = PAGE / size_of::<u64>();
const WORDS_IN_MIB: usize = 256 * WORDS_IN_PAGE;

#[derive(Default)]
pub struct Memory {
    /// The newest allocation, which `read`, `dirty` and `free` act on.
    latest: Region,
    /// Counts the bytes written, in a file, where the figure outlives SIGKILL.
    meter: Option<&'static AtomicU64>,
}

impl Memory {
    pub fn report_to(&mut self, path: &str) -> Result<()> {
        let file = File::options().read(true).write(true).open(path)?;
        self.meter = sys::map_file(&file, size_of::<u64>())?.first();
        Ok(())
    }

    /// Rests for `pause` after each MiB.
    pub fn anonymous(&mut self, size: usize, pause: Duration) -> Result<()> {
        self.latest = sys::map(size, MapFlags::MAP_PRIVATE)?;
        for mib in self.latest.chunks(WORDS_IN_MIB) {
            self.write(mib);
            thread::sleep(pause);
        }
        Ok(())
    }

    pub fn in_threads(&mut self, threads: usize, each: usize) -> Result<()> {
        self.latest = sys::map(threads * each, MapFlags::MAP_PRIVATE)?;
        let shares = self.latest.chunks(each / size_of::<u64>());
        thread::scope(|scope| shares.for_each(|share| _ = scope.spawn(|| self.write(share))));
        Ok(())
    }

    pub fn shared(&mut self, size: usize) -> Result<()> {
        self.latest = sys::map(size, MapFlags::MAP_SHARED)?;
        self.dirty();
        Ok(())
    }

    pub fn read(&self) {
        read(self.latest);
    }

    pub fn dirty(&self) {
        self.write(self.latest);
    }

    pub fn free(&self) -> Result<()> {
        Ok(sys::discard(self.latest)?)
    }

    pub fn write(&self, region: Region) {
        for word in region.iter().step_by(WORDS_IN_PAGE) {
            word.store(1, Relaxed);
            timing::grew(PAGE as u64);
            if let Some(meter) = self.meter {
                meter.fetch_add(PAGE as u64, Relaxed);
            }
        }
    }
}

fn read(region: Region) {
    for word in region.iter().step_by(WORDS_IN_PAGE) {
        std::hint::black_box(word.load(Relaxed));
    }
}

/// Grows inside one system call, where no stop signal is heeded.
pub fn populate(size: usize) -> Result<()> {
    sys::map(size, MapFlags::MAP_PRIVATE | MapFlags::MAP_POPULATE)?;
    Ok(())
}

pub fn reserve(size: usize) -> Result<()> {
    sys::map(size, MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE)?;
    Ok(())
}

/// Maps one segment many times, and touches it through each mapping.
pub fn alias(times: u32, size: usize) -> Result<()> {
    let segment = File::from(memfd_create("segment", MFdFlags::empty())?);
    segment.set_len(size as u64)?;
    for _ in 0..times {
        Memory::default().write(sys::map_file(&segment, size)?);
    }
    Ok(())
}

pub fn map_file(size: usize) -> Result<()> {
    let file = tempfile::tempfile_in(".")?;
    file.set_len(size as u64)?;
    read(sys::map_file(&file, size)?);
    Ok(())
}

pub fn file_io(size: usize) -> Result<()> {
    let mut file = io::BufWriter::with_capacity(1 << 20, tempfile::tempfile_in(".")?);
    io::copy(&mut io::repeat(1).take(size as u64), &mut file)?;
    file.rewind()?;
    io::copy(&mut io::BufReader::with_capacity(1 << 20, file.get_ref()), &mut io::sink())?;
    Ok(())
}
