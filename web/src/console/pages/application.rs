//! One application: how it stands, its graph, and what ran where.

use axum::{Form, extract::Path, response::Redirect};
use heddle_proto::{
    ApplicationId, Timestamp,
    audit::Record,
    text,
    v1::{self, ApplicationKind},
};
use heddle_report::{self as report, Attempt};
use maud::{Markup, html};

use super::applications;
use crate::console::{
    charts::{graph::Graph, timeline::Timeline},
    frame::Section,
    parts::{self, ROWS, badge, bar, card, narrowed, tile, words},
    visit::{Asked, Result, Visit, parse},
};

/// How many of a job's attempts one page reads.
pub const WINDOW: u64 = 5000;
/// Results carry their tasks' output, so fewer are read where that is long.
const MAX_BATCHES: usize = 32;
const LATEST: usize = 20;

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result {
    let id: ApplicationId = parse(&id)?;
    let (found, mut records) = visit.explain(id).await?;
    records.sort_by_key(Record::succeeded);
    let mut timeline = Timeline::new(&records, &found.containers, visit.now());
    let Some(application) = found.application else {
        let body = html! {
            h1 { (id) } p .lead { "Only its records are still kept." } (ended(&visit, id, &records))
        };
        return visit.page(Section::Applications, &id.to_string(), body);
    };
    let attempts = match (application.kind(), &application.job) {
        (ApplicationKind::Job, Some(progress)) => {
            Some(Attempts::read(&visit, id, progress.attempts).await?)
        }
        _ => None,
    };
    timeline.add(attempts.as_ref().map_or(&[], |attempts| &attempts.results));
    let live = v1::ListContainersRequest {
        application: id.to_string(),
        limit: ROWS as u32,
        ..Default::default()
    };
    let live = visit.containers(live).await?;
    let only = records.first().filter(|_| application.kind() == ApplicationKind::Container);
    let sentence = only.map(report::sentence).or(report::stuck(&application));
    let pager = attempts.as_ref().map(|it| it.pager(&visit.asked)).unwrap_or_default();
    let status = report::status(&application, visit.now());
    let body = html! {
        .heading {
            div {
                p .crumbs {
                    a href="/applications" { "Applications" } span .id { (id) }
                    (badge(&applications::state(&application)))
                }
                h1 { (text::line(&sentence.unwrap_or_else(|| report::standing(&application)))) }
            }
            .actions {
                @if let Some(record) = only {
                    a .button href={ "/containers/" (record.container) } { "How it ended" }
                }
                @if let Some(own) = &application.container {
                    a .button href={ "/containers/" (own.container) "/logs" } { "Logs" }
                }
                @if application.ended_micros == 0 { (kill_form(id)) }
            }
        }
        (figures(&application, visit.now()))
        .columns {
            (card("Graph", html! {}, Graph::of(&application).draw()))
            (card("Details", html! {}, parts::facts(&status, &[])))
        }
        (card("Timeline by container", pager, timeline.draw(&visit.asked)?))
        @if live.total > 0 { (card("Live containers", html! {}, parts::live_containers(&live))) }
        @if !records.is_empty() { (ended(&visit, id, &records)) }
        @if let Some(attempts) = &attempts {
            (card("Attempts", html! { "Failures first, then the latest" }, attempts.table()))
        }
    };
    visit.page(Section::Applications, &application.name, body)
}

fn ended(visit: &Visit, id: ApplicationId, records: &[Record]) -> Markup {
    let all = html! { a href=(narrowed("/audit", "application", &id.to_string())) { "See all" } };
    card(
        "Ended containers",
        all,
        parts::records(&records[..records.len().min(LATEST)], visit.now(), ""),
    )
}

