//! Reading a cgroup's counters. A file that the kernel does not offer is no value, never zero.

use std::{cell::OnceCell, fs::File, os::unix::fs::FileExt};

use heddle_proto::{
    Bytes,
    audit::{CpuUse, MemoryUse, Pressure},
};
use rustix::fs::{Mode, OFlags, openat};

use super::Cgroup;
use crate::ipc::keeper::OomEvents;

/// The value of `key` in a file of `key value` lines.
fn field(file: &str, key: &str) -> Option<u64> {
    file.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

pub fn memory_use(stat: &str, current: u64) -> Option<MemoryUse> {
    let (anonymous, shared) = (field(stat, "anon")?, field(stat, "shmem")?);
    let kernel = field(stat, "kernel")?.saturating_sub(field(stat, "slab_reclaimable")?);
    Some(MemoryUse {
        // The statistics can lag behind a large free, and the charge never does.
        usage_bytes: (Bytes(anonymous) + Bytes(shared) + Bytes(kernel)).min(Bytes(current)),
        anonymous_bytes: Bytes(anonymous),
        shared_bytes: Bytes(shared),
        kernel_bytes: Some(Bytes(kernel)),
        file_bytes: Bytes(field(stat, "file")?.saturating_sub(shared)),
        virtual_bytes: Bytes(0),
    })
}

impl Cgroup {
    pub fn memory(&self) -> Option<MemoryUse> {
        let stat = self.read("memory.stat").ok()?;
        memory_use(&stat, self.read("memory.current").ok()?.trim().parse().ok()?)
    }
}

const FILES: [&str; 6] =
    ["memory.events", "cpu.stat", "pids.events", "cpu.pressure", "memory.pressure", "io.pressure"];

/// The counters that only grow. Their files stay open, to be read after every task.
pub struct Counters<'a> {
    cgroup: &'a Cgroup,
    files: [OnceCell<Option<File>>; FILES.len()],
}

impl<'a> Counters<'a> {
    pub fn new(cgroup: &'a Cgroup) -> Self {
        Self { cgroup, files: Default::default() }
    }

    fn read(&self, name: &str) -> Option<String> {
        let file = &self.files[FILES.iter().position(|known| *known == name)?];
        let open =
            || openat(self.cgroup, name, OFlags::CLOEXEC, Mode::empty()).ok().map(File::from);
        let mut text = [0; 1024];
        let length = file.get_or_init(open).as_ref()?.read_at(&mut text, 0).ok()?;
        Some(String::from_utf8_lossy(&text[..length]).into_owned())
    }

    pub fn oom_events(&self) -> Option<OomEvents> {
        let events = self.read("memory.events")?;
        Some(OomEvents { at_ceiling: field(&events, "oom")?, kills: field(&events, "oom_kill")? })
    }

    pub fn cpu(&self) -> Option<CpuUse> {
        let stat = self.read("cpu.stat")?;
        Some(CpuUse {
            user_micros: field(&stat, "user_usec")?,
            system_micros: field(&stat, "system_usec")?,
            throttled_micros: field(&stat, "throttled_usec"),
        })
    }

    pub fn pids_refused(&self) -> Option<u64> {
        field(&self.read("pids.events")?, "max")
    }

    pub fn pressure(&self) -> Option<Pressure> {
        let stalled = |file| self.read(file)?.lines().next()?.rsplit_once("total=")?.1.parse().ok();
        Some(Pressure {
            cpu_micros: stalled("cpu.pressure")?,
            memory_micros: stalled("memory.pressure")?,
            io_micros: stalled("io.pressure")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAT: &str = "anon_thp 7\nanon 100\nfile 900\nkernel_stack 9\nkernel 50\nshmem 30\nslab_reclaimable 40\n";

    #[test]
    fn usage_leaves_out_whatever_can_be_reclaimed() {
        let memory = memory_use(STAT, 1050).unwrap();
        assert_eq!((memory.usage_bytes, memory.file_bytes), (Bytes(140), Bytes(870)));
    }

    #[test]
    fn stale_statistics_never_exceed_the_charge() {
        assert_eq!(memory_use(STAT, 20).unwrap().usage_bytes, Bytes(20));
    }
}
