//! `heddle audit`

mod list;
mod verify;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::client::{Server, Source};

/// Search and check the records of how containers ended
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle audit list --failed --since 2h
  heddle audit list --group-by node
  heddle audit verify")]
pub struct Audit {
    #[command(subcommand)]
    action: Action,
    /// Read this node's files [default: ask the scheduler]
    #[arg(long, global = true, value_name = "DIR", display_order = 90)]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    List(list::List),
    Verify(verify::Verify),
}

impl Audit {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let source = Source::open(server, self.state_dir).await?;
        match self.action {
            Action::List(list) => list.execute(&source).await.map(|()| ExitCode::SUCCESS),
            Action::Verify(verify) => verify.execute(&source).await,
        }
    }
}
