//! The commands, one to a file.

mod agent;
mod audit;
mod backup;
mod cache;
mod config;
mod credential;
mod doctor;
mod fetch;
mod fit;
mod import;
mod init;
mod invite;
mod join;
mod kill;
mod local;
mod logs;
mod manual;
mod map;
mod nodes;
mod ps;
mod queues;
mod restore;
mod revoke;
mod run;
mod scheduler;
mod session;
mod status;
mod submit;
mod tasks;
mod top;
mod ui;
mod usage;
mod wait;
mod why;

use std::{path::PathBuf, pin::Pin, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use heddle_proto::{
    Bytes,
    daemon::config::{Kind, Source},
};

use crate::{client::Server, logging};

/// Runs batch work on shared Linux workers, and explains every death.
#[derive(Parser)]
#[command(name = "heddle", version, max_term_width = 100)]
#[command(after_help = "Examples:
  heddle run -- echo hello                 Run a command; a local cluster starts by itself
  heddle run --mem 256M -- tail /dev/zero  Watch a runaway being stopped
  heddle map --array 1-100 -- echo {}      Run a task for each item, in warm containers
  heddle why last                          Find out how it ended, and what to change

Sizes are binary (256M, 1.5G). Durations read 250ms, 5s or 10m. Times are in UTC.
Heddle's own errors exit with 125.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: Server,
}

// Building every command's flags would cost each start a millisecond.
#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    Run(run::Run),
    Map(map::Map),
    Submit(submit::Submit),
    Session(session::Session),
    Wait(wait::Wait),
    Why(why::Why),
    Ps(ps::Ps),
    Top(top::Top),
    Status(status::Status),
    Tasks(tasks::Tasks),
    Logs(logs::Logs),
    Fetch(fetch::Fetch),
    Kill(kill::Kill),
    Ui(ui::Ui),
    Nodes(nodes::Nodes),
    Queues(queues::Queues),
    Usage(usage::Usage),
    Fit(fit::Fit),
    Cache(cache::Cache),
    Doctor(doctor::Doctor),
    Audit(audit::Audit),
    Local(local::Local),
    Init(init::Init),
    Invite(invite::Invite),
    Join(join::Join),
    Credential(credential::Credential),
    Revoke(revoke::Revoke),
    Config(config::Config),
    Import(import::Import),
    Backup(backup::Backup),
    Restore(restore::Restore),
    Manual(manual::Manual),
    Agent(agent::Agent),
    Scheduler(scheduler::Scheduler),
}

impl Cli {
    /// Every command with every flag.
    pub fn grammar() -> clap::Command {
        let mut whole = Self::command();
        whole.build();
        whole
    }

    pub fn execute(self) -> Result<ExitCode> {
        let server = &self.server;
        let plain = match self.command {
            Command::Run(run) => return block_on(|| run.execute(server)),
            Command::Map(map) => return block_on(|| map.execute(server)),
            Command::Submit(submit) => return block_on(|| submit.execute(server)),
            Command::Wait(wait) => return block_on(|| wait.execute(server)),
            Command::Logs(logs) => return block_on(|| logs.execute(server)),
            Command::Fetch(fetch) => return block_on(|| fetch.execute(server)),
            Command::Cache(cache) => return block_on(|| cache.execute(server)),
            Command::Audit(audit) => return block_on(|| audit.execute(server)),
            Command::Why(why) => block_on(|| why.execute(server)),
            Command::Ps(ps) => block_on(|| ps.execute(server)),
            Command::Top(top) => block_on(|| top.execute(server)),
            Command::Usage(usage) => block_on(|| usage.execute(server)),
            Command::Tasks(tasks) => block_on(|| tasks.execute(server)),
            Command::Session(session) => block_on(|| session.execute(server)),
            Command::Status(status) => block_on(|| status.execute(server)),
            Command::Queues(queues) => block_on(|| queues.execute(server)),
            Command::Fit(fit) => block_on(|| fit.execute(server)),
            Command::Kill(kill) => block_on(|| kill.execute(server)),
            Command::Ui(ui) => block_on(|| ui.execute(server)),
            Command::Nodes(nodes) => block_on(|| nodes.execute(server)),
            Command::Backup(backup) => block_on(|| backup.execute(server)),
            Command::Restore(restore) => restore.execute(),
            Command::Local(local) => block_on(|| local.execute()),
            Command::Init(init) => block_on(|| init.execute()),
            Command::Invite(invite) => block_on(|| invite.execute(server)),
            Command::Join(join) => block_on(|| join.execute()),
            Command::Credential(credential) => block_on(|| credential.execute(server)),
            Command::Revoke(revoke) => block_on(|| revoke.execute(server)),
            // These fork, or bring their own runtime.
            Command::Doctor(doctor) => return doctor.execute(server),
            Command::Config(config) => config.execute(server),
            Command::Import(import) => import.execute(),
            Command::Manual(manual) => manual.execute(),
            Command::Agent(agent) => agent.execute(),
            Command::Scheduler(scheduler) => scheduler.execute(),
        };
        plain.map(|()| ExitCode::SUCCESS)
    }
}

/// The future is made here, or the caller's frame would be large enough for every command's at once.
#[inline(never)]
fn block_on<T, F: Future<Output = Result<T>>>(command: impl FnOnce() -> F) -> Result<T> {
    let command: Pin<Box<dyn Future<Output = Result<T>> + '_>> = Box::pin(command());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A thread may be blocked for ever, reading stdin or writing stdout.
    runtime.shutdown_background();
    outcome
}

/// What both daemons take.
#[derive(clap::Args)]
struct Daemon {
    /// A TOML file of settings [default: the built-in settings]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// If stderr is a file, empty it whenever it passes this size [default: never]
    #[arg(long, value_name = "SIZE", env = "HEDDLE_LOG_LIMIT")]
    log_limit: Option<Bytes>,
}

impl Daemon {
    /// Sets up the process, and says where its settings are.
    fn begin(self, kind: Kind) -> Result<Source> {
        // Started through /proc/self/exe, it would be listed as `exe`.
        rustix::thread::set_name(c"heddle")?;
        crate::sys::share_heaps();
        logging::install(self.log_limit);
        Ok(Source::new(kind, self.config))
    }
}
