//! Where a daemon's log goes: all of it to stderr, and its kills to the journal too.

use std::io;

use heddle_proto::Bytes;
use tracing::Level;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    prelude::*,
};

/// Starts no thread, because the executor forks afterwards.
pub fn install(limit: Option<Bytes>) {
    let stderr = fmt::layer().log_internal_errors(false).with_writer(move || {
        limit.inspect(|&limit| start_over_beyond(limit));
        io::stderr()
    });
    let journal = tracing_journald::layer().ok().map(|journal| {
        let kills = Targets::new().with_target("audit", Level::INFO);
        journal.with_field_prefix(Some("HEDDLE".into())).with_filter(kills)
    });
    tracing_subscriber::registry().with(LevelFilter::INFO).with(stderr).with(journal).init();
}

/// Works by descriptor, since an agent that has dropped its privilege could rename nothing.
fn start_over_beyond(limit: Bytes) {
    let log = rustix::stdio::stderr();
    if rustix::fs::fstat(log).is_ok_and(|file| file.st_size as u64 > limit.0) {
        let _ = rustix::fs::ftruncate(log, 0)
            .and_then(|()| rustix::fs::seek(log, rustix::fs::SeekFrom::Start(0)));
    }
}
