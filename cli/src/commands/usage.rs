//! `heddle usage`

use anyhow::Result;
use heddle_proto::{
    Bytes, Resources, Timestamp, UserName, text,
    v1::{self, UsageKey},
};
use serde_json::{Value, json};

use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    flags::values,
    report::{self, Page, Table, size_cell, size_object},
};

const GIB_HOUR: f64 = 3600.0 * (1u64 << 30) as f64;

/// Set the memory and CPU that ended work asked for against what it used
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle usage
  heddle usage --by user --since 2026-03-01 --until 2026-04-01
  heddle usage --queue research --json | jq '.rows[] | {name, would_serve}'

The row that left the most memory unused is first. GIB-H and CPU-H are what was asked for, times
the hours that it was held, and each USED is the share of that: peaks for memory, and CPU time.
ASKED and PEAK are the largest of any container. KILLS counts those that passed their memory limit.
SERVES is memory / CPUs for all of the row, with a ? if a kill hid how much was needed.")]
pub struct Usage {
    /// What tells rows apart, with commas between
    #[arg(long, value_name = "KEY", value_delimiter = ',', ignore_case = true)]
    #[arg(default_value = "user,queue,name")]
    by: Vec<Key>,
    /// Only what ended since then: 2h (ago), 09:30, 2026-03-01 or '2026-03-01 09:30', in UTC
    /// [default: all that the audit keeps]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::moment)]
    since: Option<Timestamp>,
    /// Only what ended before then
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::moment)]
    until: Option<Timestamp>,
    /// Only what ran as this user [default: all that you may see]
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// Only what was in this queue, or below it [default: any]
    #[arg(long)]
    queue: Option<String>,
    /// Only jobs of this name
    #[arg(long)]
    name: Option<String>,
    /// Print an object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Key {
    User,
    Queue,
    Name,
}

impl Usage {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let key = |key: &Key| match key {
            Key::User => UsageKey::User,
            Key::Queue => UsageKey::Queue,
            Key::Name => UsageKey::Name,
        };
        let request = v1::ReportUsageRequest {
            by: self.by.iter().map(|it| key(it).into()).collect(),
            since_micros: self.since.unwrap_or_default().0,
            // The wire's 0 would mean no limit.
            until_micros: self.until.map_or(0, |until| until.0.max(1)),
            user: self.user.map(|user| user.to_string()).unwrap_or_default(),
            queue: self.queue.unwrap_or_default(),
            name: self.name.unwrap_or_default(),
        };
        let usage = client.call(async |stub| stub.report_usage(request.clone()).await).await?;
        if !self.json {
            return console::print(page(&usage));
        }
        console::print_json(&json!({
            "rows": usage.rows.iter().map(object).collect::<Value>(),
            "others": usage.others.as_ref().map(object),
            "unmeasured": usage.unmeasured,
        }))
    }
}

fn page(usage: &v1::ReportUsageResponse) -> Page {
    let header = [
        "USER",
        "QUEUE",
        "NAME",
        "CONTAINERS",
        "GIB-H",
        "USED",
        "CPU-H",
        "USED",
        "ASKED",
        "PEAK",
        "KILLS",
        "SERVES",
    ];
    let others = usage.others.clone().map(|sum| v1::Usage { name: "(all others)".into(), ..sum });
    let mut page = Table::new(header).rows(usage.rows.iter().chain(&others).map(cells));
    if usage.unmeasured > 0 {
        let containers = report::count(usage.unmeasured, "container is", "containers are");
        page.gap();
        page.line(format_args!("{containers} left out, because nothing was measured."));
    }
    page
}

fn cells(row: &v1::Usage) -> [String; 12] {
    let key = |key: &str| if key.is_empty() { "-".into() } else { text::shorten(key, 30) };
    let share = |used: f64, asked: f64| match asked > 0.0 {
        true => format!("{:.0}%", 100.0 * used / asked),
        false => "-".into(),
    };
    let Resources { memory, cpus } = row.would_serve.into();
    let doubt = if row.is_guess { "?" } else { "" };
    let cpus = if cpus.0 > 0 { cpus.to_string() } else { "-".into() };
    [
        key(&row.user),
        key(&row.queue),
        key(&row.name),
        row.containers.to_string(),
        format!("{:.2}", row.memory_asked_byte_seconds / GIB_HOUR),
        share(row.memory_peak_byte_seconds, row.memory_asked_byte_seconds),
        format!("{:.2}", row.cpu_asked_seconds / 3600.0),
        share(row.cpu_used_seconds, row.cpu_asked_seconds),
        size_cell(row.asked),
        Bytes(row.peak_memory_bytes).to_string(),
        row.memory_kills.to_string(),
        format!("{memory}{doubt} / {cpus}"),
    ]
}

fn object(row: &v1::Usage) -> Value {
    let key = |key: &String| Some(key.clone()).filter(|key| !key.is_empty());
    json!({
        "user": key(&row.user),
        "queue": key(&row.queue),
        "name": key(&row.name),
        "containers": row.containers,
        "tasks": row.tasks,
        "memory_kills": row.memory_kills,
        "seconds": row.seconds,
        "memory_asked_byte_seconds": row.memory_asked_byte_seconds,
        "memory_peak_byte_seconds": row.memory_peak_byte_seconds,
        "cpu_asked_seconds": row.cpu_asked_seconds,
        "cpu_used_seconds": row.cpu_used_seconds,
        "asked": size_object(row.asked),
        "peak_memory_bytes": row.peak_memory_bytes,
        "would_serve": size_object(row.would_serve),
        "is_guess": row.is_guess,
    })
}
