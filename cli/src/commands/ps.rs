//! `heddle ps`

use anyhow::Result;
use heddle_proto::{
    Bytes, Cpus, Resources, Timestamp, UserName, text,
    v1::{self, ApplicationState},
};
use serde_json::{Value, json};

use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    report::{self, JobSummary, Table},
};

const PAGE: u32 = 1000;

/// List jobs, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle ps
  heddle ps --state accepted --queue research
  heddle ps --all --json | jq '.[] | select(.cause == \"memory_limit\")'")]
pub struct Ps {
    /// Include jobs that have ended [default: only those that wait or run]
    #[arg(short, long)]
    all: bool,
    /// Only those in these states, with commas between [default: any]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = ["accepted", "running", "finished", "failed", "killed"])]
    state: Vec<String>,
    /// Only those that run as this user [default: all that you may see]
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// Only those in this queue, or below it [default: any]
    #[arg(long)]
    queue: Option<String>,
    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

/// A job in JSON. What it does not have yet is null.
#[derive(serde::Serialize)]
pub struct Row<'a> {
    application: &'a str,
    container: Option<&'a str>,
    name: &'a str,
    user: &'a str,
    queue: &'a str,
    state: String,
    container_state: Option<String>,
    node: Option<&'a str>,
    pid: Option<u32>,
    pub memory_bytes: Bytes,
    cpus: Cpus,
    submitted: Timestamp,
    ended: Option<Timestamp>,
    cause: Option<&'a str>,
    exit_status: Option<i32>,
    waiting_for: Option<&'a str>,
    stuck: Vec<Value>,
    kind: String,
    priority: i32,
    /// From 0 to 1.
    progress: f64,
    final_status: Option<String>,
    diagnostics: Option<&'a str>,
    /// How many it holds now.
    containers: u32,
    job: Option<JobSummary<'a>>,
    #[serde(skip)]
    score: Option<String>,
}

impl Ps {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let state = |name: &String| {
            ApplicationState::from_str_name(&format!("APPLICATION_STATE_{}", name.to_uppercase()))
        };
        let states: Vec<_> = self.state.iter().filter_map(state).collect();
        let filter = v1::ListApplicationsRequest {
            all: self.all || states.iter().any(|&state| state > ApplicationState::Running),
            states: states.into_iter().map(Into::into).collect(),
            user: self.user.map(|user| user.to_string()).unwrap_or_default(),
            queue: self.queue.unwrap_or_default(),
            ..Default::default()
        };
        let jobs = list(&client, filter).await?;
        let rows: Vec<_> = jobs.iter().map(Row::of).collect();
        if self.json {
            return console::print_json(&rows);
        }
        let header = [
            "APPLICATION",
            "NAME",
            "USER",
            "QUEUE",
            "STATE",
            "NODE",
            "PID",
            "MEMORY",
            "CPUS",
            "TIME",
            "NOTE",
        ];
        let now = Timestamp::now();
        console::print(Table::new(header).rows(rows.iter().map(|row| row.cells(now))))
    }
}

/// Every page of the applications that pass `filter`.
pub async fn list(
    client: &Client,
    filter: v1::ListApplicationsRequest,
) -> Result<Vec<v1::Application>> {
    let mut jobs = Vec::<v1::Application>::new();
    loop {
        let before = jobs.last().map(|oldest| oldest.id.clone()).unwrap_or_default();
        let request = v1::ListApplicationsRequest { limit: PAGE, before, ..filter.clone() };
        let page = client.call(async |stub| stub.list_applications(request.clone()).await).await?;
        let is_last = page.applications.len() < PAGE as usize;
        jobs.extend(page.applications);
        if is_last {
            return Ok(jobs);
        }
    }
}

impl<'a> Row<'a> {
    pub fn of(job: &'a v1::Application) -> Self {
        let given = |text: &'a String| Some(text.as_str()).filter(|text| !text.is_empty());
        let (container, size) = (job.container.as_ref(), Resources::from(job.resources));
        let stuck = container.iter().flat_map(|container| &container.stuck);
        Self {
            application: &job.id,
            container: container.map(|container| container.container.as_str()),
            name: &job.name,
            user: &job.user,
            queue: &job.queue,
            state: report::lower_case(job.state().as_str_name()),
            container_state: container.map(|it| report::lower_case(it.state().as_str_name())),
            node: given(&job.node),
            pid: container.map(|container| container.pid).filter(|&pid| pid > 0),
            memory_bytes: size.memory,
            cpus: size.cpus,
            submitted: Timestamp(job.submitted_micros),
            ended: (job.ended_micros > 0).then_some(Timestamp(job.ended_micros)),
            cause: given(&job.cause),
            exit_status: given(&job.cause).map(|_| job.exit_status),
            waiting_for: given(&job.waiting_for),
            stuck: stuck
                .map(|it| json!({ "pid": it.pid, "command": it.command, "state": it.state }))
                .collect(),
            kind: report::lower_case(job.kind().as_str_name()),
            priority: job.priority,
            progress: heddle_report::progress(job),
            final_status: (job.ended_micros > 0)
                .then(|| report::lower_case(job.final_status().as_str_name())),
            diagnostics: given(&job.diagnostics),
            containers: job.containers,
            job: job.job.as_ref().map(|_| JobSummary::of(job)),
            score: job.job.as_ref().map(report::score),
        }
    }

    fn cells(&self, now: Timestamp) -> [String; 11] {
        let end =
            self.cause.zip(self.exit_status).map(|(cause, status)| format!("{cause} ({status})"));
        let wait = self.waiting_for.map(|what| format!("waiting for {what}"));
        let phase = self.container_state.clone().filter(|phase| *phase != self.state);
        [
            self.application.into(),
            text::shorten(self.name, 30),
            self.user.into(),
            self.queue.into(),
            self.state.clone(),
            self.node.unwrap_or("-").into(),
            self.pid.map_or("-".into(), |pid| pid.to_string()),
            self.memory_bytes.to_string(),
            self.cpus.to_string(),
            report::elapsed(self.ended.unwrap_or(now).since(self.submitted)),
            end.or(wait.filter(|_| self.containers == 0))
                .or(self.score.clone())
                .or(phase)
                .unwrap_or_default(),
        ]
    }
}
