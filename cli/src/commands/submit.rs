//! `heddle submit`

use std::{
    env,
    path::{self, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use heddle_proto::v1::{self, submit_request::Kind};
use serde_json::json;

use crate::{
    KILLED,
    client::{Client, Server, Target},
    cluster::Need,
    console,
    dag::Plan,
    follow::Follower,
    job_file::{self, Graph, JobFile, Master},
    map, results,
    stream::{self, Interrupts},
};

/// Submit a graph of tasks, or an application that has its own master, from a job file
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  heddle submit job.toml --wait
  id=$(heddle submit job.toml); heddle status $id
  heddle submit job.toml --wait --resume last

A job file:
  name = "wordcount"
  mem = "128M"
  file = ["count.py", "sum.py"]

  [[vertex]]
  name = "count"
  tasks = 8
  command = ["/usr/bin/python3", "count.py"]

  [[vertex]]
  name = "sum"
  tasks = 2
  command = ["/usr/bin/python3", "sum.py"]

  [[edge]]
  from = "count"
  to = "sum"
  kind = "scatter-gather"    # or order, one-to-one or broadcast

Any flag of `heddle run` or `map` that describes the work is a key. Those at the top are defaults,
and paths are relative to the file. A vertex has `tasks`, `array`, `each_line` or `each_file`, and may
have `speculate`, `slow_start`, `full_start`, `silence`, `stage`, `rack_fallback` and `any_fallback`.
Its `retries` are 3 by default. A task reads $HEDDLE_INPUTS/PRODUCER/* and writes
$HEDDLE_OUTPUTS/CONSUMER/N.

In place of vertices there may be a [master], with a `command`, `attempts` and `keep_containers`.
With `unmanaged = true` it has no command: you start the master yourself.

With --wait the exit code is 0 if the job succeeded, 1 if it failed, 137 if it was killed, and 125
for Heddle's own errors. Ctrl-C leaves it running."#)]
pub struct Submit {
    /// The job file, in TOML
    file: PathBuf,
    /// Show its output and progress, bring back its files, and exit with 0 only if it succeeded
    #[arg(long)]
    wait: bool,
    /// Use the warm containers of this session, by id or name [default: the file's `session`]
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
    /// Keep what succeeded in this failed or killed run of the same graph, or in `last`
    #[arg(long, value_name = "ID")]
    resume: Option<Target>,
    /// Where to put its files [default: the file's `output_dir`, or else beside the file]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// With --wait, print the tasks' output by vertex and index [default: as each ends]
    #[arg(short, long, requires = "wait")]
    keep_order: bool,
    /// Print the id in an object. With --wait, print only a summary of the tasks
    #[arg(long)]
    json: bool,
}

impl Submit {
    pub async fn execute(mut self, server: &Server) -> Result<ExitCode> {
        let file = job_file::load(&self.file)?;
        let client = &Client::connect(server, Need::Everything).await?;
        self.output_dir = self.output_dir.map(path::absolute).transpose()?;
        let beside = Path::new(".").join(self.file.parent().unwrap_or(Path::new("")));
        env::set_current_dir(&beside)
            .with_context(|| format!("cannot enter {}", beside.display()))?;
        match file {
            JobFile::Master(master) => self.with_master(client, *master).await,
            JobFile::Graph(graph) => self.with_graph(client, *graph).await,
        }
    }

    async fn with_master(self, client: &Client, master: Master) -> Result<ExitCode> {
        let Master { mut work, command, attempts, keep_containers, unmanaged } = master;
        ensure!(
            self.session.is_none() && self.resume.is_none() && !(self.wait && self.json),
            "--session, --resume and --wait --json are for a job of vertices, and not a master"
        );
        work.output_dir = self.output_dir.clone().or(work.output_dir);
        let output_dir = work.output_dir(!self.wait)?;
        let (mut request, uploads) = work.request(command, true).await?;
        let options = v1::MasterOptions {
            unmanaged,
            max_attempts: attempts,
            keep_containers,
            ..Default::default()
        };
        request.kind = Some(Kind::Master(options));
        self.name(&mut request);
        let id = uploads.submit(client, &request).await?.application;
        self.announce(&id, unmanaged)?;
        if !self.wait {
            return Ok(ExitCode::SUCCESS);
        }
        stream::await_attempts(client, &id, output_dir.as_deref()).await
    }

    async fn with_graph(self, client: &Client, graph: Graph) -> Result<ExitCode> {
        if graph.vertices.is_empty() {
            console::note(format_args!(
                "{} has no [[vertex]] and no [master]",
                self.file.display()
            ));
        }
        let has_files = graph.vertices.iter().any(|vertex| !vertex.flags.work.output.is_empty());
        let named_dir = self.output_dir.clone().or(graph.job.work.output_dir.clone());
        let resume = match self.resume {
            Some(earlier) => client.pin(earlier).await?,
            None => String::new(),
        };
        let adjust = |options: &mut v1::JobOptions| {
            options.resume = resume;
            self.session.iter().for_each(|session| options.session.clone_from(session));
        };
        let fault = |error| job_file::fault_in(&self.file, error);
        let mut plan = Plan::make(graph, adjust).await.map_err(fault)?;
        self.name(&mut plan.request);
        let output_dir = named_dir.or(self.wait.then(|| ".".into())).filter(|_| has_files);
        output_dir.as_deref().map(results::check_commit).transpose()?;

        let mut submitted = None;
        let feed = async |job: &str| {
            match plan.feed(client, job).await {
                Err(error) if !map::has_ended(client, job).await => return Err(error),
                _ => submitted = Some(job.to_owned()),
            }
            Ok(ExitCode::SUCCESS)
        };
        if let Err(error) =
            stream::attend(client, &plan.request, &plan.uploads, |_| true, feed).await
        {
            let Some(line) = plan.line_of(client, &error).await else { return Err(error) };
            return Err(fault(error.context(line)));
        }
        let Some(id) = submitted else { return Ok(KILLED.into()) };
        let mut interrupts = Interrupts::catch()?;
        self.announce(&id, false)?;
        if !self.wait {
            if let Some(dir) = output_dir.map(path::absolute).transpose()? {
                let dir = dir.display();
                console::note(format_args!(
                    "its files will wait for `heddle fetch {id} --output-dir {dir}`"
                ));
            }
            return Ok(ExitCode::SUCCESS);
        }
        let follower = Follower { keep_order: self.keep_order, json: self.json };
        tokio::select! {
            ended = follower.follow(client, &id, output_dir, None) => ended,
            never = client.keep_local_nodes_up() => never,
            _ = interrupts.next() => {
                console::note(format_args!("{id} goes on: `heddle wait` or `heddle kill` it"));
                Ok(KILLED.into())
            }
        }
    }

    fn name(&self, request: &mut v1::SubmitRequest) {
        if request.name.is_empty() {
            request.name = self.file.file_stem().unwrap_or_default().to_string_lossy().into();
        }
    }

    /// With --wait, stdout is the job's, and a script is told the id only if it `is_needed`.
    fn announce(&self, id: &str, is_needed: bool) -> Result<()> {
        match (self.wait, self.json) {
            (false, true) => console::print_json(&json!({ "application": id }))?,
            (false, false) => console::print(format_args!("{id}\n"))?,
            _ if is_needed || console::is_watched() => {
                console::note(format_args!("submitted {id}; Ctrl-C leaves it running"));
            }
            _ => {}
        }
        Ok(())
    }
}
