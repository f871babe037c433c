//! `heddle nodes`

use anyhow::Result;
use heddle_proto::{Resources, v1};
use serde_json::{Value, json};

use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    report::{self, Page, Table, lower_case},
};

/// List the nodes, with their health, and what each offers and can enforce
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle nodes
  heddle nodes --json | jq '.[] | {name, lacks}'")]
pub struct Nodes {
    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

impl Nodes {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let nodes =
            client.call(async |stub| stub.list_nodes(v1::ListNodesRequest {}).await).await?.nodes;
        if self.json {
            return console::print_json(&nodes.iter().map(object).collect::<Vec<_>>());
        }
        let header = ["NAME", "STATE", "MODE", "PROBES", "CONTAINERS", "MEMORY", "CPUS", "KERNEL"];
        let mut notes = Page::default();
        nodes.iter().filter_map(report::health).for_each(|health| notes.line(health));
        let gap = if notes.is_empty() { "" } else { "\n" };
        let table = Table::new(header).rows(nodes.iter().map(cells));
        console::print(format_args!("{table}{gap}{notes}"))
    }
}

fn object(node: &v1::Node) -> Value {
    let (capacity, allocated) = (Resources::from(node.capacity), Resources::from(node.allocated));
    let host = node.host.clone().unwrap_or_default();
    json!({
        "name": node.name,
        "state": lower_case(node.state().as_str_name()),
        "health_report": Some(&node.health_report).filter(|report| !report.is_empty()),
        "mode": host.mode,
        "probes": host.probes,
        "lacks": host.lacks,
        "observe_only": host.observe_only,
        "kernel": host.kernel,
        "version": node.version,
        "containers": node.containers,
        "memory_bytes": capacity.memory,
        "cpus": capacity.cpus,
        "allocated_memory_bytes": allocated.memory,
        "allocated_cpus": allocated.cpus,
    })
}

fn cells(node: &v1::Node) -> [String; 8] {
    let (capacity, allocated) = (Resources::from(node.capacity), Resources::from(node.allocated));
    let host = node.host.clone().unwrap_or_default();
    [
        node.name.clone(),
        lower_case(node.state().as_str_name()),
        host.mode + if host.observe_only { ", observe-only" } else { "" },
        if host.probes { "yes" } else { "no" }.into(),
        node.containers.to_string(),
        format!("{} of {}", allocated.memory, capacity.memory),
        format!("{} of {}", allocated.cpus, capacity.cpus),
        host.kernel,
    ]
}
