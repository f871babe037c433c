//! `heddle fit`

use anyhow::Result;
use heddle_proto::{Resources, v1};
use serde_json::{Value, json};

use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    flags::Shape,
    report::{Table, size_cell, size_object},
};

/// Say how many containers of a shape the nodes hold, and what is then stranded
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle fit --mem 9011M --cpus 4
  heddle fit --mem 16G --gpus 1 --json | jq .containers")]
pub struct Fit {
    #[command(flatten)]
    shape: Shape,
    /// Print an object
    #[arg(long)]
    json: bool,
}

impl Fit {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Everything).await?;
        let (resources, counts) = (Some(self.shape.size().into()), self.shape.counts());
        let request = v1::FitRequest { resources, counts };
        let fit = client.call(async |stub| stub.fit(request.clone()).await).await?;
        let in_all: u64 = fit.nodes.iter().map(|it| it.containers * u64::from(it.nodes)).sum();
        let now: u64 = fit.nodes.iter().map(|it| it.containers_now).sum();
        if self.json {
            return console::print_json(&json!({
                "size": size_object(fit.resources),
                "containers": in_all,
                "containers_now": now,
                "nodes": fit.nodes.iter().map(object).collect::<Vec<_>>(),
            }));
        }
        let header = ["NODES", "CAPACITY", "EACH HOLDS", "LIMITED BY", "STRANDED ON EACH"];
        let (size, table) =
            (Resources::from(fit.resources), Table::new(header).rows(fit.nodes.iter().map(cells)));
        console::print(format_args!(
            "Each gets {size}. The empty nodes hold {in_all}, and there is room for {now} now.\n\n{table}"
        ))
    }
}

fn object(fit: &v1::NodeFit) -> Value {
    json!({
        "nodes": fit.nodes,
        "capacity": size_object(fit.capacity),
        "containers": fit.containers,
        "limited_by": fit.limited_by,
        "stranded": size_object(fit.stranded),
        "containers_now": fit.containers_now,
    })
}

fn cells(fit: &v1::NodeFit) -> [String; 5] {
    [
        fit.nodes.to_string(),
        size_cell(fit.capacity),
        fit.containers.to_string(),
        fit.limited_by.clone(),
        size_cell(fit.stranded),
    ]
}
