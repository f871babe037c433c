//! `heddle cache`

use std::process::ExitCode;

use anyhow::{Result, bail};
use heddle_proto::{Bytes, NodeName, Timestamp, v1};
use serde_json::{Value, json};

use crate::{
    FAILED,
    client::{Client, Server},
    cluster::Need,
    console,
    report::{Table, elapsed, lower_case},
};

/// List, evict or verify the files that nodes keep for jobs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle cache list
  heddle cache evict --node node-1 17
  heddle cache verify

You see your own entries and the public ones. Only an administrator acts on more than their own.")]
pub struct Cache {
    #[command(subcommand)]
    action: Action,
    /// Only this node's cache [default: that of every connected node]
    #[arg(long, global = true, value_name = "NAME", display_order = 80)]
    node: Option<NodeName>,
    /// Print an array of the entries that were acted on
    #[arg(long, global = true, display_order = 90)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List entries, largest first
    #[command(after_help = "Examples:\n  heddle cache list --json | jq 'map(.size_bytes) | add'")]
    List,
    /// Remove entries that no container is using, and list those
    #[command(after_help = "Examples:
  heddle cache evict --all
  heddle cache evict --node node-1 17 18")]
    Evict {
        /// Their numbers in `heddle cache list`. Each node counts for itself
        #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
        ids: Vec<u64>,
        /// All of them
        #[arg(long)]
        all: bool,
    },
    /// Read every byte, and withdraw damaged entries so that they are fetched again
    #[command(
        after_help = "Examples:\n  heddle cache verify --node node-1\n\nDamage exits with 1."
    )]
    Verify,
}

/// An entry, and its node.
type Row<'a> = (&'a str, &'a v1::CacheEntry);

impl Cache {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let client = Client::connect(server, Need::Everything).await?;
        let (action, ids) = match &self.action {
            Action::List => (v1::CacheAction::List, Vec::new()),
            Action::Evict { ids, .. } => (v1::CacheAction::Evict, ids.clone()),
            Action::Verify => (v1::CacheAction::Verify, Vec::new()),
        };
        if !ids.is_empty() && self.node.is_none() {
            ensure_unambiguous(&rows(&self.ask(&client, v1::CacheAction::List, &ids).await?))?;
        }
        let caches = self.ask(&client, action, &ids).await?;
        let rows = rows(&caches);
        self.show(&rows)?;

        let silent = caches.iter().filter(|cache| !cache.error.is_empty());
        let silent = silent.map(|cache| format!("no answer from {}: {}", cache.node, cache.error));
        let kept = ids.iter().filter(|&&id| rows.iter().all(|(_, entry)| entry.id != id));
        let kept = kept.map(|id| format!("entry {id} is in use, is not yours, or does not exist"));
        let failures = silent.chain(kept).inspect(|failure| console::note(failure)).count();
        let is_damaged = rows.iter().any(|(_, entry)| !entry.damage.is_empty());
        Ok(if failures > 0 { FAILED } else { is_damaged.into() }.into())
    }

    async fn ask(
        &self,
        client: &Client,
        action: v1::CacheAction,
        ids: &[u64],
    ) -> Result<Vec<v1::NodeCache>> {
        let command =
            v1::CacheCommand { action: action.into(), ids: ids.into(), user: String::new() };
        let node = self.node.as_ref().map(ToString::to_string).unwrap_or_default();
        let request = v1::ManageCacheRequest { node, command: Some(command) };
        Ok(client.call(async |stub| stub.manage_cache(request.clone()).await).await?.nodes)
    }

    fn show(&self, rows: &[Row]) -> Result<()> {
        if self.json {
            return console::print_json(&rows.iter().map(object).collect::<Vec<_>>());
        }
        if matches!(self.action, Action::Verify) {
            let check = |(node, entry): &Row| {
                let state = match entry.damage.as_str() {
                    "" => "sound".into(),
                    damage => format!("damaged, and withdrawn: {damage}"),
                };
                [node.to_string(), entry.id.to_string(), entry.url.clone(), state]
            };
            let mut table = Table::new(["NODE", "ID", "SOURCE", "STATE"]);
            return console::print(table.rows(rows.iter().map(check)));
        }
        let header = ["NODE", "ID", "TYPE", "VISIBILITY", "USER", "SIZE", "USE", "SOURCE"];
        let now = Timestamp::now();
        console::print(Table::new(header).rows(rows.iter().map(|row| cells(row, now))))
    }
}

fn rows(caches: &[v1::NodeCache]) -> Vec<Row<'_>> {
    caches.iter().flat_map(|it| it.entries.iter().map(|entry| (it.node.as_str(), entry))).collect()
}

/// The same number may mean unrelated entries on two nodes.
fn ensure_unambiguous(rows: &[Row]) -> Result<()> {
    for (index, (node, entry)) in rows.iter().enumerate() {
        if let Some((other, _)) = rows[..index].iter().find(|(_, other)| other.id == entry.id) {
            bail!("both {other} and {node} have an entry {}: choose with --node", entry.id);
        }
    }
    Ok(())
}

fn object((node, entry): &Row) -> Value {
    let given = |text: &str| if text.is_empty() { Value::Null } else { text.into() };
    json!({
        "node": node,
        "id": entry.id,
        "url": entry.url,
        "type": lower_case(entry.r#type().as_str_name()),
        "visibility": lower_case(entry.visibility().as_str_name()),
        "user": given(&entry.user),
        "application": given(&entry.application),
        "path": entry.path,
        "size_bytes": entry.size_bytes,
        "references": entry.references,
        "last_used": Timestamp(entry.last_used_micros),
        "damage": given(&entry.damage),
    })
}

fn cells((node, entry): &Row, now: Timestamp) -> [String; 8] {
    [
        node.to_string(),
        entry.id.to_string(),
        lower_case(entry.r#type().as_str_name()),
        lower_case(entry.visibility().as_str_name()),
        if entry.user.is_empty() { "-".into() } else { entry.user.clone() },
        Bytes(entry.size_bytes).to_string(),
        match entry.references {
            0 => format!("{} ago", elapsed(now.since(Timestamp(entry.last_used_micros)))),
            containers => format!("now, by {containers}"),
        },
        entry.url.clone(),
    ]
}
