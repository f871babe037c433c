//! Says what a host can do, what it lacks, and how to get that.

use heddle_proto::{text, v1};
use serde::Serialize;

use super::Host;
use crate::{Config, error::OsError};

pub struct Survey {
    pub host: v1::Host,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// What it gives, or what is lost without it and why.
    pub detail: String,
    pub remedy: Option<String>,
}

struct Ability<'a> {
    name: &'static str,
    present: bool,
    why_not: Option<&'a OsError>,
    gives: &'static str,
    remedy: &'static str,
}

impl Host {
    pub fn survey(&self, config: &Config) -> Survey {
        let abilities = self.abilities();
        let host = v1::Host {
            mode: self.mode().to_string(),
            probes: self.probes.is_ok(),
            lacks: abilities
                .iter()
                .filter(|ability| !ability.present)
                .map(|ability| ability.gives.to_owned())
                .collect(),
            kernel: nix::sys::utsname::uname()
                .map(|system| system.release().to_string_lossy().into())
                .unwrap_or_default(),
            observe_only: config.containers.observe_only,
        };
        Survey { host, checks: abilities.iter().map(Ability::check).collect() }
    }

    fn abilities(&self) -> [Ability<'_>; 7] {
        let as_root = "run heddle with sudo";
        let controller = |name, present, gives| {
            let remedy = if self.privileged {
                "boot with systemd.unified_cgroup_hierarchy=1, so that cgroup v2 holds the controllers, or name a delegated cgroup in the node's settings"
            } else {
                "log in to a systemd user session that delegates this controller, or run heddle with sudo"
            };
            Ability { name, present, why_not: None, gives, remedy }
        };
        let controllers = self.controllers();
        [
            Ability {
                name: "root",
                present: self.privileged,
                why_not: None,
                gives: "a separate user for each tenant",
                remedy: as_root,
            },
            Ability {
                name: "namespaces",
                present: self.namespaces.is_ok(),
                why_not: self.namespaces.as_ref().err(),
                gives: "a private process list, /tmp and /dev/shm",
                remedy: if self.privileged {
                    "give heddle CAP_SYS_ADMIN"
                } else {
                    "allow unprivileged user namespaces, or run heddle with sudo"
                },
            },
            Ability {
                name: "cgroup v2",
                present: self.cgroups.is_ok(),
                why_not: self.cgroups.as_ref().err(),
                gives: "freezing a container to measure it",
                remedy: if self.privileged {
                    "mount cgroup v2, writable"
                } else {
                    "log in to a systemd user session, or run heddle with sudo"
                },
            },
            Ability {
                name: "probes",
                present: self.probes.is_ok(),
                why_not: self.probes.as_ref().err(),
                gives: "stopping a runaway within milliseconds and naming who sent a signal",
                remedy: if self.privileged {
                    "use Linux 6.1 or later, built with CONFIG_DEBUG_INFO_BTF and CONFIG_MEMCG"
                } else {
                    as_root
                },
            },
            controller(
                "memory controller",
                controllers.memory,
                "counting kernel memory and unmapped tmpfs files",
            ),
            controller("cpu controller", controllers.cpu, "CPU weights and caps"),
            controller("pids controller", controllers.pids, "a limit on processes"),
        ]
    }
}

impl Ability<'_> {
    fn check(&self) -> Check {
        // A verifier's log can run to pages, and its reason comes first.
        let reason =
            |error: &OsError| format!(" ({})", text::line(&text::shorten(&error.to_string(), 400)));
        Check {
            name: self.name,
            ok: self.present,
            detail: match self.present {
                true => self.gives.to_owned(),
                false => {
                    format!("lacks {}{}", self.gives, self.why_not.map(reason).unwrap_or_default())
                }
            },
            remedy: (!self.present).then(|| self.remedy.to_owned()),
        }
    }
}
