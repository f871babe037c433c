//! Learns from the running kernel's BTF where the probes must look.

use heddle_agent_ebpf::Layout;
use heddle_proto::Bytes;

use super::btf::Btf;
use crate::error::{Context, OsError, OsResult};

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

pub fn of_running_kernel() -> OsResult<Layout> {
    let bytes = std::fs::read(BTF_PATH).doing(format_args!("read {BTF_PATH}"))?;
    let btf = Btf::parse(&bytes)
        .ok_or_else(|| OsError::new(format!("read {BTF_PATH}"), "its format is unknown"))?;
    let missing =
        |what: &str| OsError::new("fit the probes to this kernel", format!("it has no {what}"));
    let offset = |structure, member| {
        let found = btf.structure(structure).and_then(|parent| btf.member(parent, member));
        found.map(|(offset, _)| offset).ok_or_else(|| missing(&format!("{structure}.{member}")))
    };
    let counters =
        Counters::find(&btf).ok_or_else(|| missing("mm_struct.rss_stat of a known shape"))?;
    let victim = btf
        .tracepoint_argument("mark_victim", 0)
        .ok_or_else(|| missing("mark_victim tracepoint"))?;
    Ok(Layout {
        mm_anonymous: counters.first + counters.stride,
        mm_shared: counters.first + 3 * counters.stride,
        mm_users: offset("mm_struct", "mm_users")?,
        mm_owner: offset("mm_struct", "owner")?,
        task_mm: offset("task_struct", "mm")?,
        task_tid: offset("task_struct", "pid")?,
        task_pid: offset("task_struct", "tgid")?,
        task_leader: offset("task_struct", "group_leader")?,
        task_cgroups: offset("task_struct", "cgroups")?,
        task_exit_code: offset("task_struct", "exit_code")?,
        task_started: offset("task_struct", "start_time")?,
        task_command: offset("task_struct", "comm")?,
        task_login_uid: offset("task_struct", "loginuid").unwrap_or(0),
        task_signal: offset("task_struct", "signal")?,
        signal_live: offset("signal_struct", "live")?,
        signal_max_resident: offset("signal_struct", "maxrss")?,
        cgroups_unified: offset("css_set", "dfl_cgrp")?,
        cgroup_node: offset("cgroup", "kn")?,
        node_id: offset("kernfs_node", "id")?,
        siginfo_code: offset("kernel_siginfo", "si_code")?,
        page_size: procfs::page_size() as u32,
        per_cpu_counters: counters.per_cpu.into(),
        victim_is_task: victim.is_pointer().into(),
    })
}

/// The four counts in `mm->rss_stat`: file, anonymous, swap and shared.
struct Counters {
    first: u32,
    stride: u32,
    per_cpu: bool,
}

impl Counters {
    fn find(btf: &Btf) -> Option<Self> {
        let (base, stat) = btf.member(btf.structure("mm_struct")?, "rss_stat")?;
        // Since 6.2 an array of structs with a count each; before, a struct with an array of counts.
        let counter = btf.element(stat);
        let (count, counts) = btf.member(counter.unwrap_or(stat), "count")?;
        let stride = counter.or_else(|| btf.element(counts))?.size();
        Some(Self { first: base + count, stride, per_cpu: counter.is_some() })
    }
}

/// How far the kernel's cheap count of one address space can be from the truth: each CPU holds
/// back up to a batch of pages.
pub fn count_error() -> OsResult<Bytes> {
    let online =
        nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).doing("count the CPUs")?;
    let cpus = online.unwrap_or(1) as u64;
    Ok(Bytes(cpus * (2 * cpus).max(32) * procfs::page_size()))
}
