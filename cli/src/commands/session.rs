//! `heddle session`

use anyhow::{Context, Result};
use heddle_proto::{
    Timestamp,
    v1::{self, ApplicationKind, submit_request::Kind},
};
use serde_json::json;

use super::ps;
use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    files::Uploads,
    flags::{Application, Policy},
    report::{self, JobSummary, Table},
};

/// Keep containers warm from one job to the next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle session start --name work --min-held 4
  heddle map --session work --array 1-100 -- ./step {}
  heddle session start --name shared --task-queues individual --dag-priority concurrent
  heddle session list
  heddle session stop work")]
pub struct Session {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start one, and print its id
    Start {
        #[command(flatten)]
        policy: Policy,
        #[command(flatten)]
        application: Box<Application>,
    },
    /// List those that are live
    List,
    /// End one, and its jobs
    Stop {
        /// Its id or name
        session: String,
    },
}

impl Session {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = &Client::connect(server, Need::Everything).await?;
        let kind = ApplicationKind::Session.into();
        let live = ps::list(client, v1::ListApplicationsRequest { kind, ..Default::default() });
        match self.action {
            Action::Start { policy, application } => {
                let kind = Some(Kind::Session(policy.into()));
                let request = v1::SubmitRequest { kind, ..application.request(true)? };
                let id = Uploads::default().submit(client, &request).await?.application;
                if self.json {
                    return console::print_json(&json!({ "application": id }));
                }
                console::print(id + "\n")
            }
            Action::List if self.json => {
                console::print_json(&live.await?.iter().map(object).collect::<Vec<_>>())
            }
            Action::List => {
                let header = ["SESSION", "NAME", "USER", "QUEUE", "HELD", "TASKS", "REUSE", "TIME"];
                console::print(Table::new(header).rows(live.await?.iter().map(cells)))
            }
            Action::Stop { session } => {
                let live = live.await?;
                let mut found = live.iter().filter(|it| [&it.id, &it.name].contains(&&session));
                let id = found.next().filter(|_| found.next().is_none()).map(|it| &it.id);
                let id = id.with_context(|| {
                    format!("'{session}' is not one live session: see `heddle session list`")
                })?;
                let ended = client.kill(id, "the session was stopped").await?;
                if self.json { console::print_json(&object(&ended)) } else { Ok(()) }
            }
        }
    }
}

fn object(session: &v1::Application) -> serde_json::Value {
    let mut object = json!(JobSummary::of(session));
    object["name"] = json!(session.name);
    object["user"] = json!(session.user);
    object["queue"] = json!(session.queue);
    object["held"] = json!(session.containers);
    object
}

fn cells(session: &v1::Application) -> [String; 8] {
    let progress = session.job.clone().unwrap_or_default();
    [
        session.id.clone(),
        session.name.clone(),
        session.user.clone(),
        session.queue.clone(),
        session.containers.to_string(),
        progress.tasks.to_string(),
        format!("{}%", 100 * progress.reused / progress.attempts.max(1)),
        report::elapsed(Timestamp::now().since(Timestamp(session.submitted_micros))),
    ]
}
