//! Lists a container's processes from `/proc`: they are the keeper's descendants, in every mode.

use std::{
    cmp::Ordering,
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

use heddle_proto::{Bytes, Signal, daemon::Dir, text};
use procfs::process::{Process, Stat, all_processes};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::{
    error::{Context, OsResult},
    sys::process::{compare_address_spaces, send_signal},
};

/// A pid with its start time, so that a later holder of the pid is somebody else.
pub type Identity = (i32, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    pub anonymous: Bytes,
    pub shared: Bytes,
    pub file: Bytes,
}

impl Footprint {
    pub fn usage(self) -> Bytes {
        self.anonymous + self.shared
    }
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub identity: Identity,
    pub parent: i32,
    pub name: String,
    pub state: char,
    pub faults: u64,
    /// Zero for all but one of the processes that share an address space, as is `virtual_size`.
    pub memory: Footprint,
    pub virtual_size: Bytes,
    /// A thread that is alive. A leader that has exited shows no memory.
    thread: i32,
    handled_signals: u64,
}

/// The first word after `key` in a file of `key: value` lines.
pub fn field<'a>(file: &'a str, key: &str) -> Option<&'a str> {
    file.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next())
}

pub fn kilobytes(file: &str, key: &str) -> Bytes {
    Bytes(field(file, key).and_then(|amount| amount.parse().ok()).unwrap_or(0u64) << 10)
}

/// A process's name may be any bytes, which must not hide the rest of the file.
pub fn read(thread: i32, file: &str) -> io::Result<String> {
    fs::read(format!("/proc/{thread}/{file}"))
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Every member with its resident memory, parents before children.
pub fn take() -> Vec<Member> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    for stat in all_processes().into_iter().flatten().flatten().flat_map(|process| process.stat()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let mut family = children.remove(&(std::process::id() as i32)).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    let mut spaces = AddressSpaces::default();
    family.into_iter().map(|stat| Member::new(stat, &mut spaces)).collect()
}

/// One thread from each address space seen so far, in the kernel's order.
#[derive(Default)]
struct AddressSpaces(Vec<i32>);

impl AddressSpaces {
    /// False for a `vfork` child, whose memory is its parent's.
    fn is_new(&mut self, thread: i32) -> bool {
        let place = self.0.binary_search_by(|&known| {
            compare_address_spaces(known, thread).unwrap_or(Ordering::Less)
        });
        place.inspect_err(|&place| self.0.insert(place, thread)).is_err()
    }
}

impl Member {
    fn new(stat: Stat, spaces: &mut AddressSpaces) -> Self {
        let other_thread = || {
            Process::new(stat.pid)
                .ok()?
                .tasks()
                .ok()?
                .flatten()
                .map(|task| task.tid)
                .find(|&tid| tid != stat.pid)
        };
        let thread = (stat.state == 'Z' && stat.num_threads > 1)
            .then(other_thread)
            .flatten()
            .unwrap_or(stat.pid);
        let status = read(thread, "status").unwrap_or_default();
        let counted = field(&status, "VmSize").is_some() && spaces.is_new(thread);
        let size = |key| if counted { kilobytes(&status, key) } else { Bytes(0) };
        Self {
            identity: (stat.pid, stat.starttime),
            parent: stat.ppid,
            name: stat.comm,
            state: field(&status, "State")
                .and_then(|state| state.chars().next())
                .unwrap_or(stat.state),
            faults: stat.minflt + stat.majflt,
            memory: Footprint {
                anonymous: size("RssAnon"),
                shared: size("RssShmem"),
                file: size("RssFile"),
            },
            virtual_size: size("VmSize"),
            thread,
            handled_signals: field(&status, "SigCgt")
                .and_then(|mask| u64::from_str_radix(mask, 16).ok())
                .unwrap_or(0),
        }
    }

    pub fn pid(&self) -> i32 {
        self.identity.0
    }

    /// When it started, counted from boot.
    pub fn started(&self) -> Duration {
        Duration::from_millis(self.identity.1 * 1000 / procfs::ticks_per_second())
    }

    /// Replaces its resident memory by its proportional share. This costs about 8 ms for each GiB.
    pub fn apportion(&mut self) {
        if self.virtual_size == Bytes(0) {
            return;
        }
        self.memory = match read(self.thread, "smaps_rollup") {
            Ok(rollup) => Footprint {
                anonymous: kilobytes(&rollup, "Pss_Anon"),
                shared: kilobytes(&rollup, "Pss_Shmem"),
                file: kilobytes(&rollup, "Pss_File"),
            },
            // Without privilege, a process can refuse to be looked into. It gains nothing by that.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => self.memory,
            Err(_) => Footprint::default(),
        };
    }

    pub fn command(&self) -> Vec<String> {
        const LIMIT: usize = 1024;
        let mut line = Vec::new();
        let _ = File::open(format!("/proc/{}/cmdline", self.thread))
            .and_then(|file| file.take(4 * LIMIT as u64).read_to_end(&mut line));
        match line.strip_suffix(&[0]).unwrap_or(&line) {
            [] => vec![self.name.clone()],
            line => text::words(line.split(|&byte| byte == 0), LIMIT),
        }
    }

    pub fn handles(&self, signal: Signal) -> bool {
        signal.can_be_handled() && self.handled_signals >> (signal.0 - 1) & 1 == 1
    }

    /// Does nothing if the process has gone, whoever has its pid now.
    pub fn signal(&self, signal: i32) {
        let Ok(pinned) = File::open(format!("/proc/{}", self.pid())) else { return };
        if Process::new(self.pid())
            .and_then(|process| process.stat())
            .is_ok_and(|stat| stat.starttime == self.identity.1)
        {
            let _ = send_signal(pinned.as_fd(), signal);
        }
    }
}

/// The node's own `/proc`, opened before the container's covers it.
pub struct HostPids(Dir);

impl HostPids {
    pub fn open() -> OsResult<Self> {
        Dir::open("/proc".as_ref()).map(Self).doing("open /proc")
    }

    /// The pid by which the node knows one of our processes, or 0 if it has gone.
    pub fn of(&self, pid: i32) -> u32 {
        let translate = || {
            let pinned = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
            let info = fs::read_to_string(self.0.at(format!("self/fdinfo/{}", pinned.as_raw_fd())))
                .ok()?;
            field(&info, "Pid")?.parse().ok()
        };
        translate().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let rollup = "Pss:   900 kB\nPss_Anon_Huge: 1 kB\nPss_Anon:\t 12 kB\n";
        assert_eq!(
            (kilobytes(rollup, "Pss_Anon"), kilobytes(rollup, "Pss_Shmem")),
            (Bytes(12 << 10), Bytes(0))
        );
    }
}
