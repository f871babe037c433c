//! One container. Once it has ended, this is the page of its death.

use axum::extract::Path;
use heddle_proto::{
    ContainerId, Timestamp,
    audit::{PeakSource, Record},
    text, v1,
};
use heddle_report::{self as report, Page, elapsed};
use maud::{Markup, html};
use tonic::Status;

use crate::console::{
    charts::memory,
    frame::Section,
    parts::{self, badge, bar, card, tile, words},
    visit::{Result, Visit, parse},
};

const MAX_PROCESSES: usize = 32;
/// The fields of `heddle why` that have a place of their own.
const DRAWN: [&str; 5] = ["Timeline", "Memory", "Processes", "Stderr", "Advice"];

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result {
    let id: ContainerId = parse(&id)?;
    let (found, records) = visit.explain(id).await?;
    let body = match (records.first(), found.containers.into_iter().next()) {
        (Some(record), _) => death(record),
        (None, Some(status)) => alive(&visit, id, status, found.application).await?,
        (None, None) => return Err(Status::not_found(format!("{id} has not been placed")).into()),
    };
    visit.page(Section::Applications, &id.to_string(), body)
}

fn heading(id: ContainerId, node: &str, state: Markup, sentence: &str) -> Markup {
    html! {
        .heading {
            div {
                p .crumbs {
                    a .id href={ "/applications/" (id.application) } { (id.application) }
                    span .id { (id) } (parts::node_link(node)) (state)
                }
                h1 { (text::line(sentence)) }
            }
            .actions { a .button href={ "/containers/" (id) "/logs" } { "Logs" } }
        }
    }
}

async fn alive(
    visit: &Visit,
    id: ContainerId,
    status: v1::ContainerStatus,
    application: Option<v1::Application>,
) -> Result<Markup> {
    let (owner, node) = (id.application.to_string(), status.node.clone());
    let mut live = visit
        .containers(v1::ListContainersRequest { application: owner, node, ..Default::default() })
        .await?;
    live.containers
        .retain(|it| it.status.as_ref().is_some_and(|it| it.container == status.container));
    live.total = live.containers.len() as u64;
    let state = badge(&report::lower_case(status.state().as_str_name()));
    Ok(html! {
        (heading(id, &status.node, state, &format!("{}.", report::live_container(&status))))
        (card("Use against limit", html! {}, parts::live_containers(&live)))
        @if let Some(application) = application {
            (card("Its application", html! {},
                parts::facts(&report::status(&application, visit.now()), &[])))
        }
    })
}

pub fn death(record: &Record) -> Markup {
    let why = report::why(record);
    let alive = report::count(record.evidence.process_count.into(), "process", "processes");
    let (advice, stderr) = (lines(&why, "Advice"), lines(&why, "Stderr"));
    html! {
        (heading(record.container, parts::node_of(record), parts::cause(record),
            &report::sentence(record)))
        @if !advice.is_empty() { p .callout.busy { b { "Advice" } (advice.join(" ")) } }
        @if record.timeline.started.is_some() {
            (figures(record))
            (card("Memory over time", html! { (report::memory_kinds(record).unwrap_or_default()) },
                memory::draw(record)))
        }
        .columns.uneven {
            (card("Processes at the end", html! { (alive) }, processes(record)))
            (card("What happened when", html! { (report::clock(record.ended)) " UTC" },
                steps(record)))
        }
        @if !stderr.is_empty() {
            (card("Last words on stderr", html! {}, html! {
                pre { @for line in stderr { (line.trim_start_matches("│ ")) "\n" } }
            }))
        }
        (card("Record", html! {}, parts::facts(&why, &DRAWN)))
    }
}

fn lines<'a>(page: &'a Page, label: &str) -> &'a [String] {
    page.fields().iter().find(|field| field.0 == label).map_or(&[], |field| &field.1)
}

fn figures(record: &Record) -> Markup {
    let (memory, line) = (record.memory, record.timeline);
    let known = |time: Option<_>| time.map_or("unknown".into(), elapsed);
    let (peak, source) = match memory.peak_source {
        PeakSource::Probe => (memory.peak_bytes.to_string(), "by the probe"),
        PeakSource::Reading => (memory.peak_bytes.to_string(), "the highest reading"),
        PeakSource::None => ("unknown".into(), "too brief to measure"),
    };
    let reaction =
        line.threshold_crossed.zip(line.empty).map(|(crossed, empty)| empty.since(crossed));
    html! {
        dl .tiles {
            (tile("Peak memory", peak, html! { (source) }))
            (tile("Limit", memory.limit_bytes, html! {
                @if let Some(settings) = &record.settings {
                    "with a ceiling of " (settings.ceiling_bytes)
                }
            }))
            @if let Some(reaction) = reaction {
                (tile("Limit to empty", elapsed(reaction), html! {
                    "until every process was gone"
                }))
            }
            (tile("Lived", known(report::lifetime(record)), html! {
                "CPU time " (known(report::cpu_time(record)))
            }))
            (tile("Status", record.exit_status, html! { (record.cause) }))
        }
    }
}

fn processes(record: &Record) -> Markup {
    let lineage = report::lineage(&record.evidence, MAX_PROCESSES);
    let rows = lineage.into_iter().map(|(depth, process)| {
        html! {
            tr {
                td .prose { .branch {
                    @for _ in 1..depth { span .indent {} }
                    @if depth > 0 { span .elbow {} }
                    code title=(text::line(&process.command.join(" "))) {
                        (words(&process.command.join(" ")))
                    }
                } }
                td .number { (process.pid) }
                td {
                    .gauge {
                        span { (process.memory_bytes) }
                        (bar(process.memory_bytes.0, record.memory.limit_bytes.0))
                    }
                }
            }
        }
    });
    parts::table(&["Command", ">Pid", "Memory"], "None was alive when its end was recorded.", rows)
}

fn steps(record: &Record) -> Markup {
    let moments = report::moments(record);
    let start = record.timeline.started.or(moments.first().map(|it| it.0)).unwrap_or_default();
    let offset = |at: Timestamp| format!("{:+.6}s", (at.0 as f64 - start.0 as f64) / 1e6);
    html! {
        ol .steps { @for (at, what) in &moments {
            li { time datetime=(at) title=(at) { (offset(*at)) } span { (text::line(what)) } }
        } }
    }
}
