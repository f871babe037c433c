//! The nodes, and one of them.

use std::cmp::Reverse;

use axum::extract::Path;
use heddle_proto::{
    NodeName, Resources,
    v1::{self, NodeState},
};
use heddle_report::{self as report, Page};
use maud::{Markup, html};
use tonic::Status;

use crate::console::{
    frame::Section,
    parts::{self, ROWS, badge, bar, card, choice, input, narrowed, tile, words},
    visit::{Asked, Result, Visit, parse},
};

const STATES: [&str; 8] = [
    "running",
    "unhealthy",
    "quarantined",
    "disconnected",
    "lost",
    "decommissioning",
    "decommissioned",
    "shutdown",
];

pub fn state(node: &v1::Node) -> String {
    report::lower_case(node.state().as_str_name())
}

/// In thousandths.
fn failure_rate(node: &v1::Node) -> u64 {
    1000 * u64::from(node.recent_failures) / u64::from(node.recent_exits.max(1))
}

/// Equals keep their order, which is by name.
pub fn trouble_first(nodes: &mut [v1::Node]) {
    nodes.sort_by_key(|node| {
        let rank = match node.state() {
            NodeState::Running if node.health_report.is_empty() => 1,
            NodeState::Decommissioned | NodeState::Shutdown => 2,
            _ => 0,
        };
        (rank, Reverse(failure_rate(node)))
    });
}

pub async fn list(visit: Visit) -> Result {
    let body = listing(visit.nodes().await?, &visit.asked)?;
    visit.page(Section::Nodes, "Nodes", body)
}

pub fn listing(mut nodes: Vec<v1::Node>, asked: &Asked) -> Result<Markup> {
    let sought = asked.get("find").to_lowercase();
    nodes.retain(|node| {
        let mut names = [&node.name, &node.rack].into_iter().chain(&node.labels);
        names.any(|name| name.to_lowercase().contains(&sought))
            && (asked.get("state").is_empty() || asked.get("state") == state(node))
    });
    match asked.get("order") {
        "name" => {}
        "memory" => nodes.sort_by_key(|node| Reverse(Resources::from(node.allocated))),
        _ => trouble_first(&mut nodes),
    }
    let from: usize = asked.parsed("from")?.unwrap_or(0);
    let headings = [
        "Node",
        "State",
        "Memory granted",
        "CPUs granted",
        ">Containers",
        "Failed in the last hour",
        "Mode",
        "Health",
    ];
    Ok(html! {
        h1 { "Nodes" }
        (parts::filters(&[
            input(asked, "find", "Name, rack or label"),
            choice(asked, "state", "State", ("any", &STATES)),
            choice(asked, "order", "Order", ("trouble first", &["name", "memory"])),
        ]))
        .card {
            (parts::table(&headings, "No node matches.",
                nodes.iter().skip(from).take(ROWS).map(row)))
            (parts::pager(asked, "from", (from as u64, ROWS as u64), nodes.len() as u64))
        }
    })
}

fn row(node: &v1::Node) -> Markup {
    let (held, capacity) = (node.allocated.unwrap_or_default(), node.capacity.unwrap_or_default());
    html! {
        tr data-key=(node.name) {
            td { (parts::node_link(&node.name)) }
            td { (badge(&state(node))) }
            td { (parts::memory_meter(held.memory_bytes, capacity.memory_bytes)) }
            td { (parts::cpu_meter(held.millicpus, capacity.millicpus)) }
            td .number { (node.containers) }
            td { .gauge.failures {
                span { (node.recent_failures) small { " of " (node.recent_exits) } }
                (bar(failure_rate(node), 1000))
            } }
            td { (words(node.host.as_ref().map_or("", |host| &host.mode))) }
            td .prose {
                @if node.health_report.is_empty() { small { "no complaint" } }
                (words(&node.health_report))
            }
        }
    }
}

pub async fn show(visit: Visit, Path(name): Path<String>) -> Result {
    parse::<NodeName>(&name)?;
    let node = visit.nodes().await?.into_iter().find(|node| node.name == name);
    let node = node.ok_or_else(|| Status::not_found(format!("there is no node {name}")))?;
    let live =
        v1::ListContainersRequest { node: name.clone(), limit: ROWS as u32, ..Default::default() };
    let live = visit.containers(live).await?;
    let failures = v1::RecordFilter { node: name.clone(), failed: true, ..Default::default() };
    let deaths = visit.records(failures, 10).await?;
    let (held, capacity) = (Resources::from(node.allocated), Resources::from(node.capacity));
    let audit = html! { a href=(narrowed("/audit", "node", &name)) { "See its audit" } };
    let body = html! {
        p .crumbs { a href="/nodes" { "Nodes" } (badge(&state(&node))) }
        h1 { (name) }
        @if let Some(health) = report::health(&node) { p .callout.warn { (words(&health)) } }
        dl .tiles {
            (granted(held, capacity))
            (tile("Containers", node.containers, html! { "of all users" }))
            (tile("Failure rate", format!("{}%", failure_rate(&node) / 10), html! {
                (node.recent_failures) " of " (node.recent_exits) " in the last hour"
            }))
        }
        (card("Live containers", html! {}, parts::live_containers(&live)))
        (card("Latest deaths", audit,
            parts::records(&deaths, visit.now(), "Nothing that you may see has failed here.")))
        (card("Host", html! {}, parts::facts(&host(&node), &[])))
    };
    visit.page(Section::Nodes, &name, body)
}

pub fn granted(held: Resources, capacity: Resources) -> Markup {
    let Resources { memory, cpus } = capacity;
    html! {
        (tile("Memory granted", held.memory, html! {
            "of " (memory) (bar(held.memory.0, memory.0))
        }))
        (tile("CPUs granted", held.cpus, html! { "of " (cpus) (bar(held.cpus.0, cpus.0)) }))
    }
}

fn host(node: &v1::Node) -> Page {
    let (host, mut page) = (node.host.clone().unwrap_or_default(), Page::default());
    let mut counts: Vec<_> = node.counts.iter().collect();
    counts.sort();
    let granted = |name: &String| node.allocated_counts.get(name).copied().unwrap_or(0);
    let probes = if host.probes { "probes" } else { "sampling" };
    let observing = if host.observe_only { ", and it only observes" } else { "" };
    page.field("Mode", [format!("{}, with {probes}{observing}", host.mode)]);
    page.field("Lacks", host.lacks);
    page.field("Kernel", [host.kernel]);
    page.field("Agent", [node.version.clone()]);
    page.field("Rack", Some(node.rack.clone()).filter(|rack| !rack.is_empty()));
    page.field("Labels", node.labels.clone());
    page.field(
        "Resources",
        counts.iter().map(|(name, all)| format!("{name}: {} of {all}", granted(name))),
    );
    page
}
