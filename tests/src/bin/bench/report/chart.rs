//! Each value against its target, as an SVG.

use maud::html;

use super::{Row, figure};

const WIDTH: f64 = 920.0;
const LINE: f64 = 19.0;
const TOP: f64 = 52.0;
/// Where a value that just meets its target lies.
const CENTRE: f64 = 460.0;
/// The length of a factor of two. A bar ends at three of those.
const DOUBLING: f64 = 46.0;
const BLUE: &str = "#0969da";
const ORANGE: &str = "#c2410c";

/// It has a background of its own, since an image cannot tell the colour of its page.
pub fn draw<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    let bars: Vec<_> = rows.filter_map(|row| Some((&row.title, row.target.as_ref()?))).collect();
    let bottom = TOP + LINE * bars.len() as f64;
    let (left, right, height) = (CENTRE - 3.0 * DOUBLING, CENTRE + 3.0 * DOUBLING, bottom + 10.0);
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height)
            viewBox={ "0 0 " (WIDTH) " " (height) }
            font-family="sans-serif" font-size="12" fill="#1f2328" {
            title { "Each measure against its target" }
            rect width="100%" height="100%" rx="6" fill="#f6f8fa" {}
            g font-weight="bold" {
                text x=(CENTRE - 12.0) y="22" text-anchor="end" fill=(ORANGE) { "worse" }
                text x=(CENTRE + 12.0) y="22" fill=(BLUE) { "better" }
                text x=(right + 130.0) y="42" text-anchor="end" { "Measured" }
                text x=(right + 142.0) y="42" { "Target" }
            }
            @for step in -3..=3_i32 {
                @let x = CENTRE + f64::from(step) * DOUBLING;
                line x1=(x) x2=(x) y1=(TOP - 4.0) y2=(bottom)
                    stroke=(if step == 0 { "#1f2328" } else { "#d1d9e0" }) {}
                text x=(x) y="42" text-anchor="middle" {
                    @match step.abs() {
                        0 => "target",
                        3 => "≥8×",
                        doublings => { (1 << doublings) "×" }
                    }
                }
            }
            @for (index, (title, target)) in bars.iter().enumerate() {
                @let length = (target.margin().log2().clamp(-3.0, 3.0) * DOUBLING).round();
                @let colour = if target.holds() { BLUE } else { ORANGE };
                "\n"
                g transform={ "translate(0 " (TOP + LINE * index as f64 + 13.0) ")" } {
                    text x=(left - 10.0) text-anchor="end" { (title.replace('`', "")) }
                    @if !target.is_spoiled {
                        rect x=(CENTRE + length.min(0.0)) y="-10" width=(length.abs().max(2.0))
                            height="12" fill=(colour) {}
                    }
                    text x=(right + 10.0) fill=(colour) font-weight="bold" { (target.verdict()) }
                    text x=(right + 130.0) text-anchor="end" { (figure(target.value)) }
                    text x=(right + 142.0) { (target) }
                }
            }
        }
    };
    svg.into_string() + "\n"
}
