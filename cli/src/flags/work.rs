//! The flags of every command that submits work, and the request that they make.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{self, PathBuf},
};

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use heddle_proto::{Bytes, Cpus, Resources, Signal, Span, UserName, v1};
use rustix::rand::{GetRandomFlags, getrandom};

use super::{confinement::Confinement, values};
use crate::{
    console,
    files::{Inputs, Uploads},
    results,
};

/// What each container is given.
#[derive(clap::Args)]
#[group(skip)]
pub struct Work {
    #[command(flatten)]
    shape: Shape,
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
    pub inputs: Inputs,
    /// Bring back the files that match, relative to where the command starts. A directory comes
    /// whole, and ** crosses directories. May be repeated [default: none]
    #[arg(long, value_name = "GLOB")]
    pub output: Vec<String>,
    /// Where to put them. It is created if it is missing [default: the current directory]
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// Give the command's words to bash as one line, with {{NAME}}, <LOG_DIR> and <CPS> expanded
    #[arg(long)]
    shell: bool,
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
    #[command(flatten)]
    confinement: Confinement,
    #[command(flatten)]
    pub application: Application,
}

/// How much of each resource a container takes.
#[derive(clap::Args)]
#[group(skip)]
pub struct Shape {
    /// The memory limit. Page cache does not count [default: 1G, or the largest node's if less]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = values::size)]
    mem: Option<Bytes>,
    /// CPUs to reserve; fractions are allowed [default: 1]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cpus: Option<Cpus>,
    /// GPUs to have to itself: short for --resource gpu=N [default: 0]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    gpus: Option<u64>,
    /// So many of a resource that the nodes count. May be repeated [default: none]
    #[arg(long, value_name = "NAME=N", value_parser = values::count)]
    resource: Vec<(String, u64)>,
}

/// Whose the work is, and where it waits and runs.
#[derive(clap::Args)]
#[group(skip)]
pub struct Application {
    /// Whom to run as, for administrators [default: you; for root, SUDO_USER or else nobody]
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// The job's name [default: the program's file name]
    #[arg(long)]
    name: Option<String>,
    /// The queue to wait in [default: the one that you are mapped to, or else `default`]
    #[arg(long)]
    queue: Option<String>,
    /// Larger is more urgent, within its queue
    #[arg(long, value_name = "N", allow_hyphen_values = true, default_value_t = 0)]
    priority: i32,
    /// Who else may see it and its logs: users, @groups or *, with commas between [default: nobody]
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    view_acl: Vec<String>,
    /// Who else may also kill it [default: nobody]
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    modify_acl: Vec<String>,
    /// Run only on nodes that have this label [default: none]
    #[arg(long)]
    label: Option<String>,
    /// Wait a little for this node, and then for its rack. May be repeated [default: none]
    #[arg(long, value_name = "NODE")]
    prefer_node: Vec<String>,
    /// Wait a little for this rack. May be repeated [default: none]
    #[arg(long, value_name = "RACK")]
    prefer_rack: Vec<String>,
}

impl Work {
    /// Where this command will put results. A long job must not be the way to learn that it cannot.
    pub fn output_dir(&self, detach: bool) -> Result<Option<PathBuf>> {
        if detach && self.output_dir.is_some() {
            console::note("a detached job's results wait for `heddle fetch ID --output-dir DIR`");
        }
        if detach || self.output.is_empty() {
            return Ok(None);
        }
        let dir = self.output_dir.clone().unwrap_or(".".into());
        results::check(&dir).map(|()| Some(dir))
    }

    /// A request for one container with no stdin, and what may have to be uploaded for it.
    pub async fn request(
        self,
        command: Vec<OsString>,
        detach: bool,
    ) -> Result<(v1::SubmitRequest, Uploads)> {
        let cwd = self.cwd.map(path::absolute).transpose().context("cannot resolve --cwd")?;
        let mut spec = v1::ContainerSpec {
            command: command.into_iter().map(OsString::into_vec).collect(),
            environment: self.env.into_iter().flatten().collect(),
            resources: Some(self.shape.size().into()),
            counts: self.shape.counts(),
            cwd: cwd.unwrap_or_default().into_os_string().into_vec(),
            grace_micros: self.grace.map(Span::as_micros),
            timeout_micros: self.timeout.map(Span::as_micros),
            term_first: self.term_first,
            warning: self
                .warn_at
                .map(|fraction| v1::Warning { fraction, signal: self.warn_signal.0 }),
            cpu_cap: self.cpu_cap,
            max_pids: self.max_pids.map(u64::from),
            outputs: self.output,
            shell: self.shell,
            ..Default::default()
        };
        self.confinement.add_to(&mut spec)?;
        let uploads = self.inputs.add_to(&mut spec).await?;
        Ok((v1::SubmitRequest { spec: Some(spec), ..self.application.request(detach)? }, uploads))
    }
}

impl Shape {
    /// Zero stands for the scheduler's default.
    pub fn size(&self) -> Resources {
        Resources { memory: self.mem.unwrap_or_default(), cpus: self.cpus.unwrap_or_default() }
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        let gpus = self.gpus.map(|gpus| ("gpu".into(), gpus));
        self.resource.iter().cloned().chain(gpus).filter(|&(_, count)| count > 0).collect()
    }
}

impl Application {
    /// A request that has yet to be told what to run.
    pub fn request(self, detach: bool) -> Result<v1::SubmitRequest> {
        let place = v1::Place {
            nodes: self.prefer_node,
            racks: self.prefer_rack,
            label: self.label.unwrap_or_default(),
            ..Default::default()
        };
        Ok(v1::SubmitRequest {
            token: token()?,
            name: self.name.unwrap_or_default(),
            user: self.user.map(|user| user.to_string()).unwrap_or_default(),
            queue: self.queue.unwrap_or_default(),
            leased: !detach,
            place: (place != v1::Place::default()).then_some(place),
            priority: self.priority,
            view_acl: self.view_acl,
            modify_acl: self.modify_acl,
            ..Default::default()
        })
    }
}

/// Lets the scheduler tell a repeated submission from a new one.
fn token() -> Result<String> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty()).context("cannot get random bytes")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}
