//! The pieces that pages share. Markup escapes all text; `text::line` also disarms what would
//! reorder its neighbours.

use std::fmt::Display;

use heddle_proto::{Bytes, Cause, Cpus, Timestamp, audit::Record, text, v1};
use heddle_report::{self as report, Page};
use maud::{Markup, html};

use super::visit::Asked;

/// How many rows a table has at most.
pub const ROWS: usize = 50;

/// A tenant's or a node's words, short enough for a cell.
pub fn words(given: &str) -> String {
    text::line(&text::shorten(given, 160))
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part.min(whole) as f64 / whole.max(1) as f64)
}

/// The colour of a state, an outcome or a cause.
pub fn tone(word: &str) -> &'static str {
    match word {
        "succeeded" | "finished" | "healthy" => "good",
        "running" | "starting" | "localizing" | "collecting" | "allocated" => "busy",
        "accepted" | "waiting" | "retried" | "draining" | "decommissioning" | "disconnected"
        | "quarantined" | "killing" => "warn",
        "killed"
        | "preempted"
        | "user_request"
        | "master_request"
        | "application_finished"
        | "output_lost" => "taken",
        "released" | "cancelled" | "stopped" | "decommissioned" | "shutdown" => "quiet",
        _ => "bad",
    }
}

pub fn badge(word: &str) -> Markup {
    html! { span .badge.(tone(word)) { (word) } }
}

pub fn record_tone(record: &Record) -> &'static str {
    match record.cause {
        Cause::Exited if record.succeeded() => "good",
        cause => tone(&cause.to_string()),
    }
}

pub fn cause(record: &Record) -> Markup {
    html! { span .badge.(record_tone(record)) { (record.cause) } }
}

/// An id, without the part that all of a cluster's share.
fn brief(id: &str) -> String {
    id.split('_').skip(1).filter(|part| part.len() < 13).collect::<Vec<_>>().join("_")
}

pub fn application_link(id: &str) -> Markup {
    html! { a .id href={ "/applications/" (id) } title=(id) { (brief(id)) } }
}

pub fn container_link(id: impl Display) -> Markup {
    let id = id.to_string();
    html! { @if !id.is_empty() { a .id href={ "/containers/" (id) } title=(id) { (brief(&id)) } } }
}

pub fn node_link(name: &str) -> Markup {
    html! { @if !name.is_empty() { a href={ "/nodes/" (name) } { (name) } } }
}

pub fn node_of(record: &Record) -> &str {
    record.node.as_ref().map_or("", |node| node.as_str())
}

/// A link to `path`, narrowed to one value of one field.
pub fn narrowed(path: &str, key: &str, value: &str) -> String {
    format!("{path}{}", Asked::default().with(key, value))
}

pub fn ago(at: Timestamp, now: Timestamp) -> Markup {
    let shown = match now.since(at).as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        _ => report::elapsed(now.since(at)),
    };
    html! { time datetime=(at) title={ (report::clock(at)) " UTC" } { (shown) " ago" } }
}

pub fn bar(part: u64, whole: u64) -> Markup {
    html! {
        svg .meter aria-hidden="true" { rect .fill width=(percent(part, whole)) height="100%" {} }
    }
}

pub fn memory_meter(part: u64, whole: u64) -> Markup {
    html! { .gauge { span { (Bytes(part)) small { " of " (Bytes(whole)) } } (bar(part, whole)) } }
}

pub fn cpu_meter(part: u64, whole: u64) -> Markup {
    html! { .gauge { span { (Cpus(part)) small { " of " (Cpus(whole)) } } (bar(part, whole)) } }
}

/// One figure, large.
pub fn tile(label: &str, value: impl Display, below: Markup) -> Markup {
    html! { .tile { dt { (label) } dd .figure { (value) } dd { (below) } } }
}

pub fn card(title: &str, aside: Markup, body: Markup) -> Markup {
    html! { section .card data-key=(title) { .top { h2 { (title) } .aside { (aside) } } (body) } }
}

