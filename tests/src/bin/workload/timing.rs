//! The steps with which the benchmarks' workloads time themselves.

use std::fs::File;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use heddle_tests::host;
use nix::sys::mman::MapFlags;
use nix::sys::signal::Signal;

use crate::sys;

static STOPWATCH: OnceLock<Stopwatch> = OnceLock::new();

/// Three words in a file, which all processes share and which outlive SIGKILL.
struct Stopwatch {
    limit: u64,
    used: &'static AtomicU64,
    crossed: &'static AtomicU64,
    signalled: &'static AtomicU64,
}

/// From now on, notes when usage passes `limit` and when SIGTERM comes, and exits on the latter.
pub fn start_stopwatch(path: &str, limit: usize) -> Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let words = sys::map_file(&file, 3 * size_of::<u64>())?;
    let [used, crossed, signalled] = words.first_chunk().context("no room")?;
    let rollup = host::read("/proc/self/smaps_rollup");
    let kib: u64 = host::field(&rollup, "Pss_Anon:").trim_end_matches(" kB").parse()?;
    used.store(kib << 10, Relaxed);
    STOPWATCH.get_or_init(|| Stopwatch { limit: limit as u64, used, crossed, signalled });
    Ok(sys::exit_on(Signal::SIGTERM, || _ = STOPWATCH.get().inspect(|it| stamp(it.signalled)))?)
}

/// Tells the stopwatch, if there is one, of new memory.
pub fn grew(bytes: u64) {
    if let Some(Stopwatch { limit, used, crossed, .. }) = STOPWATCH.get() {
        let before = used.fetch_add(bytes, Relaxed);
        if (before..before + bytes).contains(limit) {
            stamp(crossed);
        }
    }
}

/// Only the first time counts. It is the wall clock's, to compare with an audit record.
fn stamp(moment: &AtomicU64) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let _ = moment.compare_exchange(0, now.as_nanos() as u64, Relaxed, Relaxed);
}

/// For each line of input, faults in `size` bytes page by page, and prints the nanoseconds taken.
pub fn faults(size: usize) -> Result<()> {
    nix::sys::prctl::set_thp_disable(true)?;
    let region = sys::map(size, MapFlags::MAP_PRIVATE)?;
    for _ in io::stdin().lines().map_while(Result::ok) {
        let started = Instant::now();
        crate::memory::Memory::default().write(region);
        let elapsed = started.elapsed();
        sys::discard(region)?;
        println!("{}", elapsed.as_nanos());
    }
    Ok(())
}
