//! Settles a container's limits from what was asked and what the node allows.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use heddle_proto::{
    Mode, ParseError, Resources, Signal, Span, Timestamp,
    audit::{Attempt, Job, Settings, Warning},
    text, v1,
};

use crate::{
    cgroup::Controllers,
    config,
    ipc::{
        executor::Limits,
        journal::{Plan, WarmPlan},
    },
};

pub fn settle(
    launch: &v1::Launch,
    spec: &v1::ContainerSpec,
    node: &config::Containers,
    mode: Mode,
    has: Controllers,
    probes: bool,
) -> Result<Plan, ParseError> {
    let Resources { memory, cpus } = spec.resources.into();
    let warning = spec.warning.map(|warning| Warning {
        at_bytes: memory.times(warning.fraction).min(memory),
        signal: Signal(warning.signal),
    });
    let limits = Limits {
        memory,
        first_threshold: warning.map_or(memory, |warning| warning.at_bytes),
        cpus,
        cpu_cap: spec.cpu_cap || node.cpu_cap,
        max_pids: spec.max_pids.map_or(node.max_pids, |asked| asked.min(node.max_pids)),
    };
    let settings = Settings {
        mode,
        probes,
        ceiling_bytes: limits.ceiling(),
        observe_only: node.observe_only,
        virtual_limit_bytes: node
            .virtual_memory_check
            .then(|| memory.times(node.virtual_memory_ratio)),
        warning,
        cpus,
        cpu_cap: limits.cpu_cap && has.cpu,
        max_pids: has.pids.then_some(limits.max_pids),
        log_limit_bytes: node.log_limit,
        grace: spec.grace_micros.map_or(node.grace, Span::from_micros).min(node.max_grace),
        term_first: spec.term_first,
        timeout: spec.timeout_micros.map(Span::from_micros),
    };
    let first_job = launch.warm.as_ref().and_then(|warm| warm.first.as_ref()?.spec.as_ref());
    let shown = first_job.filter(|_| spec.command.is_empty()).unwrap_or(spec);
    Ok(Plan {
        container: launch.container.parse()?,
        user: launch.user.parse()?,
        job: Job::new(&launch.name, &launch.queue, shown),
        limits,
        limit_is_default: launch.default_memory,
        settings,
        allocated: Timestamp(launch.allocated_micros),
        // A warm container's are collected for each task.
        outputs: if launch.warm.is_some() { Vec::new() } else { spec.outputs.clone() },
        cwd: OsStr::from_bytes(&spec.cwd).into(),
        counts: spec.counts.clone(),
        warm: launch.warm.as_ref().map(|warm| settle_warm(warm, spec)),
    })
}

fn settle_warm(warm: &v1::Warm, spec: &v1::ContainerSpec) -> WarmPlan {
    let has_worker = !spec.command.is_empty();
    let first = |assign: &v1::Assign| {
        let v1::AssignedTask { index, attempt, task } = assign.tasks.first()?;
        let item = task.as_ref().filter(|_| !has_worker);
        let item = item.map(|task| text::words([&task.item], 200).concat());
        let within = assign.wiring.as_ref().map(|wiring| index.saturating_sub(wiring.first_index));
        let (job, vertex) =
            (assign.job.parse().ok()?, within.map(|at| (assign.vertex.clone(), at)));
        Some(Attempt { job, index: *index, attempt: *attempt, item, vertex })
    };
    let born_with = spec.local_resources.iter().map(|it| it.name.clone().into()).collect();
    WarmPlan { has_worker, born_with, first: warm.first.as_ref().and_then(first) }
}

#[cfg(test)]
pub(super) mod tests {
    use heddle_proto::Bytes;

    use super::*;

    pub fn plan(mut spec: v1::ContainerSpec) -> Plan {
        spec.resources.get_or_insert(v1::Resources { memory_bytes: 256 << 20, millicpus: 1500 });
        let launch = v1::Launch {
            container: "container_1_0001_01_000001".into(),
            user: "alice".into(),
            ..Default::default()
        };
        let all = Controllers { memory: true, cpu: true, pids: true };
        settle(&launch, &spec, &config::Containers::default(), Mode::Full, all, true).unwrap()
    }

    #[test]
    fn the_node_caps_the_grace_and_the_pids() {
        let settings = plan(v1::ContainerSpec {
            grace_micros: Some(u64::MAX),
            max_pids: Some(1 << 40),
            ..Default::default()
        })
        .settings;
        assert_eq!((settings.grace, settings.max_pids), (Span::secs(300), Some(4096)));
        assert_eq!(plan(v1::ContainerSpec::default()).settings.grace, Span::millis(250));
    }

    #[test]
    fn the_headroom_is_a_tenth_and_at_least_32_mib() {
        let ceiling = |mib: u64| {
            let resources = Some(v1::Resources { memory_bytes: mib << 20, millicpus: 1 });
            plan(v1::ContainerSpec { resources, ..Default::default() }).settings.ceiling_bytes
        };
        assert_eq!([16, 256, 1000].map(ceiling), [48, 288, 1100].map(Bytes::mib));
    }
}
