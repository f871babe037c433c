//! Attempts in the containers that ran them, a lane to a container. Reuse shows as a long row.

use std::collections::{BTreeMap, HashSet};

use heddle_proto::{
    Timestamp,
    audit::Record,
    v1::{self, TaskOutcome},
};
use heddle_report::dag::{Graph, Run, TaskName};
use maud::{Markup, html};

use super::Period;
use crate::console::{
    parts,
    visit::{Asked, Result},
};

const LANES: usize = 30;
/// Neighbours are joined so that all lanes together have about this many bars at most.
const BARS: usize = 1200;
/// And so that one lane has no more than can be told apart.
const BARS_IN_LANE: usize = 250;
/// How many letters fit across a plot at its narrowest.
const LETTERS: f64 = 60.0;

pub struct Timeline<'a>(BTreeMap<String, Lane<'a>>);

#[derive(Default)]
struct Lane<'a> {
    node: String,
    life: Option<Period>,
    /// How it ended or stands, and the tone of that.
    state: Option<(String, &'static str)>,
    bars: Vec<Bar<'a>>,
    /// From when it was given the task in hand until now, and what it is doing.
    under_way: Option<(Period, String)>,
}

#[derive(Clone, Copy)]
struct Bar<'a> {
    period: Period,
    fetching: Period,
    tone: &'static str,
    first_task: TaskName<'a>,
    kind: &'static str,
    outcome: &'static str,
    attempts: u64,
}

impl Bar<'_> {
    fn title(&self) -> String {
        match self.attempts {
            1 => format!("{} ({}) {}", self.first_task, self.kind, self.outcome),
            many => format!("{} and {} more", self.first_task, many - 1),
        }
    }

    /// As much of its name as it has room for.
    fn label(&self, whole: Period) -> Option<String> {
        let (task, room) = (self.first_task, LETTERS * whole.share(self.period));
        let full = (self.kind != "first").then(|| format!("{task} {}", self.kind));
        let mut labels = full.into_iter().chain([task.to_string()]);
        labels.find(|label| self.attempts == 1 && (label.len() as f64) < room)
    }
}

impl<'a> Timeline<'a> {
    pub fn new(ended: &[Record], live: &[v1::ContainerStatus], now: Timestamp) -> Self {
        let ended = ended.iter().map(|record| {
            let from = record.timeline.allocated.or(record.timeline.started);
            let life = from.map(|from| Period { from, to: record.ended });
            let state = Some((record.cause.to_string(), parts::record_tone(record)));
            (
                record.container.to_string(),
                Lane { node: parts::node_of(record).into(), life, state, ..Lane::default() },
            )
        });
        let live = live.iter().map(|it| {
            let life = (it.started_micros > 0)
                .then_some(Period { from: Timestamp(it.started_micros), to: now });
            let state = Some((heddle_report::lower_case(it.state().as_str_name()), "busy"));
            let under_way = life.filter(|_| it.assigned_micros > 0).map(|life| {
                let from = life.from.max(Timestamp(it.assigned_micros));
                (Period { from, ..life }, parts::words(&it.activity))
            });
            let lane = Lane { node: it.node.clone(), life, state, under_way, bars: Vec::new() };
            (it.container.clone(), lane)
        });
        Self(live.chain(ended).collect())
    }

    pub fn add(&mut self, job: &'a v1::Application, results: &[v1::TaskResult]) {
        let lost = results.iter().filter(|it| it.outcome() == TaskOutcome::OutputLost);
        let lost: HashSet<_> = lost.map(Run::of).map(|run| (run.index, run.attempt)).collect();
        for run in Run::all(job, results) {
            let is_reuse = run.result.end.as_ref().is_some_and(|end| end.number > 1);
            let (tone, outcome) = match run.result.outcome() {
                _ if lost.contains(&(run.index, run.attempt)) => ("taken", "lost its output"),
                TaskOutcome::Succeeded => (if is_reuse { "good" } else { "busy" }, "succeeded"),
                TaskOutcome::Failed | TaskOutcome::Retried => ("bad", "failed"),
                _ => ("taken", "was killed"),
            };
            let bar = Bar {
                period: Period { from: Timestamp(run.started), to: Timestamp(run.ended) },
                fetching: Period { from: Timestamp(run.fetching), to: Timestamp(run.started) },
                tone,
                first_task: Graph::of(job).task(run.index),
                kind: run.kind(),
                outcome,
                attempts: 1,
            };
            let lane = self.0.entry(run.result.container.clone()).or_default();
            lane.node.clone_from(&run.result.node);
            // A task that was queued begins only when the one ahead of it has ended.
            if let Some((period, _)) = &mut lane.under_way {
                period.from = period.from.max(bar.period.to).min(period.to);
            }
            lane.bars.push(bar);
        }
    }

