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
use heddle_proto::v1::{self, submit_request::Kind};

use crate::{
    FAILED,
    client::{Client, Server, Target},
    cluster::Need,
    console,
    files::Hints,
    flags::{Reuse, Work},
    follow::Follower,
    map::{self, Array, Earlier, Items},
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
    /// --each-line, all that did not succeed. To resume a rerun, name each job, oldest first
    #[arg(long, value_name = "ID")]
    failed: Vec<Target>,
    /// Items end in a NUL byte, as from `find -print0`
    #[arg(short = '0', long, conflicts_with = "array")]
    null: bool,
    #[command(flatten)]
    reuse: Reuse,
    /// Give up once more tasks than this have failed [default: try every task]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    max_failures: Option<u64>,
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
        let options = v1::JobOptions { max_failures: self.max_failures, ..self.reuse.options() };
        let is_given = self.source.array.is_some() || self.source.each_line.is_some();
        let items = (is_given || self.failed.is_empty()).then(|| self.source.open(self.null));
        let mut items = items.transpose()?;
        let (output_dir, files) = (self.work.output_dir(self.detach)?, self.work.inputs.per_task());
        let (mut request, uploads) = self.work.request(self.command, self.detach).await?;
        request.kind = Some(Kind::Job(options));
        let client = &Client::connect(server, Need::Everything).await?;
        for job in self.failed {
            let earlier = Earlier::read(client, job).await?;
            let left = output_dir.as_ref().filter(|_| earlier.was_cut_short()).map(|dir| {
                let (id, dir) = (&earlier.id, dir.display());
                format!(
                    "if the client of {id} died, results that it never saved are waiting for \
                     `heddle fetch {id} --output-dir {dir}`"
                )
            });
            items = Some(match items {
                Some(all) => earlier.rest_of(all)?,
                None => earlier.failed()?,
            });
            left.into_iter().for_each(console::note);
        }
        let items = items.context("there are no items")?;
        let hints =
            request.spec.as_ref().map(|spec| Hints { spec, has_task_files: !files.is_empty() });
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
                    Err(_) if !self.detach && map::has_ended(client, job).await => pending().await,
                    fed => fed,
                }
            };
            let code = tokio::select! {
                fed = feed => fed?,
                ended = self.follower.follow(client, job, output_dir, hints), if !self.detach => ended?,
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
