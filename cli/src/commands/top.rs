//! `heddle top`

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, ensure};
use heddle_proto::{Bytes, Cpus, Span, Timestamp, UserName, v1};
use serde_json::{Value, json};

use super::{ps, queues};
use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    report::{lower_case, size_object},
    top::{self, Order, Scope, Screen, Snapshot},
};

const SHORTEST_INTERVAL: Span = Span::secs(1);

/// Watch queues, applications and containers, with what they use against their limits
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle top
  heddle top --queue research --sort percent
  heddle top --json | jq '.containers[] | select(.used.memory_bytes > .size.memory_bytes * 0.9)'

Keys: the arrows move, Tab goes to the next table, Enter explains the selected row, and q quits.
m, p, c, t and n sort by memory, percent of the limit, CPU, time and name, and r reverses the order.
Without a terminal it prints one frame.")]
pub struct Top {
    /// Only what runs as this user [default: all that you may see]
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// Only what is in this queue, or below it [default: any]
    #[arg(long)]
    queue: Option<String>,
    /// What to sort by at first
    #[arg(long, value_name = "KEY", ignore_case = true, default_value = "memory")]
    sort: Order,
    /// The time between two looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// Print one object, and exit
    #[arg(long)]
    json: bool,
}

fn interval(given: &str) -> Result<Duration> {
    let span: Span = given.parse()?;
    ensure!(span >= SHORTEST_INTERVAL, "{span} is too short: write {SHORTEST_INTERVAL} or more");
    Ok(span.0)
}

impl Top {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let scope = Scope {
            user: self.user.map(|user| user.to_string()).unwrap_or_default(),
            queue: self.queue.unwrap_or_default(),
        };
        let snapshot = client.call(async |stub| Snapshot::take(stub, &scope).await).await?;
        if self.json {
            return console::print_json(&object(&snapshot));
        }
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        if is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return console::print(top::plain(&snapshot, self.sort));
        }
        top::watch(&client, &scope, self.interval, Screen::new(snapshot, self.sort)).await
    }
}

fn object(snapshot: &Snapshot) -> Value {
    let sums = snapshot.use_by_application();
    let application = |application: &v1::Application| {
        let mut object = json!(ps::Row::of(application));
        object["allocated"] = size_object(application.allocated);
        object["used"] = used(sums.get(&*application.id).copied());
        object
    };
    json!({
        "at": snapshot.at,
        "queues": snapshot.queues.iter().map(queues::object).collect::<Value>(),
        "applications": snapshot.applications.iter().map(application).collect::<Value>(),
        "containers": snapshot.containers.iter().map(container).collect::<Value>(),
        "container_count": snapshot.container_count,
    })
}

fn container(container: &v1::LiveContainer) -> Value {
    let status = container.status.clone().unwrap_or_default();
    json!({
        "container": status.container,
        "application": container.application,
        "name": container.name,
        "user": container.user,
        "queue": container.queue,
        "node": status.node,
        "state": lower_case(status.state().as_str_name()),
        "started": (status.started_micros > 0).then_some(Timestamp(status.started_micros)),
        "activity": Some(&status.activity).filter(|it| !it.is_empty()),
        "size": size_object(status.resources),
        "used": used(container.measurement),
    })
}

fn used(measurement: Option<v1::Measurement>) -> Value {
    measurement.map_or(
        Value::Null,
        |it| json!({ "memory_bytes": Bytes(it.memory_bytes), "cpus": it.millicpus.map(Cpus) }),
    )
}
