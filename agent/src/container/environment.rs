//! The command's environment: YARN's variables, the job's, and a whitelist of the node's.

use std::{collections::BTreeMap, ffi::OsString, os::unix::ffi::OsStringExt, path::Path};

use heddle_proto::{NodeName, v1};
use serde_bytes::ByteBuf;

use crate::{dirs, ipc::journal::Plan};

/// Each variable as `NAME=value`. `inherited` is the whitelisted part of the agent's own.
pub fn build(
    plan: &Plan,
    spec: &v1::ContainerSpec,
    node: &NodeName,
    state_dir: &Path,
    inherited: Vec<(String, OsString)>,
) -> Vec<ByteBuf> {
    let (user, container, limits) = (&plan.user, plan.container, plan.limits);
    let path = |relative| state_dir.join(relative).into_os_string().into_vec();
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
        // A node opens no port.
        ("NM_PORT", text(&0)),
        ("NM_HTTP_PORT", text(&0)),
        ("LOCAL_DIRS", path(dirs::application(user, container.application))),
        ("LOCAL_USER_DIRS", path(dirs::user(user))),
        ("LOG_DIRS", path(dirs::logs(container))),
        ("USER", text(user)),
        ("LOGNAME", text(user)),
        ("PWD", if spec.cwd.is_empty() { work } else { spec.cwd.clone() }),
        ("HEDDLE_MEMORY_BYTES", text(&limits.memory.0)),
        ("HEDDLE_MEMORY_MB", text(&(limits.memory.0 >> 20))),
        ("HEDDLE_CPUS", text(&limits.cpus)),
    ];

    // Later layers win.
    let mut variables: BTreeMap<Vec<u8>, Vec<u8>> = BTreeMap::new();
    variables.extend(defaults.map(|(name, value)| (name.into(), value)));
    variables.extend(inherited.into_iter().map(|(name, value)| (name.into(), value.into_vec())));
    variables.extend(
        spec.environment.iter().map(|variable| (variable.name.clone(), variable.value.clone())),
    );
    variables.extend(fixed.map(|(name, value)| (name.into(), value)));
    variables.into_iter().map(|(name, value)| ByteBuf::from([name, value].join(&b'='))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::plan::tests::plan;

    #[test]
    fn the_node_beats_the_job_and_the_job_beats_the_whitelist() {
        let asked = ["CONTAINER_ID", "USER", "PWD", "HOME", "TZ"]
            .map(|name| v1::Variable { name: name.into(), value: "job".into() });
        let spec = v1::ContainerSpec { environment: asked.into(), ..Default::default() };
        let inherited = ["TZ", "LANG"].map(|name| (name.into(), "node".into())).into();
        let variables =
            build(&plan(spec.clone()), &spec, &"n1".parse().unwrap(), "/state".as_ref(), inherited);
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
