//! The queue tree, with what each queue is owed against what it holds.

use heddle_proto::{Bytes, Cpus, Resources, queue::depth, v1};
use heddle_report::lower_case;
use maud::{Markup, html};

use crate::console::{
    frame::Section,
    parts::{self, badge, narrowed, percent, words},
    visit::{Result, Visit},
};

/// A tree is best seen whole.
const ROWS: usize = 200;

pub async fn list(visit: Visit) -> Result {
    let queues = visit.queues().await?;
    let from: usize = visit.asked.parsed("from")?.unwrap_or(0);
    let whole = queues.first().and_then(|root| root.ceiling).unwrap_or_default();
    let row = |queue: &v1::Queue| {
        html! {
            tr data-key=(queue.path) {
                td { @for _ in 0..depth(&queue.path) { span .indent {} } (link(queue)) }
                td { (badge(&lower_case(queue.state().as_str_name()))) }
                td .wide { (memory(queue, whole)) }
                td .wide { (gauge(queue, whole, |it| it.millicpus, |it| Cpus(it).to_string())) }
                td .number { (queue.running_applications) }
                td .number { (queue.waiting_applications) }
                td .number { (queue.containers) }
            }
        }
    };
    let headings = ["Queue", "State", "Memory", "CPUs", ">Running", ">Held back", ">Containers"];
    let body = html! {
        h1 { "Queues" }
        p .lead { "Guarantee against use. A parent's figures include its children's." }
        .card {
            (parts::table(&headings, "There are no queues.",
                queues.iter().skip(from).take(ROWS).map(row)))
            (parts::pager(&visit.asked, "from", (from as u64, ROWS as u64), queues.len() as u64))
            p .legend {
                span .busy { "within its guarantee" } span .warn { "borrowed" }
                span .faint { "waited for" } span .tick { "guarantee" }
                span .track { "up to its ceiling" }
            }
        }
    };
    visit.page(Section::Queues, "Queues", body)
}

pub fn in_brief(queues: &[v1::Queue]) -> Markup {
    let whole = queues.iter().map(|it| Resources::from(it.ceiling)).max().unwrap_or_default();
    let row = |queue: &v1::Queue| {
        html! {
            tr data-key=(queue.path) {
                td { (link(queue)) } td .wide { (memory(queue, whole.into())) }
            }
        }
    };
    parts::table(&["Queue", "Memory"], "There are no queues.", queues.iter().map(row))
}

fn link(queue: &v1::Queue) -> Markup {
    let name = queue.path.rsplit('.').next().unwrap_or_default();
    html! {
        a href=(narrowed("/applications", "queue", &queue.path)) title=(queue.path) {
            (words(name))
        }
    }
}

fn memory(queue: &v1::Queue, whole: v1::Resources) -> Markup {
    gauge(queue, whole, |it| it.memory_bytes, |it| Bytes(it).to_string())
}

/// One resource of a queue, to the scale of the `whole` cluster.
fn gauge(
    queue: &v1::Queue,
    whole: v1::Resources,
    pick: fn(v1::Resources) -> u64,
    spell: fn(u64) -> String,
) -> Markup {
    let [used, guarantee, ceiling, demand, share] =
        [queue.used, queue.guarantee, queue.ceiling, queue.demand, queue.share]
            .map(|it| it.map_or(0, pick));
    let at = |amount| percent(amount, pick(whole));
    let layers = [
        ("track", ceiling),
        ("faint", used.saturating_add(demand).min(ceiling)),
        ("warn", used),
        ("busy", used.min(guarantee)),
    ];
    html! {
        .gauge title={ "Its ceiling is " (spell(ceiling)) ", and it is now due " (spell(share)) } {
            span {
                (spell(used))
                small {
                    " used, " (spell(guarantee)) " guaranteed"
                    @if demand > 0 { ", waits for " (spell(demand)) }
                }
            }
            svg .share aria-hidden="true" {
                @for (class, amount) in layers {
                    rect .(class) y="3" height="8" rx="2" width=(at(amount)) {}
                }
                line x1=(at(guarantee)) x2=(at(guarantee)) y2="14" {}
            }
        }
    }
}
