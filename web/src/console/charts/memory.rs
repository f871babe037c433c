//! A container's memory against its limit and ceiling, with what was done about it.
//!
//! A kill takes milliseconds, and a life may take hours, so the end gets a panel of its own.

use std::time::Duration;

use heddle_proto::{
    Bytes, Timestamp,
    audit::{Memory, Record, Sample},
};
use heddle_report::elapsed;
use maud::{Markup, html};

use super::{
    Period,
    history::{Mark, marks, samples},
    px,
};

const WIDTH: f64 = 1160.0;
const AXIS: f64 = 62.0;
const GAP: f64 = 28.0 + AXIS;
const PLOT: f64 = 210.0;
/// The height of one mark's label.
const ROW: f64 = 17.0;

struct Chart<'a> {
    record: &'a Record,
    samples: Vec<Sample>,
    /// Where the plot begins, below the labels.
    top: f64,
}

struct Panel<'a> {
    period: Period,
    /// The usage at its bottom, and at its top.
    scale: (Bytes, Bytes),
    left: f64,
    width: f64,
    marks: &'a [Mark],
    /// What its times are counted from, and a phrase for that.
    zero: (Timestamp, String),
}

pub fn draw(record: &Record) -> Markup {
    let (samples, marks) = (samples(record), marks(record));
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else {
        return html! { p .empty { "Its node recorded no history of its memory." } };
    };
    let end = marks.iter().map(|mark| mark.at).fold(last.at, Timestamp::max);
    let whole = Period { from: first.at, to: end + end.since(first.at) / 50 };
    let started = record.timeline.started.filter(|&at| at == first.at);
    let zero = (
        first.at,
        format!("since {}", if started.is_some() { "it started" } else { "the first sample" }),
    );
    let Memory { limit_bytes: limit, peak_bytes: peak, .. } = record.memory;
    let ceiling = record.settings.as_ref().map_or(limit, |it| it.ceiling_bytes);
    let most = samples.iter().map(|it| it.bytes).fold(ceiling.max(peak), Bytes::max);
    let scale = (Bytes(0), most.times(1.1));
    // The marks that would be lost in the last eighth.
    let (early, late) = marks.split_at(marks.partition_point(|mark| whole.place(mark.at) < 0.875));
    let panels = match late {
        [first, _, ..] => {
            let margin = (end.since(first.at) / 8).max(Duration::from_micros(10));
            let period = Period { from: first.at - margin * 3, to: end + margin };
            let width = (WIDTH - AXIS - GAP) * 0.58;
            let (left, phrase) = (
                AXIS + width + GAP,
                format!("the last {}, magnified", elapsed(end.since(first.at))),
            );
            let held = samples.iter().rfind(|sample| sample.at <= period.from);
            let near =
                (held.map_or(Bytes(0), |it| it.bytes.min(limit).times(0.85)), most.times(1.03));
            vec![
                Panel { period: whole, scale, left: AXIS, width, marks: early, zero },
                Panel {
                    period,
                    scale: near,
                    left,
                    width: WIDTH - left,
                    marks: late,
                    zero: (first.at, phrase),
                },
            ]
        }
        _ => vec![Panel {
            period: whole,
            scale,
            left: AXIS,
            width: WIDTH - AXIS,
            marks: &marks,
            zero,
        }],
    };
    let rows = panels.iter().map(|panel| panel.marks.len()).max().unwrap_or(0);
    let chart = Chart { record, samples, top: 8.0 + ROW * rows as f64 };
    let said = format!("Memory peaked at {peak}, against a limit of {limit}");
    html! {
        .padded.scroll { svg .memory role="img" aria-label=(said)
            viewBox={ "0 0 " (WIDTH) " " (chart.top + PLOT + 40.0) } {
            @if let [whole, end] = &panels[..] { (chart.lens(whole, end)) }
            @for panel in &panels { (chart.panel(panel)) }
            (chart.labels(&panels))
        } }
    }
}

impl Panel<'_> {
    fn x(&self, at: Timestamp) -> f64 {
        px(self.left + self.width * self.period.place(at))
    }

    fn right(&self) -> f64 {
        px(self.left + self.width)
    }

    fn levels(&self) -> impl Iterator<Item = Bytes> {
        let (Bytes(least), Bytes(most)) = self.scale;
        let step = (most.saturating_sub(least) / 6).max(1).next_power_of_two();
        (least.div_ceil(step)..=most / step).map(move |count| Bytes(count * step))
    }
}

