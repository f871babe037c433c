//! Words for people, made from records and statuses. Nothing here does I/O or reads a clock.

mod advice;
pub mod dag;
mod evidence;
mod groups;
mod live;
mod page;
mod results;
mod sentence;
mod summary;
mod table;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;

pub use advice::{all as advice, unmet};
pub use evidence::{cpu_time, lifetime, lineage, memory_kinds};
pub use groups::Groups;
use heddle_proto::{Cause, audit::Record};
pub use live::{
    health, live_container, localization, lower_case, standing, status, stuck, weakness,
};
pub use page::{Page, clock, count, elapsed};
pub use results::{fetched, missing_results, stored};
pub use sentence::{reason, sentence};
pub use summary::Summary;
pub use table::{Table, size_cell, size_object};
pub use tasks::{Attempt, JobSummary, hold_up, is_final, job_closing, score};
pub use timeline::moments;

/// The report of `heddle why`.
pub fn why(record: &Record) -> Page {
    let mut page = Page::default();
    page.line(sentence(record));
    page.gap();
    let node = record.node.as_ref().map_or("no node".into(), ToString::to_string);
    page.field("Container", [format!("{} on {node}, as {}", record.container, record.user)]);
    page.field("Command", [page::command(&record.job.command)]);
    page.field("Verdict", [sentence::verdict(record)]);
    tasks::add_history(&mut page, record);
    page.field("Timeline", timeline::steps(record));
    if record.timeline.started.is_some() {
        page.field("Memory", evidence::memory(record));
    }
    page.field("Processes", evidence::tree(&record.evidence, 8));
    page.field("Stuck", evidence::outlasted(&record.evidence));
    page.field("Ended", evidence::short_lived(record));
    page.field("CPU", evidence::cpu(record));
    page.field("Stalled", evidence::pressure(record));
    page.field("Stderr", evidence::stderr(&record.evidence));
    page.field("Results", [stored(record), missing_results(record)].into_iter().flatten());
    page.field("Gaps", evidence::gaps(record));
    page.field("Advice", advice::all(record));
    page
}

/// What `run` and `wait` say last. A plain exit is silent unless a person is `watching`.
pub fn closing(record: &Record, watching: bool) -> Page {
    let mut page = Page::default();
    let mut say = |text: String| page.line(format_args!("heddle: {text}"));
    evidence::lost_output(record).map(&mut say);
    match record.cause {
        Cause::LaunchFailed | Cause::LocalizationFailed | Cause::DisksFailed => {
            say([vec![sentence(record)], advice::all(record)].concat().join(" "));
            return page;
        }
        Cause::Exited if !watching || record.would_have_killed.is_none() => {}
        _ => say(sentence(record)),
    }
    if record.cause == Cause::MemoryLimit {
        page.field("Processes", evidence::tree(&record.evidence, 3));
        page.field("Advice", advice::all(record));
        page.field("More", [format!("heddle why {}", record.container)]);
    }
    missing_results(record).inspect(|missing| page.line(format_args!("heddle: {missing}")));
    if let Some(usage) = evidence::usage(record).filter(|_| watching) {
        page.line(format_args!("heddle: {usage}"));
    }
    page
}
