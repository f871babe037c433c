//! One application: how it stands, its graph, and what ran where.

use axum::{Form, extract::Path, response::Redirect};
use heddle_proto::{
    ApplicationId, Timestamp,
    audit::Record,
    text,
    v1::{self, ApplicationKind},
};
use heddle_report as report;
use maud::{Markup, html};

use super::{applications, attempts::Attempts};
use crate::console::{
    charts::{graph::Graph, timeline::Timeline},
    frame::Section,
    parts::{self, ROWS, badge, bar, card, narrowed, tile},
    visit::{Result, Visit, parse},
};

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
    let (mut attempts, mut account) = (None, html! {});
    if application.kind() == ApplicationKind::Job {
        let read = attempts.insert(Attempts::read(&visit, &application).await?);
        timeline.add(&application, &read.results);
        account = read.account(&visit).await;
    }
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
    let has_vertices = !report::dag::Graph::of(&application).is_empty();
    let graph = card("Graph", html! {}, Graph::of(&application).draw());
    let details = card("Details", html! {}, parts::facts(&status, &[]));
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
        @if has_vertices { (graph) (account) } @else { .columns { (graph) (details) } }
        (card("Timeline by container", pager, timeline.draw(&visit.asked)?))
        @if live.total > 0 { (card("Live containers", html! {}, parts::live_containers(&live))) }
        @if let Some(attempts) = &attempts {
            (card("Attempts", html! { "Failures and retries first, then the latest" }, attempts.table()))
        }
        @if !records.is_empty() { (ended(&visit, id, &records)) }
        @if has_vertices { (details) }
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
