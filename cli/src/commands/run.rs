//! `heddle run`

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;

use crate::{
    client::{Client, Server},
    cluster::Need,
    console::{self, Unwritable},
    flags::Work,
    stream,
};

/// Run a command in a container, with its output streamed here
#[derive(clap::Args)]
#[command(after_help = r"Examples:
  heddle run -- python3 -c 'print(6 * 7)'
  heddle run --mem 4G --cpus 2 --timeout 1h --cwd . -- ./train.sh
  heddle run --file train.py --file data --output 'model/*' -- python3 train.py
  heddle run --archive 'https://example.org/env.tgz#env#visibility=public' -- env/bin/tool
  heddle run --shell -- 'make 2> <LOG_DIR>/make.log'
  heddle run --gpus 1 --secret key=$HOME/.key --no-network --read-only -- ./score.sh
  heddle run --env TOKEN -- sort < words.txt
  id=$(heddle run --detach -- sleep 60); heddle wait $id

A plain path is uploaded, and only if the scheduler lacks its content. Options for one file follow a
second #, joined by & and percent-encoded where need be: visibility=, sha256=, size=, modified=,
and pattern=, which unpacks only the matching entries of a jar. NAME may be empty, as in
'data.csv##visibility=private'. Write a # in a path or NAME as \#, and in a URL as %23; write a
backslash before # or another backslash as \\.

The exit code is the command's own, or 128+n if signal n ended it. It is 137 if Heddle ended it,
124 on --timeout, 125 for Heddle's own errors, and 126 or 127 as in a shell.
Ctrl-C kills the job and waits for it. A second Ctrl-C leaves at once.")]
pub struct Run {
    #[command(flatten)]
    work: Work,
    /// Print the application's id and leave. The job goes on alone, with no stdin
    #[arg(long)]
    detach: bool,
    /// Leave stdin unread [default: forward a pipe, a socket or a file, but not a terminal]
    #[arg(long)]
    no_stdin: bool,
    /// The program and its arguments. No shell reads them, unless --shell is given
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let output_dir = self.work.output_dir(self.detach)?;
        let (mut request, uploads) = self.work.request(self.command, self.detach).await?;
        request.spec.get_or_insert_default().stdin =
            !self.detach && !self.no_stdin && stream::stdin_is_data();
        let client = Client::connect(server, Need::Everything).await?;
        if request.leased {
            let (spec, output_dir) = (request.spec.as_ref(), output_dir.as_deref());
            let work = async |id: &str| stream::accompany(&client, id, spec, output_dir).await;
            return stream::attend(&client, &request, &uploads, |it| it.is::<Unwritable>(), work)
                .await;
        }
        console::print(uploads.submit(&client, &request).await?.application + "\n")?;
        Ok(ExitCode::SUCCESS)
    }
}
