//! Attempts in the containers that ran them, a lane to a container. Reuse shows as a long row.

use std::collections::BTreeMap;

use heddle_proto::{
    Timestamp,
    audit::Record,
    v1::{self, TaskOutcome},
};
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

pub struct Timeline(BTreeMap<String, Lane>);

#[derive(Default)]
struct Lane {
    node: String,
    life: Option<Period>,
    /// How it ended or stands, and the tone of that.
    state: Option<(String, &'static str)>,
    bars: Vec<Bar>,
}

#[derive(Clone, Copy)]
struct Bar {
    period: Period,
    tone: &'static str,
    first_task: u64,
    attempts: u64,
}

impl Timeline {
    pub fn new(ended: &[Record], live: &[v1::ContainerStatus], now: Timestamp) -> Self {
        let ended = ended.iter().map(|record| {
            let from = record.timeline.allocated.or(record.timeline.started);
            let life = from.map(|from| Period { from, to: record.ended });
            let state = Some((record.cause.to_string(), parts::record_tone(record)));
            (
                record.container.to_string(),
                Lane { node: parts::node_of(record).into(), life, state, bars: Vec::new() },
            )
        });
        let live = live.iter().map(|it| {
            let life = (it.started_micros > 0)
                .then_some(Period { from: Timestamp(it.started_micros), to: now });
            let state = Some((heddle_report::lower_case(it.state().as_str_name()), "busy"));
            (it.container.clone(), Lane { node: it.node.clone(), life, state, bars: Vec::new() })
        });
        Self(live.chain(ended).collect())
    }

    pub fn add(&mut self, results: &[v1::TaskResult]) {
        for result in results {
            let Some(end) = result.end.as_ref().filter(|end| end.started_micros > 0) else {
                continue;
            };
            let tone = match result.outcome() {
                TaskOutcome::Succeeded if end.number > 1 => "good",
                TaskOutcome::Succeeded => "busy",
                TaskOutcome::Failed | TaskOutcome::Retried => "bad",
                _ => "taken",
            };
            let period =
                Period { from: Timestamp(end.started_micros), to: Timestamp(end.ended_micros) };
            let bar = Bar {
                period,
                tone,
                first_task: end.id.as_ref().map_or(0, |id| id.index),
                attempts: 1,
            };
            self.0.entry(result.container.clone()).or_default().bars.push(bar);
        }
    }

    pub fn draw(self, asked: &Asked) -> Result<Markup> {
        let (first, total): (usize, _) = (asked.parsed("lane")?.unwrap_or(0), self.0.len());
        let lanes: Vec<_> = self.0.into_iter().skip(first).take(LANES).collect();
        let bars = || lanes.iter().flat_map(|(_, lane)| &lane.bars).map(|bar| bar.period);
        let has_tasks = bars().next().is_some();
        // The containers of a long job live far beyond the attempts that one page shows.
        let is_partial = bars().count() > BARS;
        let lives = lanes.iter().filter_map(|(_, lane)| lane.life).filter(|_| !is_partial);
        let whole = bars()
            .chain(lives)
            .reduce(|a, b| Period { from: a.from.min(b.from), to: a.to.max(b.to) });
        let Some(whole) = whole else { return Ok(html! { p .empty { "Nothing has started." } }) };
        let grain = 1.0 / (BARS / lanes.len()).min(BARS_IN_LANE) as f64;
        let left = |period: Period| format!("{:.2}%", 100.0 * whole.place(period.from));
        let width = |it: Period| {
            format!("{:.2}%", (100.0 * (whole.place(it.to) - whole.place(it.from))).max(0.2))
        };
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
                            rect .attempt.(bar.tone) x=(left(bar.period)) width=(width(bar.period))
                                height="18" {
                                title {
                                    "task " (bar.first_task)
                                    @if bar.attempts > 1 { " and " (bar.attempts - 1) " more" }
                                }
                            }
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
                span .bad { "failed" } span .taken { "preempted or lost" }
                span .track { "starting, idle or under way" }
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
fn joined(bars: &[Bar], whole: Period, grain: f64) -> Vec<Bar> {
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
