//! `heddle why`

use std::path::PathBuf;

use anyhow::{Context, Result};
use heddle_proto::{
    Timestamp,
    audit::Sealed,
    v1::{self, ApplicationKind},
};
use heddle_report::dag::Graph;
use serde_json::{Value, json};

use super::ps::Row;
use crate::{
    client::{Client, Server, Source, Target},
    console,
    dag::Explanation,
    report::{self, Page, Summary},
};

/// How many of an application's containers are named, live and ended.
const SHOWN: usize = 8;

/// Explain how a job ended and what to change, or why it still waits
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle why last
  heddle why application_1727700000000_0042
  heddle why container_1727700000000_0042_01_000001 --json | jq .cause
  sudo heddle why last --state-dir /var/lib/heddle/node")]
pub struct Why {
    /// An application, a container, or `last`: your newest job (in a node's files, the last to end)
    id: Target,
    /// Read this node's files [default: ask the scheduler]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Print the audit record. For an application, print its newest record with a `summary`
    #[arg(long)]
    json: bool,
}

impl Why {
    pub async fn execute(mut self, server: &Server) -> Result<()> {
        let source = Source::open(server, self.state_dir.take()).await?;
        let (application, records) = source.explain(self.id).await?;
        let has_many = |it: &&v1::Application| it.kind() != ApplicationKind::Container;
        if let (Some(application), Source::Scheduler(client)) =
            (application.as_ref().filter(has_many), &source)
            && (records.is_empty() || !matches!(self.id, Target::Container(_)))
        {
            return self.of_many(client, application, &records).await;
        }
        match records.iter().max_by_key(|sealed| sealed.record.ended) {
            Some(newest) => self.ended(newest, &records),
            None => self.live(&application.with_context(|| {
                format!(
                    "there is no record of {}: it has not ended here, or is no longer kept",
                    self.id
                )
            })?),
        }
    }

    fn ended(&self, newest: &Sealed, all: &[Sealed]) -> Result<()> {
        let summary = matches!(self.id, Target::Application(_))
            .then(|| Summary::of(all.iter().map(|sealed| &sealed.record)));
        match (self.json, summary) {
            (true, None) => console::print(format_args!("{}\n", newest.line)),
            (true, Some(summary)) => {
                let mut object: Value = serde_json::from_str(&newest.line)?;
                object["summary"] = json!(summary);
                console::print_json(&object)
            }
            (false, summary) => {
                let mut page = report::why(&newest.record);
                summary.inspect(|summary| summary.add_to(&mut page, newest.record.application));
                console::print(page)
            }
        }
    }

    /// For a job, a session or a master, or one of their containers that has not ended.
    async fn of_many(
        &self,
        client: &Client,
        application: &v1::Application,
        records: &[Sealed],
    ) -> Result<()> {
        let is_one = matches!(self.id, Target::Container(_));
        let target = if is_one { self.id.to_string() } else { application.id.clone() };
        let request = v1::ExplainRequest { target };
        let live = client.call(async |stub| stub.explain(request.clone()).await).await?.containers;
        let explanation = match is_one || Graph::of(application).is_empty() {
            true => None,
            false => Some(Explanation::read(client, &application.id).await?),
        };
        if self.json {
            let mut object = json!(Row::of(application));
            explanation.inspect(|explanation| explanation.add_to(&mut object));
            let brief = |it: &v1::ContainerStatus| {
                let state = report::lower_case(it.state().as_str_name());
                json!({ "container": it.container, "node": it.node, "state": state, "activity": it.activity })
            };
            object["live"] = live.iter().map(brief).collect();
            object["records"] = records.iter().map(|sealed| json!(sealed.record)).collect();
            return console::print_json(&object);
        }
        let mut page = Page::default();
        if is_one {
            live.iter().for_each(|it| page.line(format_args!("{}.", report::live_container(it))));
            return console::print(page);
        }
        page = report::status(application, Timestamp::now());
        page.field("Holds", live.iter().rev().take(SHOWN).rev().map(report::live_container));
        if let Some(explanation) = explanation {
            return console::print(explanation.around(page));
        }
        let ended = records.iter().rev().take(SHOWN).rev().map(|sealed| &sealed.record);
        page.field(
            "Last ended",
            ended.map(|it| format!("{} {}", it.container, report::reason(it))),
        );
        console::print(page)
    }

    fn live(&self, application: &v1::Application) -> Result<()> {
        if !self.json {
            return console::print(report::status(application, Timestamp::now()));
        }
        // A script finds a record's chief fields here too, null until they are known.
        let row = Row::of(application);
        let mut object = json!(row);
        object["memory"] = json!({ "limit_bytes": row.memory_bytes, "peak_bytes": null });
        object["sender"] = Value::Null;
        console::print_json(&object)
    }
}
