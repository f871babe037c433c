//! `heddle queues`

use anyhow::Result;
use heddle_proto::{queue::depth, v1};
use serde_json::{Value, json};

use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    report::{Table, lower_case, size_cell, size_object},
};

/// List the queues: what each is guaranteed, is due now, uses and waits for
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle queues
  heddle queues --json | jq '.[] | select(.demand.cpus > 0) | .path'

Each size is memory / CPUs. A parent's figures include its children's, and USED includes what is
reserved. HELD counts the applications that a limit on running ones holds back, and RUNNING the rest.")]
pub struct Queues {
    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

impl Queues {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let listed = client.call(async |stub| stub.list_queues(v1::ListQueuesRequest {}).await);
        let queues = listed.await?.queues;
        if self.json {
            return console::print_json(&queues.iter().map(object).collect::<Vec<_>>());
        }
        let header = [
            "QUEUE",
            "STATE",
            "GUARANTEE",
            "CEILING",
            "SHARE",
            "USED",
            "DEMAND",
            "RUNNING",
            "HELD",
        ];
        console::print(Table::new(header).rows(queues.iter().map(cells)))
    }
}

pub fn object(queue: &v1::Queue) -> Value {
    json!({
        "path": queue.path,
        "state": lower_case(queue.state().as_str_name()),
        "guarantee": size_object(queue.guarantee),
        "ceiling": size_object(queue.ceiling),
        "share": size_object(queue.share),
        "used": size_object(queue.used),
        "demand": size_object(queue.demand),
        "running_applications": queue.running_applications,
        "waiting_applications": queue.waiting_applications,
        "containers": queue.containers,
    })
}

fn cells(queue: &v1::Queue) -> [String; 9] {
    [
        "  ".repeat(depth(&queue.path)) + &queue.path,
        lower_case(queue.state().as_str_name()),
        size_cell(queue.guarantee),
        size_cell(queue.ceiling),
        size_cell(queue.share),
        size_cell(queue.used),
        size_cell(queue.demand),
        queue.running_applications.to_string(),
        queue.waiting_applications.to_string(),
    ]
}
