//! What follows from a node's settings, at its start and again at each reload.

use heddle_proto::{Mode, NodeName, daemon::config::Source};
use nix::unistd::gethostname;

use super::{Error, layout};
use crate::{
    Config,
    error::{Context, OsError, OsResult},
    host::{self, Host},
    keeper::Site,
    policy,
    service::{self, Setup},
};

pub struct Terms {
    /// The settings before anything in them was filled in or resolved.
    pub written: Config,
    /// For the keepers.
    pub site: Site,
    /// For the agent.
    pub setup: Setup,
}

/// Refuses settings that make no sense, or that someone other than root could have written.
pub fn vet(source: &Source, config: &Config) -> Result<(), Error> {
    if let Some((key, problem)) = config.fault() {
        return Err(Error::Setting { key, problem });
    }
    source.paths()?.iter().try_for_each(|path| Ok(policy::check_guarded(path)?))
}

impl Terms {
    /// What could disturb a running agent comes last, after all that can refuse the settings.
    pub fn settle(written: Config, host: &Host) -> Result<Self, Error> {
        // Containers that fell back to our own cgroup would end with our unit.
        if let (Some(_), Err(error)) = (&written.cgroup, &host.cgroups) {
            return Err(OsError::new("use the setting cgroup", error).into());
        }
        let mut config = written.clone();
        config.state_dir = super::state_dir(&config)?;
        layout::prepare(&mut config)?;

        let (mode, report) = (host.mode(), host.survey(&config));
        for check in report.checks.iter().filter(|check| !check.ok) {
            tracing::warn!("{mode} mode {}", check.detail);
        }
        let lacks_probes = config.probes && host.probes.is_err();
        let too_weak =
            |&required: &Mode| mode < required || required > Mode::Rootless && lacks_probes;
        if let Some(required) = config.require_mode.filter(too_weak) {
            return Err(Error::WeakMode { found: mode, required });
        }
        let name = config.name.clone().map_or_else(host_name, Ok)?;
        let capacity = host::capacity(&config)?;
        let site = layout::site(&config, host)?;

        let uplink = service::Access::open(&config, &name)?;
        let tree = host.cgroups.as_ref().ok();
        if let Some(tree) = tree {
            tree.containers.limit_node(capacity.memory, &config.containers, tree.controllers)?;
        }
        let setup = Setup {
            name,
            config,
            capacity,
            mode,
            controllers: host.controllers(),
            host: report.host,
            containers_cgroup: tree.map(|tree| tree.containers.path().to_owned()),
            uplink,
        };
        Ok(Self { written, site, setup })
    }
}

fn host_name() -> OsResult<NodeName> {
    const ACTION: &str = "name the node after its host";
    gethostname().doing(ACTION)?.to_string_lossy().parse().doing(ACTION)
}
