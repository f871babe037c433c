//! The reports on a container that has ended.

use heddle_proto::{Cause, audit::Record};

use crate::{
    advice, evidence,
    page::Page,
    results::{missing_results, stored},
    sentence::{sentence, verdict},
    timeline, warm,
    words::command,
};

/// The report of `heddle why`.
pub fn why(record: &Record) -> Page {
    let mut page = Page::default();
    page.line(sentence(record));
    page.gap();
    let node = record.node.as_ref().map_or("no node".into(), ToString::to_string);
    page.field("Container", [format!("{} on {node}, as {}", record.container, record.user)]);
    page.field("Command", [command(&record.job.command)]);
    page.field("Verdict", [verdict(record)]);
    warm::add_history(&mut page, record);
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
