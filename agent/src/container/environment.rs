//! The command's environment: YARN's variables, the job's, and a whitelist of the node's.

use std::{collections::BTreeMap, ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

use heddle_proto::{Bytes, NodeName, v1};
use serde_bytes::ByteBuf;

use super::shell;
use crate::{
    dirs,
    error::{OsError, OsResult},
    ipc::journal::{Placement, Plan},
};

/// More than the kernel passes to a program, with the stack that a command is given.
const MAX_SIZE: Bytes = Bytes::mib(2);

/// Each variable as `NAME=value`. `inherited` is the whitelisted part of the agent's own.
pub fn build(
    plan: &Plan,
    spec: &v1::ContainerSpec,
    node: &NodeName,
    placement: &Placement,
    inherited: Vec<(String, OsString)>,
) -> OsResult<Vec<ByteBuf>> {
    let (user, container, limits) = (&plan.user, plan.container, plan.limits);
    let path = |relative: PathBuf| placement.local.join(relative).into_os_string().into_vec();
    let log_dir = placement.logs.join(dirs::logs(container));
    let text = |value: &dyn ToString| value.to_string().into_bytes();
    let work = path(dirs::work(user, container));

    let defaults = [
        ("HOME", work.clone()),
        ("PATH", text(&"/usr/local/bin:/usr/bin:/bin")),
        ("OMP_NUM_THREADS", text(&limits.cpus.0.div_ceil(1000))),
    ];
    let fixed = [
        ("CONTAINER_ID", text(&container)),
        ("NM_HOST", text(node)),
        // A node serves nothing to containers.
        ("NM_PORT", text(&0)),
        ("NM_HTTP_PORT", text(&0)),
        ("LOCAL_DIRS", path(dirs::application(user, container.application))),
        ("LOCAL_USER_DIRS", path(dirs::user(user))),
        ("LOG_DIRS", log_dir.clone().into_os_string().into_vec()),
        ("USER", text(user)),
        ("LOGNAME", text(user)),
        ("PWD", if spec.cwd.is_empty() { work } else { spec.cwd.clone() }),
        ("HEDDLE_MEMORY_BYTES", text(&limits.memory.0)),
        ("HEDDLE_MEMORY_MB", text(&(limits.memory.0 >> 20))),
        ("HEDDLE_CPUS", text(&limits.cpus)),
    ];

    // Later layers win, but the job's never beat the fixed ones.
    let mut variables: BTreeMap<Vec<u8>, Vec<u8>> = BTreeMap::new();
    variables.extend(defaults.map(|(name, value)| (name.into(), value)));
    variables.extend(inherited.into_iter().map(|(name, value)| (name.into(), value.into_vec())));
    variables.extend(fixed.iter().map(|(name, value)| (Vec::from(*name), value.clone())));
    let is_free = |job: &&v1::Variable| fixed.iter().all(|(name, _)| name.as_bytes() != job.name);
    let mut size = Bytes(0);
    for v1::Variable { name, value } in spec.environment.iter().filter(is_free) {
        // As in a shell, a placeholder sees what has been set so far.
        let look_up = |name: &[u8]| variables.get(name).cloned().unwrap_or_default();
        let value =
            if spec.shell { shell::expand(value, &log_dir, look_up)? } else { value.clone() };
        size = size + Bytes(value.len() as u64);
        if size > MAX_SIZE {
            return Err(OsError::new("pass the environment", format!("it is over {MAX_SIZE}")));
        }
        variables.insert(name.clone(), value);
    }
    Ok(variables.into_iter().map(|(name, value)| [name, value].join(&b'=').into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::plan::tests::plan;

    fn environment(asked: &[(&str, &str)], shell: bool) -> Vec<ByteBuf> {
        let variable =
            |&(name, value): &(&str, &str)| v1::Variable { name: name.into(), value: value.into() };
        let environment = asked.iter().map(variable).collect();
        let spec = v1::ContainerSpec { environment, shell, ..Default::default() };
        let inherited = ["TZ", "LANG"].map(|name| (name.into(), "node".into())).into();
        let placement = Placement { local: "/state/local".into(), logs: "/logs".into() };
        build(&plan(spec.clone()), &spec, &"n1".parse().unwrap(), &placement, inherited).unwrap()
    }

    #[test]
    fn placeholders_expand_in_the_shell_form_alone() {
        let value = "{{USER}}<CPS>{{B}}<CPS>{{LANG}}{{UNSET}}$USER <LOG_DIR>";
        let asked = [("B", "b"), ("USER", "job"), ("LANG", value)];
        let expanded = "LANG=alice:b:node$USER /logs/application_1_0001/container_1_0001_01_000001";
        assert!(environment(&asked, true).contains(&ByteBuf::from(expanded)));
        assert!(environment(&asked, false).contains(&ByteBuf::from(format!("LANG={value}"))));
    }

    #[test]
    fn the_node_beats_the_job_and_the_job_beats_the_whitelist() {
        let asked = ["CONTAINER_ID", "USER", "PWD", "HOME", "TZ"].map(|name| (name, "job"));
        let variables = environment(&asked, false);
        for expected in [
            "CONTAINER_ID=container_1_0001_01_000001",
            "USER=alice",
            "PWD=/state/local/usercache/alice/appcache/application_1_0001/container_1_0001_01_000001",
            "HOME=job",
            "TZ=job",
            "LANG=node",
            "OMP_NUM_THREADS=2",
            "HEDDLE_CPUS=1.5",
        ] {
            assert!(variables.contains(&ByteBuf::from(expected)), "{expected}");
        }
    }
}
