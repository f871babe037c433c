//! `heddle submit`

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use heddle_proto::v1::{self, submit_request::Kind};
use serde_json::json;

use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    job_file::{self, Master},
    stream,
};

/// Submit an application that has its own master, from a job file
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  heddle submit job.toml --wait
  id=$(heddle submit job.toml); heddle status $id

A job file:
  name = "trainer"
  queue = "research"

  [master]
  command = ["/usr/bin/python3", "master.py"]
  file = ["master.py"]
  mem = "256M"
  env = { WORKERS = "8" }
  attempts = 3
  keep_containers = true

Any flag of `heddle run` that describes the work is a key, at the top or in [master], and paths are
relative to the file. With `unmanaged = true` there is no command: you start the master yourself."#)]
pub struct Submit {
    /// The job file, in TOML
    file: PathBuf,
    /// Show the master's output, and exit with 0 only if the application succeeded
    #[arg(long)]
    wait: bool,
    /// Print the id in an object
    #[arg(long, conflicts_with = "wait")]
    json: bool,
}

impl Submit {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let Master { work, command, attempts, keep_containers, unmanaged } =
            job_file::load(&self.file)?;
        let client = Client::connect(server, Need::Everything).await?;
        let (here, beside) = (env::current_dir()?, self.file.parent().unwrap_or(Path::new("")));
        let enter = |dir: &Path| {
            env::set_current_dir(dir).with_context(|| format!("cannot enter {}", dir.display()))
        };
        enter(&here.join(beside))?;
        let output_dir = work.output_dir(!self.wait)?.map(std::path::absolute).transpose()?;
        let (mut request, uploads) = work.request(command, true).await?;
        let options = v1::MasterOptions {
            unmanaged,
            max_attempts: attempts,
            keep_containers,
            ..Default::default()
        };
        request.kind = Some(Kind::Master(options));
        if request.name.is_empty() {
            request.name = self.file.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        let id = uploads.submit(&client, &request).await?.application;
        enter(&here)?;
        match (self.wait, self.json) {
            (true, _) => {
                if unmanaged || console::is_watched() {
                    console::note(format_args!("submitted {id}; Ctrl-C leaves it running"));
                }
                return stream::await_attempts(&client, &id, output_dir.as_deref()).await;
            }
            (false, true) => console::print_json(&json!({ "application": id }))?,
            (false, false) => console::print(id + "\n")?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
