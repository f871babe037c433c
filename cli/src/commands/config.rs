//! `heddle config`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use heddle_agent::control;
use heddle_proto::{
    daemon::config::{Kind, Source},
    v1,
};
use serde_json::json;

use super::{agent::Control, block_on};
use crate::{
    client::{Client, Server, Settings},
    console,
    link::Link,
};

/// Check settings, or have a daemon take them up
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle config check
  sudo heddle config reload agent

A file is followed by its drop-ins, FILE.d/*.toml, in name order, and then by variables such as
HEDDLE_AGENT_CONTAINERS__GRACE=5s.")]
pub struct Config {
    #[command(subcommand)]
    action: Action,
    /// Print one object, with the files `checked` or the settings that `needs_restart`
    #[arg(long, global = true, display_order = 90)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Find the first mistake in a file of settings, its drop-ins and the environment
    #[command(after_help = "Examples:
  sudo heddle config check
  heddle config check --for agent draft.toml")]
    Check {
        /// The file [default: all those in /etc/heddle]
        file: Option<PathBuf>,
        /// Whose settings they are [default: by the file's name]
        #[arg(long = "for", value_name = "READER")]
        reader: Option<Reader>,
    },
    /// Have a daemon read its settings again. If they are bad, it keeps the old ones
    #[command(after_help = "Examples:
  heddle config reload scheduler
  sudo heddle config reload agent

The agent is this machine's. Its containers run on.")]
    Reload {
        /// Which daemon
        daemon: Daemon,
        #[command(flatten)]
        control: Control,
    },
}

#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Reader {
    Scheduler,
    Agent,
    Executor,
    Client,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Daemon {
    Scheduler,
    Agent,
}

impl Config {
    pub fn execute(self, server: &Server) -> Result<()> {
        match self.action {
            Action::Check { file, reader } => {
                let files = choose(file, reader)?;
                files.iter().try_for_each(|(reader, file)| reader.check(file))?;
                let files: Vec<_> =
                    files.iter().map(|(_, file)| file.display().to_string()).collect();
                if self.json {
                    return console::print_json(&json!({ "checked": files }));
                }
                console::print(format_args!("No mistake in {}.\n", files.join(", ")))
            }
            Action::Reload { daemon, control } => {
                let needs_restart = match daemon {
                    Daemon::Agent => control.ask(control::Command::Reload)?,
                    Daemon::Scheduler => block_on(|| reload_scheduler(server))?,
                };
                if self.json {
                    return console::print_json(&json!({ "needs_restart": needs_restart }));
                }
                match needs_restart.join(", ").as_str() {
                    "" => console::print("The new settings are in force.\n"),
                    held => console::print(format_args!(
                        "The new settings are in force, but these need a restart: {held}.\n"
                    )),
                }
            }
        }
    }
}

async fn reload_scheduler(server: &Server) -> Result<Vec<String>> {
    ensure!(
        server.destination()?.is_some(),
        "the local cluster reads its settings only when it starts: run `heddle local stop`, and \
         then `heddle local start --scheduler-config FILE`"
    );
    let client = Client::connect_to_running(server).await?;
    let reloaded =
        client.call_on(Link::admin, async |admin| admin.reload(v1::ReloadRequest {}).await);
    Ok(reloaded.await?.needs_restart)
}

fn choose(file: Option<PathBuf>, reader: Option<Reader>) -> Result<Vec<(Reader, PathBuf)>> {
    let all = <Reader as clap::ValueEnum>::value_variants().iter().copied();
    let usual = |reader| (reader, PathBuf::from(format!("/etc/heddle/{reader}.toml")));
    match (file, reader) {
        (Some(file), Some(reader)) => Ok(vec![(reader, file)]),
        (None, Some(reader)) => Ok(vec![usual(reader)]),
        (Some(file), None) => {
            // A drop-in is named by its folder.
            let mut names = file.iter().rev().take(2).map(|name| name.to_string_lossy());
            let named =
                names.find_map(|name| all.clone().find(|it| name.contains(&it.to_string())));
            let reader = named.with_context(|| {
                format!("say whose settings {} holds, as with --for agent", file.display())
            })?;
            Ok(vec![(reader, file)])
        }
        (None, None) => {
            let found: Vec<_> = all.map(usual).filter(|(_, file)| file.exists()).collect();
            ensure!(!found.is_empty(), "/etc/heddle holds no settings: name a file");
            Ok(found)
        }
    }
}

impl Reader {
    pub(super) fn check(self, file: &Path) -> Result<()> {
        let source = |kind| Source::new(kind, Some(file.into()));
        let fault = match self {
            Self::Scheduler => source(Kind::Scheduler).load::<heddle_scheduler::Config>()?.fault(),
            Self::Agent => {
                let fault = source(Kind::Agent).load::<heddle_agent::Config>()?.fault();
                fault.map(|(key, problem)| format!("the setting {key} {problem}"))
            }
            Self::Executor => return Ok(heddle_agent::policy::Policy::load(file).map(drop)?),
            Self::Client => source(Kind::Client).load_with::<Settings>([]).map(|_| None)?,
        };
        fault.map_or(Ok(()), |fault| anyhow::bail!("{}: {fault}", file.display()))
    }
}
