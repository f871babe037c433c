//! The cluster at a glance.

use std::collections::BTreeMap;

use heddle_proto::{Resources, queue::depth, v1};
use heddle_report::count;
use maud::{Markup, html};

use super::{applications, nodes, queues};
use crate::console::{
    frame::Section,
    parts::{self, badge, bar, card, narrowed, tile, tone},
    visit::{Result, Visit},
};

const FEW: usize = 6;
const MAX_CELLS: usize = 240;

pub async fn show(visit: Visit) -> Result {
    let (mut nodes, mut queues) = (visit.nodes().await?, visit.queues().await?);
    let live = v1::ListApplicationsRequest { limit: FEW as u32, ..Default::default() };
    let live = visit.applications(live).await?;
    let deaths =
        visit.records(v1::RecordFilter { failed: true, ..Default::default() }, FEW).await?;
    queues.retain(|queue| depth(&queue.path) == 1);
    queues.sort_by_key(|queue| std::cmp::Reverse(Resources::from(queue.used)));
    queues.truncate(FEW);

    let v1::GetClusterResponse { version, standbys, applications: counts, .. } = &visit.cluster;
    let all = |path: &str| html! { a href=(path) { "See all" } };
    let body = html! {
        h1 { "Cluster" }
        p .lead {
            "Heddle " (version)
            @if !standbys.is_empty() {
                ", with " (count(standbys.len() as u64, "standby", "standbys"))
            }
        }
        (totals(&nodes, counts.unwrap_or_default()))
        .columns {
            (card("Nodes", all("/nodes"), map(&mut nodes)))
            (card("Busiest queues", all("/queues"), queues::in_brief(&queues)))
        }
        (card("Live applications", all("/applications"), applications::rows(&live, visit.now())))
        (card("Latest deaths", all("/audit?only=failures"),
            parts::records(&deaths, visit.now(), "Nothing that you may see has failed.")))
    };
    visit.page(Section::Cluster, "Cluster", body)
}

fn totals(nodes: &[v1::Node], applications: v1::ApplicationCounts) -> Markup {
    let running: Vec<_> = nodes.iter().filter(|it| it.state() == v1::NodeState::Running).collect();
    let sum = |part: fn(&v1::Node) -> Option<v1::Resources>| {
        running.iter().fold(Resources::default(), |sum, node| sum + part(node).into())
    };
    let (held, capacity) = (sum(|node| node.allocated), sum(|node| node.capacity));
    let containers: u64 = nodes.iter().map(|node| u64::from(node.containers)).sum();
    html! {
        dl .tiles {
            (tile("Nodes running", running.len(), html! { "of " (nodes.len()) }))
            (nodes::granted(held, capacity))
            (tile("Containers", containers, html! { "on all nodes" }))
            (tile("Applications running", applications.running, html! {
                (applications.accepted) " waiting"
            }))
        }
    }
}

/// How many nodes are in each state, and a cell for each of the most troubled.
pub fn map(nodes: &mut [v1::Node]) -> Markup {
    nodes::trouble_first(nodes);
    let mut states = BTreeMap::<_, u64>::new();
    nodes.iter().for_each(|node| *states.entry(nodes::state(node)).or_default() += 1);
    html! {
        .padded {
            p .tally { @for (state, number) in &states {
                a href=(narrowed("/nodes", "state", state)) { b { (number) } " " (badge(state)) }
            } }
            .cells .few[nodes.len() <= 24] { @for node in nodes.iter().take(MAX_CELLS) {
                @let (held, capacity) =
                    (Resources::from(node.allocated), Resources::from(node.capacity));
                @let state = nodes::state(node);
                a .(tone(&state)) href={ "/nodes/" (node.name) } tabindex="-1"
                    title={ (node.name) " is " (state) ", with " (held.memory) " of "
                        (capacity.memory) " granted" } {
                    span { (node.name) small { (held.memory) } }
                    (bar(held.memory.0, capacity.memory.0))
                }
            } }
            @if nodes.len() > MAX_CELLS { small { "The " (MAX_CELLS) " that most need a look." } }
            @if nodes.is_empty() { small { "No node has joined." } }
        }
    }
}
