//! The choices that a test makes about its cluster.

use std::path::PathBuf;

use crate::host::{self, Change, NOBODY, scaled};

/// How Heddle is started, which decides what it can enforce.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Root with probes: `full` or `hybrid`, as the host allows.
    #[default]
    Root,
    /// Root without probes.
    Sampling,
    /// `nobody`, with user namespaces but no cgroup.
    Rootless,
    /// A user whose systemd manager delegates a cgroup. Only in the VM.
    Delegated,
    /// `nobody`, with user namespaces forbidden machine-wide. Only in the VM, and alone.
    Subreaper,
}

impl Mode {
    /// The modes that any host offers.
    pub const COMMON: [Self; 3] = [Self::Root, Self::Sampling, Self::Rootless];
    pub const VM_ONLY: [Self; 2] = [Self::Delegated, Self::Subreaper];

    /// The uid and gid of the client, unless that is root.
    pub(crate) fn caller(self) -> Option<(u32, u32)> {
        match self {
            Self::Root | Self::Sampling => None,
            Self::Rootless | Self::Subreaper => Some((NOBODY, NOBODY)),
            Self::Delegated => Some((host::alice().uid.as_raw(), host::alice().gid.as_raw())),
        }
    }

    pub fn tenant(self) -> &'static str {
        if self == Self::Delegated { "alice" } else { "nobody" }
    }

    pub(crate) fn prepare_host(self) -> Option<Change> {
        match self {
            Self::Delegated => {
                let unit = format!("user@{}.service", host::alice().uid);
                Some(Change::new(
                    &format!("systemctl start {unit}"),
                    &format!("systemctl stop {unit}"),
                ))
            }
            Self::Subreaper => {
                let knob = "/proc/sys/user/max_user_namespaces";
                let undo = format!("echo {} >{knob}", host::read(knob));
                Some(Change::new(&format!("echo 0 >{knob}"), &undo))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub mode: Mode,
    /// The scheduler's settings, in TOML.
    pub scheduler: String,
    /// Each node's settings, in TOML.
    pub node: String,
    pub nodes: u32,
    pub node_mem: &'static str,
    /// By default more than the machine has, so that jobs do not queue.
    pub node_cpus: u32,
    /// `HEDDLE_HOME`, if not a folder of the harness's choosing.
    pub home: Option<PathBuf>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            mode: Mode::Root,
            scheduler: String::new(),
            node: String::new(),
            nodes: 1,
            node_mem: scaled("4G", "1G"),
            node_cpus: 16,
            home: None,
        }
    }
}

impl From<Mode> for Setup {
    fn from(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }
}

impl Setup {
    pub fn with_node(settings: &str) -> Self {
        Self { node: settings.into(), ..Self::default() }
    }

    pub fn with_home(home: impl Into<PathBuf>) -> Self {
        Self { home: Some(home.into()), ..Self::default() }
    }
}
