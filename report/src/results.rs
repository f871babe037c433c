//! What became of the files that a job wrote.

use std::path::Path;

use heddle_proto::audit::{Record, Results};

use crate::words::{count, quoted};

const NAMED: usize = 3;

fn listed(names: &[String]) -> String {
    let first: Vec<_> = names.iter().take(NAMED).map(|name| quoted(name)).collect();
    first.join(", ") + if names.len() > NAMED { " and more" } else { "" }
}

/// What its owner may be expecting, and will not get.
pub fn missing_results(record: &Record) -> Option<String> {
    match &record.results {
        Results::Discarded { files } => Some(format!(
            "the job wrote {}, deleted with its work directory: keep files with --output GLOB",
            listed(files)
        )),
        Results::Stored { unmatched_globs, .. } if !unmatched_globs.is_empty() => {
            Some(format!("nothing matched --output {}", listed(unmatched_globs)))
        }
        Results::Failed { reason } => Some(format!("its results were not kept: {reason}")),
        Results::None | Results::Stored { .. } => None,
    }
}

fn amount(record: &Record) -> Option<String> {
    let Results::Stored { files: files @ 1.., bytes, .. } = record.results else { return None };
    Some(format!("{} ({bytes})", count(files, "file", "files")))
}

/// How to get what the scheduler was given.
pub fn stored(record: &Record) -> Option<String> {
    Some(format!("`heddle fetch {}` brings back {}", record.application, amount(record)?))
}

pub fn fetched(record: &Record, dir: &Path) -> Option<String> {
    Some(format!("brought {} back into {}", amount(record)?, dir.display()))
}
