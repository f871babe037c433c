//! `heddle map`

use std::{
    cell::Cell,
    ffi::OsString,
    fs::File,
    future::pending,
    io::{self, IsTerminal, Read},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use heddle_proto::{
    Bytes,
    v1::{self, submit_request::Kind},
};

use super::{values, work::Work};
use crate::{
    FAILED,
    client::{Client, Server, Target},
    cluster::Need,
    console,
    map::{self, Array, Earlier, Follower, Items},
    stream,
};

/// Run a command once for each item, in warm containers
#[derive(clap::Args)]
#[command(after_help = r"Examples:
  heddle map --array 1-100 -- echo item {}
  ls photos/*.png | heddle map --file {} --output '*.jpg' -- convert {} {}.jpg
  heddle map --each-line urls.txt --retries 2 --keep-order -- curl -sf {}
  heddle map --array 1-1000 --mem 256M --max-mem 4G -- ./simulate --seed={}
  heddle map --failed last -- ./simulate --seed={}

{} is the item, alone or inside an argument. No shell reads it. With `--file {}` it is the name that
the item's file has in the work directory. A task also has HEDDLE_ITEM, HEDDLE_TASK_INDEX (from 0)
and HEDDLE_ATTEMPT (from 1). Limits and --timeout hold for each task, and each task's output is
printed whole. `heddle tasks last` lists every task's figures.

The exit code is 0 if every task succeeded, 1 if any failed, 137 if the job was killed, and 125 for
Heddle's own errors.")]
pub struct Map {
    #[command(flatten)]
    source: Source,
    /// Only the items that failed in this earlier job, or in `last`. With that job's --array or
    /// --each-line, all that did not succeed
    #[arg(long, value_name = "ID")]
    failed: Option<Target>,
    /// Items end in a NUL byte, as from `find -print0`
    #[arg(short = '0', long, conflicts_with = "array")]
    null: bool,
    /// The most tasks at once [default: as many as there is room for]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// Give every task a fresh container
    #[arg(long)]
    no_reuse: bool,
    /// Retire a container after so many tasks [default: no limit]
    #[arg(long, value_name = "N", allow_hyphen_values = true, conflicts_with = "no_reuse")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    max_tasks: Option<u32>,
    /// Use the warm containers of this session, by id or name [default: containers of its own]
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
    /// CMD is a worker: it starts once in each container, and is given item after item
    #[arg(long)]
    worker: bool,
    /// How often a task that fails is tried again
    #[arg(long, value_name = "N", allow_hyphen_values = true, default_value_t = 0)]
    retries: u32,
    /// Give up once more tasks than this have failed [default: try every task]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    max_failures: Option<u64>,
    /// Try a task that is killed for memory again with twice as much, up to this [default: never]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = values::size)]
    max_mem: Option<Bytes>,
    /// Never start a task twice: one that is lost with its node fails [default: it runs again]
    #[arg(long, conflicts_with_all = ["retries", "max_mem"])]
    never_rerun: bool,
    /// Send the items, print the job's id and leave. `heddle wait` rejoins it
    #[arg(long, conflicts_with_all = ["json", "keep_order"])]
    detach: bool,
    #[command(flatten)]
    follower: Follower,
    #[command(flatten)]
    work: Work,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Source {
    /// An item for each number: 1-100, 001-100, 0-90:10 or 1,3,5-8
    #[arg(long, value_name = "RANGE", allow_hyphen_values = true)]
    array: Option<Array>,
    /// An item for each line that is not blank; - is stdin [default: stdin]
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
}

impl Map {
    pub async fn execute(mut self, server: &Server) -> Result<ExitCode> {
        let options = v1::JobOptions {
            session: self.session.unwrap_or_default(),
            worker: self.worker,
            slots: self.slots.unwrap_or(0),
            retries: self.retries,
            max_failures: self.max_failures,
            max_memory_bytes: self.max_mem.unwrap_or_default().0,
            never_rerun: self.never_rerun,
            tasks_per_container: self.max_tasks.unwrap_or(self.no_reuse.into()),
        };
        let is_given = self.source.array.is_some() || self.source.each_line.is_some();
        let items = (is_given || self.failed.is_none()).then(|| self.source.open(self.null));
        let items = items.transpose()?;
        let (output_dir, files) = (self.work.output_dir(self.detach)?, self.work.inputs.per_task());
        let (mut request, uploads) = self.work.request(self.command, self.detach).await?;
        request.kind = Some(Kind::Job(options));
        let client = &Client::connect(server, Need::Everything).await?;
        let items = match (self.failed, items) {
            (Some(job), None) => Earlier::read(client, job).await?.failed(),
            (Some(job), Some(all)) => {
                Earlier::read(client, job).await?.rest_of(all, !files.is_empty())?
            }
            (None, items) => items.context("there are no items")?,
        };
        let work = async |job: &str| {
            let lacks_items = Cell::new(false);
            let feed = async {
                map::feed(client, job, items, &files, &lacks_items).await?;
                if self.detach {
                    return console::print(format_args!("{job}\n")).map(|()| ExitCode::SUCCESS);
                }
                pending().await
            };
            let feed = async {
                match feed.await {
                    // The job has ended under it, and its own summary says why.
                    Err(_) if !self.detach && has_ended(client, job).await => pending().await,
                    fed => fed,
                }
            };
            let code = tokio::select! {
                fed = feed => fed?,
                ended = self.follower.follow(client, job, output_dir), if !self.detach => ended?,
                never = client.keep_local_nodes_up() => never,
            };
            Ok(if code == ExitCode::SUCCESS && lacks_items.get() { FAILED.into() } else { code })
        };
        stream::attend(client, &request, &uploads, |_| true, work).await
    }
}

impl Source {
    /// Opens a file before anything is submitted.
    fn open(self, null: bool) -> Result<Items> {
        let (name, from): (_, Box<dyn Read + Send>) = match (self.array, self.each_line) {
            (Some(array), _) => return Ok(Items::Array(array)),
            (_, Some(path)) if path.as_os_str() != "-" => {
                let name = path.display().to_string();
                ensure!(!path.is_dir(), "{name} is a directory: try `ls {name}/* | heddle map`");
                let file = File::open(&path).with_context(|| format!("cannot read {name}"))?;
                (name, Box::new(file))
            }
            (_, path) => {
                ensure!(
                    path.is_some() || !io::stdin().is_terminal(),
                    "there are no items: give --array or --each-line, or pipe some in"
                );
                ("stdin".into(), Box::new(io::stdin()))
            }
        };
        Ok(Items::Stream(name, if null { 0 } else { b'\n' }, from))
    }
}

async fn has_ended(client: &Client, job: &str) -> bool {
    let Ok(job) = job.parse() else { return false };
    let known = client.explain(job).await.ok().and_then(|(job, _)| job);
    known.is_some_and(|job| job.ended_micros > 0 || !job.diagnostics.is_empty())
}
