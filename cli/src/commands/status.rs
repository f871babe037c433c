//! `heddle status`

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use heddle_proto::{Timestamp, v1};
use serde_json::{Value, json};

use super::ps::Row;
use crate::{
    client::{Client, Server, Target},
    cluster::Need,
    console, dag,
    link::Stub,
    report::{self, Page, lower_case},
};

/// Show the schedulers, or one application's attempts, progress and final status
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle status
  heddle status last
  heddle status application_1727700000000_0042 --json | jq .final_status")]
pub struct Status {
    /// An application, or `last` [default: the cluster]
    id: Option<Target>,
    /// Print an object
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let Some(id) = self.id else { return self.of_cluster(&client).await };
        let known = client.explain(id).await?.0;
        let application = known.with_context(|| format!("only records of {id} are kept"))?;
        if !self.json {
            let mut page = report::status(&application, Timestamp::now());
            dag::add_vertices(&mut page, &application);
            return console::print(page);
        }
        let mut object = json!(Row::of(&application));
        object["attempts"] = application.attempts.iter().map(attempt).collect();
        object["vertices"] = dag::vertex_objects(&application);
        console::print_json(&object)
    }

    async fn of_cluster(&self, client: &Client) -> Result<()> {
        let ask = async |it: &mut Stub| it.get_cluster(v1::GetClusterRequest {}).await;
        let mut cluster = client.call(ask).await?;
        // A standby knows only who the schedulers are, so the others get a turn.
        for _ in 1..client.destination().addresses.len() {
            if !cluster.is_leader {
                client.move_on();
                cluster = client.attempt(ask).await.ok().transpose()?.unwrap_or(cluster);
            }
        }
        let leader = Some(cluster.leader.clone()).filter(|leader| !leader.is_empty());
        let mut nodes = BTreeMap::<_, u64>::new();
        if cluster.is_leader {
            let listed = client.call(async |it| it.list_nodes(v1::ListNodesRequest {}).await);
            for node in listed.await?.nodes {
                *nodes.entry(lower_case(node.state().as_str_name())).or_default() += 1;
            }
        }
        if self.json {
            return console::print_json(&json!({
                "leader": leader,
                "standbys": cluster.standbys,
                "epoch": cluster.is_leader.then_some(cluster.epoch),
                "version": cluster.version,
                "caller": cluster.is_leader.then_some(&cluster.caller),
                "nodes": cluster.is_leader.then_some(&nodes),
            }));
        }
        let or_none =
            |lines: Vec<String>| if lines.is_empty() { vec!["none".into()] } else { lines };
        let mut page = Page::default();
        let role =
            if cluster.is_leader { format!("epoch {}", cluster.epoch) } else { "a standby".into() };
        page.line(format_args!("Heddle {}, {role}", cluster.version));
        page.field("Leader", or_none(leader.into_iter().collect()));
        page.field("Standbys", or_none(cluster.standbys));
        if cluster.is_leader {
            page.field(
                "Nodes",
                or_none(nodes.iter().map(|(state, n)| format!("{n} {state}")).collect()),
            );
            page.field("You", [cluster.caller]);
        }
        console::print(page)
    }
}

fn attempt(attempt: &v1::MasterAttempt) -> Value {
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    json!({
        "attempt": attempt.id,
        "container": given(&attempt.container),
        "started": Timestamp(attempt.started_micros),
        "ended": (attempt.ended_micros > 0).then_some(Timestamp(attempt.ended_micros)),
        "outcome": given(&attempt.outcome),
    })
}
