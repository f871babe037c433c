//! `heddle run`

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{self, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use heddle_proto::{Bytes, Cpus, Resources, Signal, Span, UserName, v1};
use rustix::rand::{GetRandomFlags, getrandom};

use super::values;
use crate::{
    client::{Client, Server},
    cluster::Need,
    console,
    files::{Inputs, Uploads},
    results, stream,
};

/// Run a command in a container, with its output streamed here
#[derive(clap::Args)]
#[command(after_help = r"Examples:
  heddle run -- python3 -c 'print(6 * 7)'
  heddle run --mem 4G --cpus 2 --timeout 1h --cwd . -- ./train.sh
  heddle run --file train.py --file data --output 'model/*' -- python3 train.py
  heddle run --archive 'https://example.org/env.tgz#env#visibility=public' -- env/bin/tool
  heddle run --shell -- 'make 2> <LOG_DIR>/make.log'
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
    /// The memory limit. Page cache does not count [default: 1G, or the largest node's if less]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = values::size)]
    mem: Option<Bytes>,
    /// CPUs to reserve; fractions are allowed [default: 1]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cpus: Option<Cpus>,
    /// Kill it this long after it starts [default: never]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = values::timeout)]
    timeout: Option<Span>,
    /// Time from SIGTERM to SIGKILL; 0 skips SIGTERM [default: the node's, normally 250ms]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    grace: Option<Span>,
    /// Set a variable; a bare NAME forwards yours, if it is set. May be repeated [default: none]
    #[arg(long, value_name = "NAME[=VALUE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(values::variable))]
    env: Vec<::std::option::Option<v1::Variable>>,
    /// The directory on the node to run in. Files from --file and --archive stay in the work
    /// directory, which is $HOME [default: a private, empty work directory]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
    /// Bring back the files that match, relative to where the command starts. A directory comes
    /// whole, and ** crosses directories. May be repeated [default: none]
    #[arg(long, value_name = "GLOB")]
    output: Vec<String>,
    /// Where to put them. It is created if it is missing [default: the current directory]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Give the command's words to bash as one line, with {{NAME}}, <LOG_DIR> and <CPS> expanded
    #[arg(long)]
    shell: bool,
    /// Whom to run as, for administrators [default: you; for root, SUDO_USER or else nobody]
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// The job's name [default: the program's file name]
    #[arg(long)]
    name: Option<String>,
    /// The queue to wait in
    #[arg(long, default_value = "default")]
    queue: String,
    /// Print the application's id and leave. The job goes on alone, with no stdin
    #[arg(long)]
    detach: bool,
    /// Leave stdin unread [default: forward a pipe, a socket or a file, but not a terminal]
    #[arg(long)]
    no_stdin: bool,
    /// Send SIGTERM to the first process alone [default: to every process]
    #[arg(long)]
    term_first: bool,
    /// Send a warning signal at this share of the limit, such as 0.8 or 80% [default: never]
    #[arg(long, value_name = "FRACTION", allow_hyphen_values = true, value_parser = values::fraction)]
    warn_at: Option<f64>,
    /// The warning signal. It goes to each process that has a handler for it
    #[arg(long, value_name = "SIGNAL", default_value = "USR1", requires = "warn_at")]
    #[arg(value_parser = values::warning_signal)]
    warn_signal: Signal,
    /// Never use more than --cpus [default: idle CPUs may be used too]
    #[arg(long)]
    cpu_cap: bool,
    /// The most processes and threads at once [default: the node's limit, normally 4096]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    max_pids: Option<std::num::NonZeroU64>,
    /// The program and its arguments. No shell reads them, unless --shell is given
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let output_dir = self.output_dir()?;
        let (request, uploads) = self.request().await?;
        let client = Client::connect(server, Need::Everything).await?;
        if request.leased {
            return stream::attend(&client, &request, &uploads, output_dir.as_deref()).await;
        }
        console::print(uploads.submit(&client, &request).await?.application + "\n")?;
        Ok(ExitCode::SUCCESS)
    }

    /// Where this command will put results. A long job must not be the way to learn that it cannot.
    fn output_dir(&self) -> Result<Option<PathBuf>> {
        if self.detach && self.output_dir.is_some() {
            console::note("a detached job's results wait for `heddle fetch ID --output-dir DIR`");
        }
        if self.detach || self.output.is_empty() {
            return Ok(None);
        }
        let dir = self.output_dir.clone().unwrap_or(".".into());
        results::check(&dir).map(|()| Some(dir))
    }

    async fn request(self) -> Result<(v1::SubmitRequest, Uploads)> {
        let cwd = self.cwd.map(path::absolute).transpose().context("cannot resolve --cwd")?;
        let size =
            Resources { memory: self.mem.unwrap_or_default(), cpus: self.cpus.unwrap_or_default() };
        let mut spec = v1::ContainerSpec {
            command: self.command.into_iter().map(OsString::into_vec).collect(),
            environment: self.env.into_iter().flatten().collect(),
            resources: Some(size.into()),
            cwd: cwd.unwrap_or_default().into_os_string().into_vec(),
            grace_micros: self.grace.map(Span::as_micros),
            timeout_micros: self.timeout.map(Span::as_micros),
            term_first: self.term_first,
            stdin: !self.detach && !self.no_stdin && stream::stdin_is_data(),
            warning: self
                .warn_at
                .map(|fraction| v1::Warning { fraction, signal: self.warn_signal.0 }),
            cpu_cap: self.cpu_cap,
            max_pids: self.max_pids.map(u64::from),
            outputs: self.output,
            shell: self.shell,
            ..Default::default()
        };
        let uploads = self.inputs.add_to(&mut spec).await?;
        let request = v1::SubmitRequest {
            token: token()?,
            name: self.name.unwrap_or_default(),
            user: self.user.map_or_else(default_user, |user| user.to_string()),
            queue: self.queue,
            spec: Some(spec),
            leased: !self.detach,
        };
        Ok((request, uploads))
    }
}

/// Empty stands for the caller, but no work runs as root.
fn default_user() -> String {
    if !rustix::process::geteuid().is_root() {
        return String::new();
    }
    let sudoer = env::var("SUDO_USER").ok().filter(|name| !name.is_empty() && name != "root");
    sudoer.unwrap_or_else(|| "nobody".into())
}

/// Lets the scheduler tell a repeated submission from a new one.
fn token() -> Result<String> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty()).context("cannot get random bytes")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}
