//! `heddle audit verify`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use heddle_proto::{NodeName, v1};
use serde::Serialize;

use crate::{client::Source, console, report::Page};

/// Check that no record was changed, removed or moved
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle audit verify
  sudo heddle audit verify --state-dir /var/lib/heddle/node

It exits with 1 if a record is bad, and names the first. It also says what it could not check.")]
pub struct Verify {
    /// Only this node's records [default: every node's]
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Print one object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Findings {
    checked: Vec<Checked>,
    unchecked: Vec<String>,
}

/// One copy of one node's chains.
#[derive(Serialize)]
struct Checked {
    node: Option<String>,
    copy: Holder,
    records: u64,
    flaw: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Holder {
    Scheduler,
    Node,
}

impl Verify {
    pub async fn execute(self, source: &Source) -> Result<ExitCode> {
        let findings = self.findings(source).await?;
        let ok = findings.checked.iter().all(|checked| checked.flaw.is_none());
        if self.json {
            let mut object = serde_json::json!(findings);
            object["ok"] = ok.into();
            console::print_json(&object)?;
        } else {
            console::print(findings.page())?;
        }
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn findings(&self, source: &Source) -> Result<Findings> {
        let mut findings = Findings::default();
        match source {
            Source::Files(archive) => {
                ensure!(
                    self.node.is_none(),
                    "--node needs the scheduler: files are those of one node"
                );
                findings.add(None, Holder::Node, archive.verify(&[]));
                let tail = "whether the newest records were removed, or a whole chain rewritten";
                findings.unchecked.push(format!("{tail}: only the scheduler can tell"));
            }
            Source::Scheduler(client) => {
                let node = self.node.as_ref().map(NodeName::to_string).unwrap_or_default();
                let request = v1::VerifyAuditRequest { node };
                let reply =
                    client.call(async |stub| stub.verify_audit(request.clone()).await).await?;
                reply.nodes.into_iter().for_each(|node| findings.add_node(node));
            }
        }
        Ok(findings)
    }
}

impl Findings {
    fn add_node(&mut self, verified: v1::NodeVerification) {
        let node = Some(verified.node).filter(|node| !node.is_empty());
        self.add(node.clone(), Holder::Scheduler, verified.scheduler_copy.unwrap_or_default());
        match (node, verified.node_files) {
            (node, Some(files)) => self.add(node, Holder::Node, files),
            (Some(node), None) => {
                self.unchecked.push(format!("{node}'s files: it is not connected"))
            }
            (None, None) => {}
        }
    }

    fn add(&mut self, node: Option<String>, copy: Holder, found: v1::Verification) {
        let flaw = Some(found.flaw).filter(|flaw| !flaw.is_empty());
        self.checked.push(Checked { node, copy, records: found.records, flaw });
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        for Checked { node, copy, records, flaw } in &self.checked {
            let what = match (copy, node) {
                (Holder::Scheduler, Some(node)) => {
                    format!("the scheduler's copy of {node}'s records")
                }
                (Holder::Scheduler, None) => "the scheduler's own records".into(),
                (Holder::Node, node) => {
                    format!("{}'s files", node.as_deref().unwrap_or("the node"))
                }
            };
            match flaw {
                Some(flaw) => page.field("BAD", [format!("{what}: {flaw}")]),
                None => page.field("ok", [format!("{what}: {records} sound")]),
            }
        }
        for what in &self.unchecked {
            page.field("unchecked", [what.clone()]);
        }
        if page.is_empty() {
            page.line("There are no records to check.");
        }
        page
    }
}
