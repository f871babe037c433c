//! `heddle doctor`

use anyhow::Result;
use serde_json::json;

use crate::{console, report::Page};

/// Say what a node started by you on this machine could enforce, and how to get the rest
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle doctor
  sudo \"$(command -v heddle)\" doctor --json | jq .mode

It starts no cluster.")]
pub struct Doctor {
    /// Print one object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn execute(self) -> Result<()> {
        let heddle_agent::Survey { host, checks } = heddle_agent::survey();
        if self.json {
            return console::print_json(&json!({
                "mode": host.mode,
                "probes": host.probes,
                "kernel": host.kernel,
                "lacks": host.lacks,
                "checks": checks,
            }));
        }
        let mut page = Page::default();
        let watch =
            if host.probes { "with the eBPF probes" } else { "sampling memory without probes" };
        page.line(format_args!(
            "A node would run in {} mode, {watch}, on Linux {}.",
            host.mode, host.kernel
        ));
        page.gap();
        for check in checks {
            let remedy = check.remedy.map(|remedy| format!("  to get it, {remedy}"));
            let lines = [format!("{}: {}", check.name, check.detail)].into_iter().chain(remedy);
            page.field(if check.ok { "ok" } else { "missing" }, lines);
        }
        console::print(page)
    }
}
