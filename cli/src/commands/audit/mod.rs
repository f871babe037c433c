//! `heddle audit`

mod acts;
mod list;
mod verify;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};

use crate::client::{Server, Source};

/// Search and check the records of how containers ended
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle audit list --failed --since 2h
  heddle audit list --group-by node
  heddle audit verify
  sudo heddle audit acts")]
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
    Acts(acts::Acts),
}

impl Audit {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let source = Source::open(server, self.state_dir.clone());
        match self.action {
            Action::List(list) => list.execute(&source.await?).await.map(|()| ExitCode::SUCCESS),
            Action::Verify(verify) => verify.execute(&source.await?).await,
            Action::Acts(acts) => {
                ensure!(
                    self.state_dir.is_none(),
                    "only the scheduler has acts: leave out --state-dir"
                );
                acts.execute(server).await.map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
