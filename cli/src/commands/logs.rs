//! `heddle logs`

use std::{ffi::OsString, os::unix::ffi::OsStrExt, process::ExitCode};

use anyhow::{Result, ensure};
use heddle_proto::{
    Bytes,
    v1::{self, ApplicationKind},
};
use serde_json::json;

use crate::{
    FAILED,
    client::{Client, Server, Target},
    cluster::Need,
    console,
    dag::Filter,
    follow,
    report::Table,
    stream::{Log, Relay},
};

/// Print a job's output or one of its log files, byte for byte
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle logs last
  heddle logs -f --tail 20 application_1727700000000_0042
  heddle logs --stderr last | grep -i error
  heddle logs last --vertex sum --task 3
  heddle logs --list last; heddle logs --file gc/0.log last

By default the job's stdout goes to your stdout, and its stderr to your stderr. Its log files are
those that it writes in $LOG_DIRS. All of them can still be read after its node is gone.
For a job of tasks it prints the output of each attempt that has ended.")]
pub struct Logs {
    /// An application, a container, or `last`
    id: Target,
    /// Go on until the job ends [default: stop after what exists now]
    #[arg(short, long)]
    follow: bool,
    /// Begin with the last N lines of each log [default: at the start]
    #[arg(short = 'n', long, value_name = "N", allow_hyphen_values = true)]
    tail: Option<u64>,
    /// Only its stdout
    #[arg(long, group = "which")]
    stdout: bool,
    /// Only its stderr, on your stdout
    #[arg(long, group = "which")]
    stderr: bool,
    /// Only this log, as --list names it
    #[arg(long, value_name = "NAME", group = "which")]
    file: Option<OsString>,
    /// List its logs, with their sizes
    #[arg(long, group = "which", conflicts_with_all = ["follow", "tail"])]
    list: bool,
    /// Print the list as an array of objects
    #[arg(long, requires = "list", conflicts_with_all = ["stdout", "stderr", "file"])]
    json: bool,
    #[command(flatten, next_help_heading = "For a job of tasks")]
    filter: Filter,
}

impl Logs {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let client = &Client::connect(server, Need::Scheduler).await?;
        let target = &client.pin(self.id).await?;
        if let Ok(whole @ Target::Application(_)) = target.parse()
            && let (Some(application), _) = client.explain(whole).await?
            && let kind @ (ApplicationKind::Job | ApplicationKind::Session) = application.kind()
        {
            let is_plain = !self.list && self.tail.is_none() && self.only().is_none();
            ensure!(
                kind == ApplicationKind::Job && is_plain,
                "{target} has logs in each container: name one that `heddle why {target}` lists"
            );
            let is_whole =
                follow::print_attempts(client, target, &self.filter, self.follow).await?;
            return Ok(if is_whole { ExitCode::SUCCESS } else { FAILED.into() });
        }
        ensure!(self.filter == Filter::default(), "{target} is not a job of tasks");
        let mut files = Vec::new();
        if self.list || self.tail.is_some() {
            let request = v1::ListLogsRequest { target: target.clone() };
            files = client.call(async |stub| stub.list_logs(request.clone()).await).await?.files;
        }
        let start = async |name: &[u8]| {
            let Some((lines, file)) = self.tail.zip(files.iter().find(|it| it.name == name)) else {
                return Ok(0);
            };
            Log { client, target, name }.tail(file.size_bytes, lines).await
        };
        if self.list {
            self.show(&files)?;
        } else if let Some(name) = self.only() {
            Log { client, target, name }.print(start(name).await?, self.follow).await?;
        } else {
            let mut relay = Relay::new(client, target.clone());
            relay.position.stdout = start(b"stdout").await?;
            relay.position.stderr = start(b"stderr").await?;
            relay.copy(self.follow).await?;
            if relay.incomplete {
                return Ok(FAILED.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn only(&self) -> Option<&[u8]> {
        let stream = self.stdout.then_some("stdout").or(self.stderr.then_some("stderr"));
        stream.map(str::as_bytes).or(self.file.as_deref().map(OsStrExt::as_bytes))
    }

    fn show(&self, files: &[v1::LogFile]) -> Result<()> {
        let name = |file: &v1::LogFile| String::from_utf8_lossy(&file.name).into_owned();
        if self.json {
            let object = |it: &v1::LogFile| json!({ "container": it.container, "name": name(it), "size_bytes": it.size_bytes });
            return console::print_json(&files.iter().map(object).collect::<Vec<_>>());
        }
        let cells =
            |it: &v1::LogFile| [it.container.clone(), Bytes(it.size_bytes).to_string(), name(it)];
        console::print(Table::new(["CONTAINER", "SIZE", "NAME"]).rows(files.iter().map(cells)))
    }
}
