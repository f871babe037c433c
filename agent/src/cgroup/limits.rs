//! Writing limits. This is the only user of `cgroups-rs`.
//!
//! That crate would pick v1 on a hybrid host and discards some write errors, so it gets our own
//! directory and only its single setters are used.

use std::{num::NonZero, path::PathBuf, thread};

use cgroups_rs::{
    MaxValue, cpu::CpuController, freezer::FreezerController, memory::MemController,
    pid::PidController,
};
use heddle_proto::{Bytes, Cpus};

use super::{Cgroup, Controllers};
use crate::{
    config,
    error::{Context, OsError, OsResult},
    ipc::executor::Limits,
};

const CPU_PERIOD_MICROS: u64 = 100_000;
const MAX_CPU_WEIGHT: u64 = 10_000;

/// YARN's rule: 100 for each vcore.
fn cpu_weight(cpus: Cpus) -> u64 {
    (cpus.0 / 10).clamp(1, MAX_CPU_WEIGHT)
}

/// A quota and its period. The kernel takes no quota under 1 ms, so a tiny share gets a long period.
fn cpu_quota(cpus: Cpus) -> (u64, u64) {
    let period = if cpus.0 < 10 { 10 * CPU_PERIOD_MICROS } else { CPU_PERIOD_MICROS };
    (cpus.0.clamp(1, 1 << 24) * period / 1000, period)
}

impl Cgroup {
    fn controller<C>(&self, new: fn(PathBuf, bool) -> C) -> C {
        new(self.0.at("."), true)
    }

    pub fn limit_container(
        &self,
        limits: &Limits,
        node: &config::Containers,
        has: Controllers,
    ) -> OsResult<()> {
        if has.memory {
            if !node.observe_only {
                self.set_memory_max(limits.ceiling())?;
            }
            self.write("memory.oom.group", "1")?;
            // A kernel without swap has no such file.
            if !node.swap && self.0.at("memory.swap.max").exists() {
                self.controller(MemController::new).set_memswap_limit(0).doing("turn swap off")?;
            }
        }
        if has.cpu {
            self.set_cpu_weight(cpu_weight(limits.cpus))?;
            if limits.cpu_cap {
                self.cap_cpu(Some(limits.cpus))?;
            }
        }
        if has.pids {
            let max = MaxValue::Value(limits.max_pids.min(node.max_pids).min(1 << 22) as i64);
            self.controller(PidController::new).set_pid_max(max).doing("set the pid limit")?;
        }
        Ok(())
    }

    /// Caps all containers together, so that the node survives its tenants.
    pub fn limit_node(
        &self,
        memory: Bytes,
        node: &config::Containers,
        has: Controllers,
    ) -> OsResult<()> {
        if has.memory {
            self.set_memory_max(memory)?;
        }
        if has.cpu {
            let machine = thread::available_parallelism().map_or(1, NonZero::get) as u64;
            self.cap_cpu(
                (node.cpu_percent < 100)
                    .then_some(Cpus(machine * 10 * u64::from(node.cpu_percent))),
            )?;
        }
        if has.pids {
            // A quarter of the kernel's tasks is left for the daemons and the rest of the machine.
            let pids = procfs::sys::kernel::pid_max().doing("read pid_max")?;
            let threads = procfs::sys::kernel::threads_max().doing("read threads-max")?;
            let max = MaxValue::Value(i64::from(pids).min(threads.into()) / 4 * 3);
            self.controller(PidController::new)
                .set_pid_max(max)
                .doing("set the node's pid limit")?;
        }
        Ok(())
    }

    /// Lets the daemons and keepers have the CPU whenever they want it.
    pub fn favour(&self, has: Controllers) -> OsResult<()> {
        if has.cpu { self.set_cpu_weight(MAX_CPU_WEIGHT) } else { Ok(()) }
    }

    fn set_memory_max(&self, limit: Bytes) -> OsResult<()> {
        let bytes = limit.0.min(1 << 60);
        self.controller(MemController::new)
            .set_limit(bytes as i64)
            .doing("set the memory ceiling")?;
        // The kernel rounds down to a page.
        let stored = self.read("memory.max").doing("read the memory ceiling back")?;
        match stored.trim().parse::<u64>() {
            Ok(stored) if stored.abs_diff(bytes) < procfs::page_size() => Ok(()),
            _ => Err(OsError::new(
                "set the memory ceiling",
                format!("{bytes} reads back as {}", stored.trim()),
            )),
        }
    }

    fn set_cpu_weight(&self, weight: u64) -> OsResult<()> {
        self.controller(CpuController::new).set_shares(weight).doing("set the CPU weight")
    }

    fn cap_cpu(&self, cpus: Option<Cpus>) -> OsResult<()> {
        // To the setter, a quota of 0 means none.
        let (quota, period) = cpus.map_or((0, CPU_PERIOD_MICROS), cpu_quota);
        self.controller(CpuController::new)
            .set_cfs_quota_and_period(Some(quota as i64), Some(period))
            .doing("cap the CPU")
    }
}

pub struct Freezer(FreezerController);

impl Freezer {
    pub fn new(cgroup: &Cgroup) -> Self {
        Self(cgroup.controller(FreezerController::new))
    }

    pub fn freeze(&self) -> OsResult<()> {
        self.0.freeze().doing("freeze a container")
    }

    pub fn thaw(&self) -> OsResult<()> {
        self.0.thaw().doing("thaw a container")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_settings_stay_within_what_the_kernel_takes() {
        assert_eq!(
            [1, 500, 1000, 3000, 500_000].map(Cpus).map(cpu_weight),
            [1, 50, 100, 300, 10_000]
        );
        assert_eq!(cpu_quota(Cpus(1)), (1000, 1_000_000));
        assert_eq!(cpu_quota(Cpus(10)), (1000, 100_000));
        assert_eq!(cpu_quota(Cpus(2500)), (250_000, 100_000));
    }
}
