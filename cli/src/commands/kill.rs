//! `heddle kill`

use anyhow::Result;

use super::ps::Row;
use crate::{
    client::{Client, Server, Target},
    cluster::Need,
    console,
    report::{self, Page},
};

/// End a job: SIGTERM, its grace, and then SIGKILL
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle kill last
  heddle kill application_1727700000000_0042 --reason 'wrong input'

It returns once the job has ended, or a process has outlasted SIGKILL.")]
pub struct Kill {
    /// An application, a container, or `last`
    id: Target,
    /// Why, for the audit record [default: none]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Print the job as `ps --json` does
    #[arg(long)]
    json: bool,
}

impl Kill {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Everything).await?;
        let job = client.kill(&self.id.to_string(), &self.reason.unwrap_or_default()).await?;
        if self.json {
            return console::print_json(&Row::of(&job));
        }
        let mut page = Page::default();
        let outcome = report::stuck(&job).unwrap_or_else(|| report::standing(&job));
        page.line(format_args!("{}: {outcome}", job.id));
        console::print(page)
    }
}