/// A heading that begins with `>` is a number's, and is set to the right.
pub fn table(headings: &[&str], if_empty: &str, rows: impl IntoIterator<Item = Markup>) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() { p .empty { (if_empty) } } @else {
            .scroll { table {
                thead { tr { @for heading in headings {
                    th .number[heading.starts_with('>')] scope="col" {
                        (heading.trim_start_matches('>'))
                    }
                } } }
                tbody { @for row in rows { (row) } }
            } }
        }
    }
}

/// The links around the `size` things that begin at `from`, which is the field `key`.
pub fn pager(asked: &Asked, key: &str, (from, size): (u64, u64), total: u64) -> Markup {
    let to = from.saturating_add(size).min(total);
    html! {
        @if from > 0 || to < total {
            nav .pager aria-label="Pages" {
                span { (to.min(from.saturating_add(1))) " to " (to) " of " (total) }
                @if from > 0 {
                    a rel="prev" href=(asked.with(key, from.saturating_sub(size))) { "Previous" }
                }
                @if to < total { a rel="next" href=(asked.with(key, to)) { "Next" } }
            }
        }
    }
}

pub fn input(asked: &Asked, key: &str, label: &str) -> Markup {
    html! { label { (label) input type="search" name=(key) value=(asked.get(key)); } }
}

/// The first option stands for the field's absence.
pub fn choice(asked: &Asked, key: &str, label: &str, (usual, others): (&str, &[&str])) -> Markup {
    html! {
        label { (label) select name=(key) {
            option value="" { (usual) }
            @for other in others { option selected[asked.get(key) == *other] { (other) } }
        } }
    }
}

pub fn filters(fields: &[Markup]) -> Markup {
    html! { form .filters role="search" { @for field in fields { (field) } button { "Search" } } }
}

/// What the command line prints, but for the fields that the page shows in other ways.
pub fn facts(page: &Page, except: &[&str]) -> Markup {
    html! {
        dl .facts {
            @for (label, lines) in page.fields().iter().filter(|it| !except.contains(&&*it.0)) {
                dt { (label) }
                dd { @for line in lines { div { (line) } } }
            }
        }
    }
}

pub fn records(records: &[Record], now: Timestamp, if_empty: &str) -> Markup {
    let row = |record: &Record| {
        html! {
            tr data-key=(record.container) {
                td { (container_link(record.container)) }
                td { (cause(record)) }
                td .prose { b { (words(&record.job.name)) } " " (words(&report::reason(record))) }
                td { (record.user) }
                td { (node_link(node_of(record))) }
                td .number { (ago(record.ended, now)) }
            }
        }
    };
    let headings = ["Container", "Cause", "What happened", "User", "Node", ">Ended"];
    table(&headings, if_empty, records.iter().take(ROWS).map(row))
}

pub fn live_containers(listed: &v1::ListContainersResponse) -> Markup {
    let row = |live: &v1::LiveContainer| {
        let status = live.status.clone().unwrap_or_default();
        let size = status.resources.unwrap_or_default();
        let cpu = live.measurement.and_then(|used| used.millicpus);
        html! {
            tr data-key=(status.container) {
                td { (container_link(&status.container)) }
                td { (badge(&report::lower_case(status.state().as_str_name()))) }
                td .prose { b { (words(&live.name)) } " " (words(&status.activity)) }
                td { (node_link(&status.node)) }
                td { @match live.measurement {
                    Some(used) => (memory_meter(used.memory_bytes, size.memory_bytes)),
                    None => small { "up to " (Bytes(size.memory_bytes)) },
                } }
                td { @match cpu {
                    Some(used) => (cpu_meter(used, size.millicpus)),
                    None => small { "granted " (Cpus(size.millicpus)) },
                } }
            }
        }
    };
    let headings = ["Container", "State", "Doing", "Node", "Memory in use", "CPUs in use"];
    let more = listed.total.saturating_sub(listed.containers.len() as u64);
    html! {
        (table(&headings, "None that you may see.", listed.containers.iter().map(row)))
        @if more > 0 { p .empty { "And " (more) " more." } }
    }
}
