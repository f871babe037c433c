//! `heddle audit list`

use std::num::NonZeroU32;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use heddle_proto::{
    ApplicationId, Cause, NodeName, Timestamp, UserName,
    audit::{Record, Sealed},
    text, v1,
};
use strum::VariantNames;

use crate::{
    client::Source,
    console,
    flags::values,
    report::{self, Groups, Table},
};

/// List records, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle audit list --failed --since 2h
  heddle audit list --cause memory_limit,node_memory --since 2026-03-01 --group-by node
  heddle audit list --pid 4711
  heddle audit list --follow --limit 10 --json | jq .cause

By default every record is listed. A record must pass all the filters that are given.")]
pub struct List {
    /// Only containers that ran as this user
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// Only this node's
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Only this application's
    #[arg(long, value_name = "ID")]
    application: Option<ApplicationId>,
    /// Only jobs of this name
    #[arg(long)]
    name: Option<String>,
    /// Only records that name this pid of the host
    #[arg(long)]
    pid: Option<NonZeroU32>,
    /// Only these causes, with commas between
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Cause::VARIANTS).try_map(|name| name.parse::<Cause>()))]
    cause: Vec<Cause>,
    /// Only what failed, or was spared only by observe-only mode
    #[arg(long)]
    failed: bool,
    /// Only what ended since then: 2h (ago), 09:30, 2026-03-01 or '2026-03-01 09:30', in UTC
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::moment)]
    since: Option<Timestamp>,
    /// Only what ended before then
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::moment)]
    until: Option<Timestamp>,
    /// Only the newest N [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU32>,
    /// Go on with new records as they arrive
    #[arg(short, long, conflicts_with = "group_by")]
    follow: bool,
    /// Count containers and failures for each of these, instead of listing them
    #[arg(long, value_name = "KEY", ignore_case = true)]
    group_by: Option<Key>,
    /// Print one record, or one group, on each line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
enum Key {
    Node,
    User,
    Cause,
    Name,
}

impl Key {
    fn of(self, record: &Record) -> String {
        match self {
            Self::Node => record.node.as_ref().map_or("-".into(), NodeName::to_string),
            Self::User => record.user.to_string(),
            Self::Cause => record.cause.to_string(),
            Self::Name => record.job.name.clone(),
        }
    }
}

impl List {
    pub async fn execute(self, source: &Source) -> Result<()> {
        if let Some(key) = self.group_by {
            return self.group(source, key).await;
        }
        if self.json {
            let lines = |batch: Vec<Sealed>| {
                batch.into_iter().map(|sealed| sealed.line + "\n").collect::<String>()
            };
            return source.list(self.request(), |batch| console::print(lines(batch))).await;
        }
        let mut table =
            Table::new(["ENDED (UTC)", "CONTAINER", "USER", "NODE", "NAME", "CAUSE", "REASON"]);
        let mut show = |batch: Vec<Sealed>| {
            console::print(table.rows(batch.iter().map(|it| cells(&it.record))))
        };
        source.list(self.request(), &mut show).await?;
        // With no record at all, the header is still owed.
        show(Vec::new())
    }

    async fn group(&self, source: &Source, key: Key) -> Result<()> {
        let mut groups = Groups::default();
        let count = |batch: Vec<Sealed>| {
            batch.iter().for_each(|sealed| groups.add(key.of(&sealed.record), &sealed.record));
            Ok(())
        };
        source.list(self.request(), count).await?;
        if self.json {
            return groups.ranked().iter().try_for_each(console::print_json);
        }
        console::print(groups.table(key.into()))
    }

    fn request(&self) -> v1::ListRecordsRequest {
        fn or_any(wanted: &Option<impl ToString>) -> String {
            wanted.as_ref().map(ToString::to_string).unwrap_or_default()
        }
        let filter = v1::RecordFilter {
            user: or_any(&self.user),
            node: or_any(&self.node),
            application: or_any(&self.application),
            name: or_any(&self.name),
            pid: self.pid.map_or(0, u32::from),
            causes: self.cause.iter().map(Cause::to_string).collect(),
            since_micros: self.since.unwrap_or_default().0,
            until_micros: self.until.map_or(0, |until| until.0.max(1)),
            failed: self.failed,
        };
        let limit = self.limit.map_or(0, u32::from);
        v1::ListRecordsRequest { filter: Some(filter), limit, follow: self.follow }
    }
}

fn cells(record: &Record) -> [String; 7] {
    [
        report::clock(record.ended),
        record.container.to_string(),
        Key::User.of(record),
        Key::Node.of(record),
        text::shorten(&record.job.name, 24),
        Key::Cause.of(record),
        text::shorten(&report::reason(record), 140),
    ]
}
