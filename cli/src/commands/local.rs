//! `heddle local`

use std::path::PathBuf;

use anyhow::Result;
use heddle_proto::{
    Bytes, Cpus,
    daemon::config::{Kind, Source},
};
use serde_json::json;

use crate::{
    cluster::{Cluster, Shape},
    console,
    flags::values,
    report::{Page, Table},
};

/// Start, stop or inspect the cluster that runs on this machine
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle local start --nodes 3 --node-mem 2G
  heddle local status
  heddle local stop

It starts by itself with the first command that needs it, and exits after ten idle minutes.
Its state and logs are in HEDDLE_HOME. The default is /var/lib/heddle-local for root, and
$XDG_STATE_HOME/heddle or ~/.local/state/heddle for others.")]
pub struct Local {
    #[command(subcommand)]
    action: Action,
    /// Print one object, with the `daemons` that run afterwards
    #[arg(long, global = true, display_order = 90)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    Start(Start),
    /// Kill its jobs, end its daemons and forget its shape. Records and logs stay
    #[command(after_help = "Examples:\n  heddle local stop")]
    Stop,
    /// List its daemons, and start none
    #[command(after_help = "Examples:\n  heddle local status --json | jq '.daemons[].pid'")]
    Status,
}

/// Start it, or whichever of its daemons is down
#[derive(Default, PartialEq, clap::Args)]
#[command(after_help = "Examples:
  heddle local start --nodes 3 --node-mem 2G --node-cpus 2
  echo 'containers.observe_only = true' > node.toml; heddle local start --agent-config node.toml

The shape is kept until `heddle local stop`: with no options, it starts as it was.")]
struct Start {
    /// How many nodes, up to 64 [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
    nodes: Option<u32>,
    /// The memory that each node offers [default: the machine's, less a reserve]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = values::size)]
    node_mem: Option<Bytes>,
    /// The CPUs that each node offers [default: all]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    node_cpus: Option<Cpus>,
    /// A TOML file of scheduler settings [default: the built-in settings]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// A TOML file of node settings [default: the built-in settings]
    #[arg(long, value_name = "FILE")]
    agent_config: Option<PathBuf>,
}

impl Local {
    pub async fn execute(self) -> Result<()> {
        let mut idle = "is not running";
        match self.action {
            Action::Start(start) => {
                let shape = start.shape()?;
                Cluster::create()?.start(shape).await?;
            }
            Action::Stop => {
                if let Some(cluster) = Cluster::existing()?
                    && cluster.stop().await?
                {
                    idle = "has stopped";
                }
            }
            Action::Status => {}
        }
        let home = Cluster::home()?.display().to_string();
        let cluster = Cluster::existing()?;
        let daemons = cluster.as_ref().map(Cluster::daemons).transpose()?.unwrap_or_default();
        if self.json {
            let running = !daemons.is_empty();
            return console::print_json(
                &json!({ "home": home, "running": running, "daemons": daemons }),
            );
        }
        let mut page = Page::default();
        let state = match cluster {
            _ if daemons.is_empty() => idle,
            Some(cluster) if !cluster.is_whole(&cluster.saved_shape()?.unwrap_or_default())? => {
                "is partly down: `heddle local start` restarts the rest"
            }
            _ => "is running",
        };
        page.line(format_args!("The local cluster in {home} {state}."));
        if daemons.is_empty() {
            return console::print(page);
        }
        let rows = daemons
            .into_iter()
            .map(|it| [it.role.to_string(), it.pid.to_string(), it.node.unwrap_or_default()]);
        console::print(format_args!("{page}\n{}", Table::new(["ROLE", "PID", "NODE"]).rows(rows)))
    }
}

impl Start {
    /// `None` if no option asks for one.
    fn shape(self) -> Result<Option<Shape>> {
        if self == Self::default() {
            return Ok(None);
        }
        let source = Source::new(Kind::Agent, self.agent_config);
        let mut node: heddle_agent::Config = source.load()?;
        // Here the default is the other way round, so only the file itself can say no.
        let written: toml::Table = source.load()?;
        node.fetch.allow_loopback |=
            written.get("fetch").and_then(|it| it.get("allow_loopback")).is_none();
        node.memory = self.node_mem.or(node.memory);
        node.cpus = self.node_cpus.or(node.cpus);
        let scheduler = Source::new(Kind::Scheduler, self.scheduler_config).load()?;
        Ok(Some(Shape { nodes: self.nodes.unwrap_or(1), scheduler, node }))
    }
}