    pub fn draw(self, asked: &Asked) -> Result<Markup> {
        let (first, total): (usize, _) = (asked.parsed("lane")?.unwrap_or(0), self.0.len());
        let lanes: Vec<_> = self.0.into_iter().skip(first).take(LANES).collect();
        let bars = || lanes.iter().flat_map(|(_, lane)| &lane.bars).map(|bar| bar.period);
        let is_busy = lanes.iter().any(|(_, lane)| lane.under_way.is_some());
        let has_tasks = is_busy || bars().next().is_some();
        // The containers of a long job live far beyond the attempts that one page shows.
        let is_partial = bars().count() > BARS;
        let lives = lanes.iter().filter_map(|(_, lane)| lane.life).filter(|_| !is_partial);
        let whole = bars()
            .chain(lives)
            .reduce(|a, b| Period { from: a.from.min(b.from), to: a.to.max(b.to) });
        let Some(whole) = whole else { return Ok(html! { p .empty { "Nothing has started." } }) };
        let grain = 1.0 / (BARS / lanes.len()).min(BARS_IN_LANE) as f64;
        let left = |period: Period| format!("{:.2}%", 100.0 * whole.place(period.from));
        let width = |it: Period| format!("{:.2}%", (100.0 * whole.share(it)).max(0.2));
        Ok(html! {
            .scroll { table .lanes {
                thead { tr {
                    th { "Container" } th { "Node" } @if has_tasks { th .number { "Attempts" } }
                    th .plot { (axis(whole)) }
                    th { "State" }
                } }
                tbody { @for (id, lane) in &lanes { tr data-key=(id) {
                    td { (parts::container_link(id)) }
                    td { (parts::node_link(&lane.node)) }
                    @if has_tasks { td .number { (lane.bars.len()) } }
                    td .plot { svg aria-hidden="true" {
                        @if let Some(life) = lane.life {
                            @let state = lane.state.as_ref().filter(|_| !has_tasks);
                            @let tone = state.map_or("track", |it| it.1);
                            rect .(tone) x=(left(life)) width=(width(life)) y="5" height="8" {}
                        }
                        @for bar in joined(&lane.bars, whole, grain) {
                            @if whole.share(bar.fetching) > grain {
                                rect .faint x=(left(bar.fetching)) width=(width(bar.fetching))
                                    y="5" height="8" {}
                            }
                            rect .attempt.(bar.tone) x=(left(bar.period)) width=(width(bar.period))
                                height="18" { title { (bar.title()) } }
                            @if let Some(label) = bar.label(whole) {
                                text .label x=(left(bar.period)) dx="4" y="13" { (label) }
                            }
                        }
                        @if let Some((period, doing)) = &lane.under_way {
                            rect .attempt.warn x=(left(*period)) width=(width(*period))
                                height="18" { title { (doing) } }
                        }
                    } }
                    td {
                        @if let Some((word, tone)) = &lane.state { span .badge.(tone) { (word) } }
                    }
                } } }
            } }
            (parts::pager(asked, "lane", (first as u64, LANES as u64), total as u64))
            @if has_tasks { p .legend {
                span .busy { "first in its container" } span .good { "in a reused container" }
                span .bad { "failed" } span .taken { "killed, or its output lost" }
                span .faint { "fetching inputs" }
                span .warn { "under way" }
                span .track { "starting or idle" }
            } }
        })
    }
}

fn axis(whole: Period) -> Markup {
    html! {
        svg aria-hidden="true" { @for (place, label) in whole.ticks(whole.from, 8) {
            text x=(format!("{:.2}%", 100.0 * place)) y="13" text-anchor="middle" { (label) }
        } }
    }
}

/// A bar that begins within a `grain` of the last one's beginning joins it, if they ended alike.
fn joined<'a>(bars: &[Bar<'a>], whole: Period, grain: f64) -> Vec<Bar<'a>> {
    let mut bars = bars.to_vec();
    bars.sort_by_key(|bar| bar.period.from);
    bars.dedup_by(|next, kept| {
        let joins = next.tone == kept.tone
            && whole.place(next.period.from) - whole.place(kept.period.from) < grain;
        if joins {
            (kept.period.to, kept.attempts) = (next.period.to, kept.attempts + 1);
        }
        joins
    });
    bars
}
