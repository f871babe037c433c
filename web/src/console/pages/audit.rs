//! The audit: how every container ended, and what administrators did.

use std::collections::VecDeque;

use heddle_proto::{Cause, Span, Timestamp, audit::Record, v1};
use maud::{Markup, html};
use strum::VariantNames;

use crate::console::{
    frame::Section,
    parts::{self, ROWS, choice, input, words},
    visit::{Asked, Result, Visit},
};

const MAX_ACTS: usize = 200;
const MAX_SKIPPED: usize = 5000;

fn heading(current: &str) -> Markup {
    html! {
        h1 { "Audit" }
        nav .tabs aria-label="Audit" {
            @for (name, path) in [("Containers", "/audit"), ("Acts and refusals", "/audit/acts")] {
                a href=(path) aria-current=[(path == current).then_some("page")] { (name) }
            }
        }
    }
}

pub async fn records(visit: Visit) -> Result {
    let (asked, found) = (&visit.asked, search(&visit).await);
    let body = html! {
        (heading("/audit"))
        (parts::filters(&[
            input(asked, "name", "Job name"),
            input(asked, "user", "User"),
            input(asked, "node", "Node"),
            input(asked, "application", "Application"),
            input(asked, "pid", "Pid"),
            choice(asked, "cause", "Cause", ("any", Cause::VARIANTS)),
            choice(asked, "only", "Show", ("all", &["failures"])),
            choice(asked, "within", "Within", ("any time", &["10m", "1h", "1d", "7d"])),
        ]))
        .card { @match &found {
            Ok(found) => {
                (parts::records(found, visit.now(), "No record that you may see matches."))
                @if let Some(link) = older(asked, found) {
                    nav .pager { a rel="next" href=(link) { "Older" } }
                }
            }
            Err(problem) => p .empty.bad { (words(problem.message())) },
        } }
    };
    visit.page(Section::Audit, "Audit", body)
}

async fn search(visit: &Visit) -> Result<Vec<Record>> {
    let asked = &visit.asked;
    let filter = v1::RecordFilter {
        user: asked.get("user").into(),
        node: asked.get("node").into(),
        application: asked.get("application").into(),
        name: asked.get("name").into(),
        pid: asked.parsed("pid")?.unwrap_or(0),
        causes: asked.parsed("cause")?.into_iter().collect(),
        since_micros: asked.parsed("within")?.map_or(0, |span: Span| (visit.now() - span.0).0),
        until_micros: asked.parsed("until")?.map_or(0, |until: Timestamp| until.0),
        failed: asked.get("only") == "failures",
    };
    // Records arrive a little out of order, so more are read than are shown.
    let skip = asked.parsed("skip")?.unwrap_or(0).min(MAX_SKIPPED);
    Ok(visit.records(filter, skip + 4 * ROWS).await?.into_iter().skip(skip).collect())
}

/// A lost node's containers all end at one instant, so a page may have to begin amid those.
fn older(asked: &Asked, found: &[Record]) -> Option<String> {
    let ended = found.get(ROWS)?.ended;
    let until = Timestamp(ended.0.saturating_add(1)).to_string();
    let before = asked.get("skip").parse().ok().filter(|_| asked.get("until") == until);
    let here = found[..ROWS].iter().filter(|record| record.ended == ended).count();
    let skip = here.saturating_add(before.unwrap_or(0));
    (skip <= MAX_SKIPPED).then(|| Asked::new(&asked.with("until", until)[1..]).with("skip", skip))
}

pub async fn acts(visit: Visit) -> Result {
    // Asking would only add a refusal to the list.
    let acts = match visit.cluster.caller.starts_with("administrator ") {
        true => Some(search_acts(&visit).await?),
        false => None,
    };
    let row = |act: &v1::Act| {
        html! {
            tr data-key=(act.at_micros) {
                td { (words(&act.caller)) }
                td { (words(&act.method)) " " @if act.refused { (parts::badge("refused")) } }
                td .prose {
                    (words(&act.detail))
                    @if act.repeats > 0 { small { " and " (act.repeats) " more" } }
                }
                td { (words(&act.origin)) }
                td .number { (parts::ago(Timestamp(act.at_micros), visit.now())) }
            }
        }
    };
    let body = html! {
        (heading("/audit/acts"))
        @if let Some(acts) = acts {
            (parts::filters(&[input(&visit.asked, "find", "Any words")]))
            .card {
                (parts::table(&["Caller", "Call", "Detail", "From", ">When"], "No act matches.",
                    acts.iter().map(row)))
            }
        } @else {
            .card { p .empty { "These are for administrators." } }
        }
    };
    visit.page(Section::Audit, "Acts and refusals", body)
}

/// The newest that match, first.
async fn search_acts(visit: &Visit) -> Result<VecDeque<v1::Act>> {
    let sought = visit.asked.get("find").to_lowercase();
    let request =
        v1::ListActsRequest { limit: if sought.is_empty() { MAX_ACTS as u32 } else { 0 } };
    let mut all = visit.viewer.administration().list_acts(request).await?.into_inner();
    let mut found = VecDeque::new();
    while let Some(act) = all.message().await? {
        let fields = [&act.caller, &act.method, &act.detail, &act.origin];
        if fields.iter().any(|field| field.to_lowercase().contains(&sought)) {
            found.push_front(act);
            found.truncate(MAX_ACTS);
        }
    }
    Ok(found)
}
