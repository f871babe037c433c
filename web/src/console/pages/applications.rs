//! The list of applications.

use heddle_proto::{
    Timestamp,
    v1::{self, ApplicationKind, ApplicationState, FinalStatus},
};
use heddle_report::{self as report, lower_case};
use maud::{Markup, html};
use tonic::Status;

use crate::console::{
    frame::Section,
    parts::{self, ROWS, badge, choice, input, words},
    visit::{Result, Visit},
};

const STATES: [&str; 5] = ["accepted", "running", "finished", "failed", "killed"];
const KINDS: [&str; 4] = ["container", "job", "session", "master"];

pub async fn list(visit: Visit) -> Result {
    let asked = &visit.asked;
    let named = |key: &str| format!("APPLICATION_{key}_{}", asked.get(key)).to_uppercase();
    let (state, kind) = (
        ApplicationState::from_str_name(&named("state")),
        ApplicationKind::from_str_name(&named("kind")),
    );
    if state.is_none() != asked.get("state").is_empty()
        || kind.is_none() != asked.get("kind").is_empty()
    {
        return Err(Status::invalid_argument("there is no such state or kind").into());
    }
    let request = v1::ListApplicationsRequest {
        // The live ones are listed without reading the store.
        all: !matches!(state, Some(ApplicationState::Accepted | ApplicationState::Running)),
        limit: ROWS as u32 + 1,
        before: asked.get("before").into(),
        states: state.into_iter().map(i32::from).collect(),
        user: asked.get("user").into(),
        queue: asked.get("queue").into(),
        kind: kind.unwrap_or_default().into(),
    };
    let found = visit.applications(request).await;
    let body = html! {
        h1 { "Applications" }
        (parts::filters(&[
            input(asked, "user", "User"),
            input(asked, "queue", "Queue"),
            choice(asked, "state", "State", ("any", &STATES)),
            choice(asked, "kind", "Kind", ("any", &KINDS)),
        ]))
        .card { @match &found {
            Ok(found) => {
                (rows(found, visit.now()))
                @if found.len() > ROWS {
                    nav .pager {
                        a rel="next" href=(asked.with("before", &found[ROWS - 1].id)) { "Older" }
                    }
                }
            }
            Err(problem) => p .empty.bad { (words(problem.message())) },
        } }
    };
    visit.page(Section::Applications, "Applications", body)
}

/// A master may finish in good order, and say that it failed.
pub fn state(application: &v1::Application) -> String {
    match (application.state(), application.final_status()) {
        (ApplicationState::Finished, FinalStatus::Failed) => "failed".into(),
        (state, _) => lower_case(state.as_str_name()),
    }
}

pub fn rows(applications: &[v1::Application], now: Timestamp) -> Markup {
    let row = |it: &v1::Application| {
        html! {
            tr data-key=(it.id) {
                td { (parts::application_link(&it.id)) }
                td { (badge(&state(it))) }
                td .prose { b { (words(&it.name)) } " " small { (words(&remark(it))) } }
                td { (lower_case(it.kind().as_str_name())) }
                td { (it.user) }
                td { (words(&it.queue)) }
                td .number { (it.containers) }
                td .number { (parts::ago(Timestamp(it.submitted_micros), now)) }
            }
        }
    };
    let headings =
        ["Application", "State", "Name", "Kind", "User", "Queue", ">Containers", ">Submitted"];
    parts::table(&headings, "None that you may see.", applications.iter().take(ROWS).map(row))
}

fn remark(application: &v1::Application) -> String {
    match &application.job {
        _ if !application.waiting_for.is_empty() => {
            format!("waits for {}", application.waiting_for)
        }
        Some(progress) => report::score(progress),
        None if application.cause.is_empty() => String::new(),
        None => format!("{}, status {}", application.cause, application.exit_status),
    }
}