impl Chart<'_> {
    fn y(&self, panel: &Panel, usage: Bytes) -> f64 {
        let (least, most) = panel.scale;
        let height =
            usage.saturating_sub(least).0 as f64 / most.saturating_sub(least).0.max(1) as f64;
        px(self.top + PLOT * (1.0 - height))
    }

    /// The limit, and the ceiling if that is known.
    fn limits(&self) -> (Bytes, Option<Bytes>) {
        (self.record.memory.limit_bytes, self.record.settings.as_ref().map(|it| it.ceiling_bytes))
    }

    /// A sample is taken when usage moves, so between samples it stays where it was.
    fn curve(&self, panel: &Panel) -> String {
        let (before, within) =
            self.samples.split_at(self.samples.partition_point(|it| it.at <= panel.period.from));
        let start = self.y(panel, before.last().map_or(Bytes(0), |sample| sample.bytes));
        let steps =
            within.iter().map(|it| format!("H{}V{}", panel.x(it.at), self.y(panel, it.bytes)));
        format!("M{} {start}{}", px(panel.left), steps.collect::<String>())
    }

    fn panel(&self, panel: &Panel) -> Markup {
        let (left, right, floor) = (px(panel.left), panel.right(), self.top + PLOT);
        let ((limit, ceiling), curve) = (self.limits(), self.curve(panel));
        let y = |usage| self.y(panel, usage);
        let level =
            |class: &str, y: f64| html! { line .(class) x1=(left) x2=(right) y1=(y) y2=(y) {} };
        html! {
            @for usage in panel.levels() {
                (level("grid", y(usage)))
                text x=(left - 8.0) y=(px(y(usage) + 4.0)) text-anchor="end" { (usage) }
            }
            @for (place, label) in panel.period.ticks(panel.zero.0, panel.width as u64 / 70) {
                text x=(px(left + place * panel.width)) y=(floor + 17.0)
                    text-anchor=(if place > 0.96 { "end" } else { "middle" }) { (label) }
            }
            text x=(px(left + panel.width / 2.0)) y=(floor + 36.0) text-anchor="middle" {
                (panel.zero.1)
            }
            @if let Some(ceiling) = ceiling {
                path .headroom d={ "M" (left) " " (y(limit)) "H" (right) "V" (y(ceiling)) "H" (left)
                    "z" } {}
                (level("bound bad", y(ceiling)))
            }
            path .area d={ (curve) "V" (floor) "H" (left) "z" } {}
            (level("bound warn", y(limit)))
            path .curve d=(curve) {}
            // Each label stands above those before it, and so crosses no line.
            @for (row, mark) in panel.marks.iter().enumerate() {
                @let (x, y) = (panel.x(mark.at), self.top - 6.0 - ROW * row as f64);
                @let (shift, anchor) = if x < AXIS + 90.0 { (8.0, "start") } else { (-8.0, "end") };
                g .mark.(mark.tone) {
                    line x1=(x) x2=(x) y1=(y) y2=(floor) {}
                    circle cx=(x) cy=(y) r="3.5" {}
                    text x=(px(x + shift)) y=(y + 4.0) text-anchor=(anchor) { (mark.label) }
                }
            }
        }
    }

    /// The peak is a level and not a point, since it is known exactly but its time is not.
    fn labels(&self, panels: &[Panel]) -> Markup {
        let ((limit, ceiling), peak) = (self.limits(), self.record.memory.peak_bytes);
        let (Some(first), Some(last)) = (panels.first(), panels.last()) else { return html! {} };
        let (x, y) = (first.left + 8.0, self.y(last, peak));
        let is_missed = self.samples.iter().all(|sample| sample.bytes.times(1.02) < peak);
        html! {
            text .label.warn x=(x) y=(px(self.y(first, limit) + 16.0)) { "limit " (limit) }
            @if let Some(ceiling) = ceiling {
                text .label.bad x=(x) y=(px(self.y(first, ceiling) - 6.0)) { "ceiling " (ceiling) }
            }
            @if is_missed {
                line .peak x1=(px(last.left)) x2=(last.right()) y1=(y) y2=(y) {}
                text .label.busy x=(px(last.left + last.width * 0.55)) y=(px(y - 5.0))
                    text-anchor="middle" { "peak " (peak) }
            }
        }
    }

    /// Shades the part of the whole that is magnified, and the panel that shows it.
    fn lens(&self, whole: &Panel, end: &Panel) -> Markup {
        let from = whole.x(end.period.from);
        html! {
            rect .lens x=(from) y=(self.top) width=(px(whole.right() - from))
                height=(px(self.y(whole, end.scale.0) - self.top)) {}
            rect .lens x=(px(end.left)) y=(self.top) width=(px(end.width)) height=(PLOT) {}
        }
    }
}
