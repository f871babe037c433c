//! `heddle restore`

use std::{fs::File, io::BufReader, path::PathBuf};

use anyhow::{Context, Result};
use heddle_proto::daemon::config::{Kind, Source};

use crate::console;

/// Make this machine's scheduler from a backup, before it is started
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle restore /srv/backups/heddle.tar && sudo systemctl start heddle-scheduler

It overwrites nothing: stop the scheduler and move its store.redb and authority/ away first.
What was revoked after the backup was made must be revoked again.")]
pub struct Restore {
    /// What `heddle backup` wrote
    file: PathBuf,
    /// The scheduler's settings, which name its state_dir [default: /etc/heddle/scheduler.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Restore {
    pub fn execute(self) -> Result<()> {
        let source = match self.config {
            None => Source::any_of(Kind::Scheduler, [Kind::Scheduler.usual_file()]),
            given => Source::new(Kind::Scheduler, given),
        };
        let config: heddle_scheduler::Config = source.load()?;
        let archive = File::open(&self.file)
            .with_context(|| format!("cannot read {}", self.file.display()))?;
        heddle_scheduler::restore(BufReader::new(archive), &config)?;
        console::print(format_args!(
            "Restored to {}. Start the scheduler.\n",
            config.state_dir.display()
        ))
    }
}