fn figures(application: &v1::Application, now: Timestamp) -> Markup {
    let Some(job) = &application.job else { return html! {} };
    let end = if application.ended_micros > 0 { Timestamp(application.ended_micros) } else { now };
    let rate = format!("{:.1}%", 100.0 * job.reused as f64 / job.attempts.max(1) as f64);
    html! {
        dl .tiles data-key="figures" {
            (tile("Tasks succeeded", job.succeeded, html! {
                "of " (job.tasks) (bar(job.succeeded, job.tasks))
            }))
            (tile("Tasks failed", job.failed, html! { (job.cancelled) " did not finish" }))
            (tile("Reuse", rate, html! {
                "of " (job.attempts) " attempts" (bar(job.reused, job.attempts))
            }))
            (tile("Containers launched", job.containers, html! {
                (application.containers) " held now"
            }))
            (tile("Time", report::elapsed(end.since(Timestamp(application.submitted_micros))),
                html! { "since it was submitted" }))
        }
    }
}

/// Some of a job's attempts, in the order that they ended.
pub struct Attempts {
    pub results: Vec<v1::TaskResult>,
    pub from: u64,
    pub total: u64,
}

impl Attempts {
    async fn read(visit: &Visit, job: ApplicationId, total: u64) -> Result<Self> {
        let from = visit.asked.parsed("from")?.unwrap_or(total.saturating_sub(WINDOW));
        let request = v1::WatchTasksRequest { target: job.to_string(), skip: from, follow: false };
        let mut batches = visit.scheduler().watch_tasks(request).await?.into_inner();
        let mut results = Vec::new();
        for _ in 0..MAX_BATCHES {
            let Some(batch) = batches.message().await? else { break };
            results.extend(batch.results);
            if results.len() as u64 >= WINDOW {
                results.truncate(WINDOW as usize);
                break;
            }
        }
        Ok(Self { results, from, total })
    }

    pub fn pager(&self, asked: &Asked) -> Markup {
        let read = self.results.len() as u64;
        let size =
            if read > 0 && self.from.saturating_add(read) < self.total { read } else { WINDOW };
        parts::pager(asked, "from", (self.from, size), self.total)
    }

    pub fn table(&self) -> Markup {
        let mut shown: Vec<_> = self.results.iter().rev().collect();
        shown.sort_by_key(|result| result.cause.is_empty());
        let row = |result: &&v1::TaskResult| {
            let attempt = Attempt::of(result);
            let [task, number, outcome, time, cpu, peak, .., note] = attempt.cells();
            let container = attempt.container.unwrap_or_default();
            let stdout = result.end.as_ref().and_then(|end| end.stdout.as_ref());
            html! {
                tr data-key={ (task) "." (number) } {
                    td .number { (task) } td .number { (number) } td { (badge(&outcome)) }
                    @for figure in [time, cpu, peak] { td .number { (figure) } }
                    td { (parts::container_link(container)) }
                    td .prose { (words(&note)) }
                    td { @if let Some(stdout) = stdout.filter(|it| it.length > 0) {
                        a href={ "/containers/" (container) "/logs?name=stdout&from="
                            (stdout.offset) } { "output" }
                    } }
                }
            }
        };
        let headings =
            [">Task", ">Try", "Outcome", ">Time", ">CPU", ">Peak", "Container", "Note", "Log"];
        parts::table(&headings, "No attempt has ended.", shown.iter().take(LATEST).map(row))
    }
}

fn kill_form(id: ApplicationId) -> Markup {
    html! {
        details .kill data-key="kill" {
            summary .button { "Kill…" }
            form .card method="post" action={ "/applications/" (id) "/kill" } {
                label { "Why, for the record" input name="reason" maxlength="256"; }
                button .danger { "Kill it" }
            }
        }
    }
}

#[derive(serde::Deserialize)]
pub struct Kill {
    #[serde(default)]
    reason: String,
}

pub async fn kill(
    visit: Visit,
    Path(id): Path<String>,
    Form(form): Form<Kill>,
) -> Result<Redirect> {
    let id: ApplicationId = parse(&id)?;
    visit.scheduler().kill(v1::KillRequest { target: id.to_string(), reason: form.reason }).await?;
    Ok(Redirect::to(&format!("/applications/{id}")))
}
