//! What `heddle top` says of the selected row.

use heddle_proto::{
    Resources, Timestamp,
    queue::is_within,
    v1::{self, ApplicationKind},
};

use super::snapshot::Snapshot;
use crate::{
    client::open_record,
    report::{self, Page, count},
};

/// How many containers or waiting applications are named.
const NAMED: usize = 20;

/// An application or a container. If it ends while it is shown, this becomes the report of that.
pub fn work(target: &str, known: &v1::ExplainResponse, now: Timestamp) -> Page {
    let live = known.application.as_ref().filter(|application| {
        let has_many = application.kind() != ApplicationKind::Container && application.id == target;
        has_many || known.records.is_empty()
    });
    let newest = known.records.last().and_then(|line| open_record(line).ok());
    let Some(application) = live else {
        return newest.map(|sealed| report::why(&sealed.record)).unwrap_or_default();
    };
    let mut page = report::status(application, now);
    if application.kind() != ApplicationKind::Container {
        let label = if application.id == target { "Holds" } else { "Selected" };
        page.field(label, known.containers.iter().take(NAMED).map(report::live_container));
    }
    let ended = newest.map(|it| format!("{} {}", it.record.container, report::reason(&it.record)));
    page.field("Last ended", ended);
    page
}

pub fn queue(path: &str, snapshot: &Snapshot) -> Page {
    let mut page = Page::default();
    let Some(queue) = snapshot.queues.iter().find(|queue| queue.path == path) else {
        page.line(format_args!("There is no queue {path} any more."));
        return page;
    };
    let [used, guarantee, ceiling, share, demand] =
        [queue.used, queue.guarantee, queue.ceiling, queue.share, queue.demand]
            .map(Resources::from);
    let standing = match used.fits_in(guarantee) {
        _ if used == Resources::default() => "holds nothing",
        true => "is within its guarantee",
        false => "holds more than it is guaranteed",
    };
    let wish = if demand == Resources::default() { "nothing".into() } else { demand.to_string() };
    page.line(format_args!("The queue {path} {standing}, and waits for {wish}."));
    page.gap();
    page.field(
        "Holds",
        [format!("{used}, in {}", count(queue.containers, "container", "containers"))],
    );
    page.field("Guarantee", [format!("{guarantee}, which it can always get back")]);
    page.field("Share", [format!("{share}, which it is due given everyone's demand")]);
    page.field("Ceiling", [format!("{ceiling}, which it never passes")]);
    let waiting = snapshot
        .applications
        .iter()
        .rev()
        .filter(|it| is_within(&it.queue, path) && !it.waiting_for.is_empty());
    page.field("Waiting", waiting.take(NAMED).map(report::standing));
    page
}
