//! Where a daemon's log goes: to the journal under systemd, and otherwise to stderr, with only its
//! kills going to the journal too.

use std::{env, io};

use heddle_proto::Bytes;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    layer::{Context, Layer},
    prelude::*,
    registry::LookupSpan,
};

/// Starts no thread, because the executor forks afterwards.
pub fn install(limit: Option<Bytes>) {
    let stderr = fmt::layer().log_internal_errors(false).with_writer(move || {
        limit.inspect(|&limit| start_over_beyond(limit));
        io::stderr()
    });
    let is_service = stderr_is_the_journal();
    let least = if is_service { LevelFilter::INFO } else { LevelFilter::OFF };
    let wanted = Targets::new().with_default(least).with_target("audit", Level::INFO);
    let registry = tracing_subscriber::registry().with(LevelFilter::INFO);
    registry.with((!is_service).then_some(stderr)).with(Journal.with_filter(wanted)).init();
}

/// The variable is inherited, so it counts only while it still names our stderr.
fn stderr_is_the_journal() -> bool {
    let ours = rustix::fs::fstat(rustix::stdio::stderr());
    let ours = ours.map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    ours.is_ok_and(|ours| env::var("JOURNAL_STREAM") == Ok(ours))
}

/// Connects for each entry, since a forked agent keeps none of the descriptors opened here.
struct Journal;

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for Journal {
    fn on_event(&self, event: &Event, context: Context<S>) {
        if let Ok(journal) = tracing_journald::layer() {
            journal.with_field_prefix(Some("HEDDLE".into())).on_event(event, context);
        }
    }
}

/// Works by descriptor, since an agent that has dropped its privilege could rename nothing.
fn start_over_beyond(limit: Bytes) {
    let log = rustix::stdio::stderr();
    if rustix::fs::fstat(log).is_ok_and(|file| file.st_size as u64 > limit.0) {
        let _ = rustix::fs::ftruncate(log, 0)
            .and_then(|()| rustix::fs::seek(log, rustix::fs::SeekFrom::Start(0)));
    }
}
