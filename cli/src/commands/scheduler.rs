//! `heddle scheduler`

use anyhow::Result;
use heddle_proto::daemon::config::Kind;

/// Run the scheduler: the daemon that places work on nodes and keeps their records
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle scheduler --config /etc/heddle/scheduler.toml

/etc/heddle/scheduler.toml describes every setting and its default. SIGHUP reads them again.")]
pub struct Scheduler {
    #[command(flatten)]
    daemon: super::Daemon,
}

impl Scheduler {
    pub fn execute(self) -> Result<()> {
        Ok(heddle_scheduler::run(&self.daemon.begin(Kind::Scheduler)?, heddle_web::routes())?)
    }
}
