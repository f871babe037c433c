//! What a worker gains from task to task: processes, threads, descriptors and memory.

use std::{
    collections::HashSet,
    fs::{self, File},
    os::unix::fs::FileExt,
    thread::sleep,
    time::{Duration, Instant},
};

use heddle_proto::Bytes;

use super::history::{Left, processes};
use crate::keeper::{
    Tenant,
    census::{self, Identity, Member},
    gauge,
    launch::MAX_DESCRIPTORS,
    ward::Ward,
};

/// How long killed strays may take to go.
const PATIENCE: Duration = Duration::from_millis(500);
/// The most threads that tasks may leak, however many the container is allowed.
const MAX_THREADS: u64 = 256;
/// Less memory than this is an allocator's noise.
const NOISE: Bytes = Bytes(4 << 20);

#[derive(Clone, Copy, Default)]
struct Holdings {
    threads: u64,
    descriptors: u64,
    memory: u64,
}

pub struct Growth<'a> {
    tenant: &'a Tenant,
    limit: Bytes,
    max_pids: u64,
    /// The worker and its helpers.
    own: HashSet<Identity>,
    /// What they held when ready, and all that they have added on purpose.
    base: Holdings,
    last: Holdings,
    /// The most memory that one task has needed, above what it found.
    appetite: u64,
    /// It names the newest pid. While that stays the same, no process or thread was made.
    loadavg: Option<File>,
    newest_pid: Option<Vec<u8>>,
}

/// Whether tasks have leaked more than a quarter of the room that the worker left them.
fn has_leaked(base: u64, now: u64, limit: u64) -> bool {
    now.saturating_sub(base) > limit.saturating_sub(base) / 4
}

impl<'a> Growth<'a> {
    pub fn new(tenant: &'a Tenant, limit: Bytes, max_pids: u64) -> Self {
        let (own, base, loadavg) =
            (HashSet::new(), Holdings::default(), File::open("/proc/loadavg"));
        let loadavg = loadavg.ok();
        Self {
            tenant,
            limit,
            max_pids,
            own,
            base,
            last: base,
            appetite: 0,
            loadavg,
            newest_pid: None,
        }
    }

    /// Whatever is there now is the worker's own.
    pub fn accept_all(&mut self) {
        self.has_forked();
        self.own = census::take().iter().map(|member| member.identity).collect();
        self.base = self.count().0;
        self.last = self.base;
    }

    /// Returns a lower bound on the memory that it holds.
    pub fn inspect(&mut self, ward: &mut Ward, cached: bool, left: &mut Left) -> Bytes {
        if self.has_forked() {
            self.clear_strays(ward, cached, left);
        }
        let (now, largest) = self.count();
        let (last, base) = (std::mem::replace(&mut self.last, now), &mut self.base);
        if cached {
            base.threads += now.threads.saturating_sub(last.threads);
            base.descriptors += now.descriptors.saturating_sub(last.descriptors);
            base.memory += now.memory.saturating_sub(last.memory);
        } else {
            self.appetite = self.appetite.max(ward.usage().peak.0.saturating_sub(last.memory));
        }
        // What was cached and has been dropped leaves no allowance for a later leak.
        base.memory = base.memory.min(now.memory);

        let max_threads = self.max_pids.min(base.threads + 4 * MAX_THREADS);
        if has_leaked(base.threads, now.threads, max_threads) {
            left.note_lasting(format!("{} more threads", now.threads - base.threads));
        }
        if has_leaked(base.descriptors, now.descriptors, MAX_DESCRIPTORS) {
            let more = now.descriptors - base.descriptors;
            left.note_lasting(format!("{more} more open descriptors"));
        }
        let leak = Bytes(now.memory - base.memory);
        let is_cramped = now.memory + self.appetite > self.limit.0;
        if leak > NOISE && (is_cramped || has_leaked(base.memory, now.memory, self.limit.0)) {
            left.note_lasting(format!("{leak} more memory in use"));
        }
        largest
    }

    fn has_forked(&mut self) -> bool {
        let mut line = [0; 128];
        let length = self.loadavg.as_ref().and_then(|file| file.read_at(&mut line, 0).ok());
        let newest = length.and_then(|length| line[..length].rsplit(|&byte| byte == b' ').next());
        let before = std::mem::replace(&mut self.newest_pid, newest.map(<[u8]>::to_vec));
        newest.is_none() || before != self.newest_pid
    }

    /// An orphan is killed. The worker may be counting on a child of its own, so that retires it.
    fn clear_strays(&mut self, ward: &mut Ward, cached: bool, left: &mut Left) {
        let (deadline, mut killed) = (Instant::now() + PATIENCE, HashSet::new());
        loop {
            let (children, orphans) = self.newcomers();
            if cached {
                self.own.extend(children.iter().map(|child| child.identity));
            }
            if orphans.is_empty() || Instant::now() > deadline {
                left.note_processes(killed.len());
                let lasting = orphans.len() + if cached { 0 } else { children.len() };
                if lasting > 0 {
                    left.note_lasting(format!("{} running", processes(lasting)));
                }
                return;
            }
            for orphan in &orphans {
                killed.insert(orphan.identity);
                orphan.signal(libc::SIGKILL);
            }
            sleep(Duration::from_micros(500));
            ward.reap();
        }
    }

    /// The live processes that are not its own: those below one that is, and the rest.
    fn newcomers(&mut self) -> (Vec<Member>, Vec<Member>) {
        let members = census::take();
        self.own.retain(|own| members.iter().any(|member| member.identity == *own));
        let mut family: HashSet<i32> = self.own.iter().map(|(pid, _)| *pid).collect();
        let (zombies, others): (Vec<_>, Vec<_>) = members
            .into_iter()
            .filter(|member| !self.own.contains(&member.identity))
            .partition(|member| member.state == 'Z');
        // One that is dead only holds a pid, and is counted with the threads until it is reaped.
        self.own.extend(zombies.iter().map(|zombie| zombie.identity));
        others.into_iter().partition(|it| family.contains(&it.parent) && family.insert(it.pid()))
    }

    /// Also returns the memory of the largest process.
    fn count(&self) -> (Holdings, Bytes) {
        let (mut sum, mut largest, mut spaces) = (Holdings::default(), Bytes(0), 0);
        for (pid, _) in &self.own {
            let status = census::read(*pid, "status").unwrap_or_default();
            let threads = census::field(&status, "Threads").and_then(|it| it.parse().ok());
            let memory = census::kilobytes(&status, "RssAnon");
            sum.threads += threads.unwrap_or(0u64);
            sum.memory += memory.0 + census::kilobytes(&status, "RssShmem").0;
            sum.descriptors += self.descriptors(*pid);
            largest = largest.max(memory);
            spaces += u32::from(memory > NOISE);
        }
        // Resident sizes count shared pages twice.
        if spaces > 1 {
            sum.memory = gauge::usage(&gauge::apportioned(census::take())).0;
        }
        (sum, largest)
    }

    fn descriptors(&self, pid: i32) -> u64 {
        let folder = format!("/proc/{pid}/fd");
        let list = || fs::read_dir(&folder).map_or(0, |entries| entries.count() as u64);
        // Since Linux 6.2, the directory's size is the count.
        match fs::metadata(&folder).map_or(0, |folder| folder.len()) {
            0 => self.tenant.with_file_rights(list).unwrap_or(0),
            count => count,
        }
    }
}
