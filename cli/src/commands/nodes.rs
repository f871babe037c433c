//! `heddle nodes`

use std::time::Duration;

use anyhow::{Result, ensure};
use heddle_proto::{
    NodeName, Resources, Span,
    v1::{self, NodeState},
};
use serde_json::{Value, json};

use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    link::{Admin, Link},
    report::{self, Page, Table, lower_case},
};

const LOOK_PERIOD: Duration = Duration::from_millis(250);

/// List the nodes, with their health, and what each offers and can enforce
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle nodes
  heddle nodes drain worker-7 --timeout 1h --wait
  heddle nodes resume worker-7
  heddle nodes --json | jq '.[] | {name, lacks}'")]
pub struct Nodes {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print an array of objects
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give a node no more work, and let what it has come to an end (administrators)
    Drain {
        /// The node
        node: NodeName,
        /// End what still runs there after this long [default: never]
        #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
        timeout: Option<Span>,
        /// Return only once it is empty
        #[arg(long)]
        wait: bool,
    },
    /// Give work again to a node that was drained or set aside (administrators)
    Resume {
        /// The node
        node: NodeName,
    },
}

async fn list(client: &Client) -> Result<Vec<v1::Node>> {
    Ok(client.call(async |stub| stub.list_nodes(v1::ListNodesRequest {}).await).await?.nodes)
}

impl Action {
    /// Returns the node as it is afterwards.
    async fn execute(self, client: &Client) -> Result<v1::Node> {
        let (name, timeout, wait) = match self {
            Self::Drain { node, timeout, wait } => (node.to_string(), timeout, wait),
            Self::Resume { node } => {
                let request = v1::ResumeNodeRequest { node: node.to_string() };
                let resume = async |admin: &mut Admin| admin.resume_node(request.clone()).await;
                return client.call_on(Link::admin, resume).await;
            }
        };
        let request =
            v1::DrainNodeRequest { node: name, timeout_micros: timeout.map(Span::as_micros) };
        let drain = async |admin: &mut Admin| admin.drain_node(request.clone()).await;
        let mut node = client.call_on(Link::admin, drain).await?;
        // A node whose agent is away still has its containers, and is not shown as draining.
        while wait && node.containers > 0 {
            let (name, state) = (&node.name, node.state());
            let is_resumed =
                matches!(state, NodeState::Running | NodeState::Unhealthy | NodeState::Quarantined);
            ensure!(!is_resumed, "{name} was resumed before it was empty");
            tokio::time::sleep(LOOK_PERIOD).await;
            node = list(client).await?.into_iter().find(|it| it.name == node.name).unwrap_or(node);
        }
        Ok(node)
    }
}

impl Nodes {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let nodes = match self.action {
            Some(action) => vec![action.execute(&client).await?],
            None => list(&client).await?,
        };
        if self.json {
            return console::print_json(&nodes.iter().map(object).collect::<Vec<_>>());
        }
        let header = [
            "NAME",
            "STATE",
            "MODE",
            "PROBES",
            "CONTAINERS",
            "MEMORY",
            "CPUS",
            "KERNEL",
            "RACK",
            "HAS",
        ];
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
        "rack": node.rack,
        "labels": node.labels,
        "counts": node.counts,
        "allocated_counts": node.allocated_counts,
    })
}

fn cells(node: &v1::Node) -> [String; 10] {
    let (capacity, allocated) = (Resources::from(node.capacity), Resources::from(node.allocated));
    let host = node.host.clone().unwrap_or_default();
    let counts = node.counts.iter().map(|(name, count)| {
        format!("{} of {count} {name}", node.allocated_counts.get(name).unwrap_or(&0))
    });
    [
        node.name.clone(),
        lower_case(node.state().as_str_name()),
        host.mode + if host.observe_only { ", observe-only" } else { "" },
        if host.probes { "yes" } else { "no" }.into(),
        node.containers.to_string(),
        format!("{} of {}", allocated.memory, capacity.memory),
        format!("{} of {}", allocated.cpus, capacity.cpus),
        host.kernel,
        node.rack.clone(),
        counts.chain(node.labels.iter().cloned()).collect::<Vec<_>>().join(", "),
    ]
}
