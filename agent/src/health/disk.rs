//! Looks at directories, each on a thread of its own, since a dying disk may never answer.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
    thread,
    time::{Duration, Instant},
};

use heddle_proto::{Bytes, daemon::Dir};
use rustix::fs::StatVfsMountFlags;

use super::policy::Reading;
use crate::dirs::Disks;

const PATIENCE: Duration = Duration::from_secs(20);
const TRIAL_FILE: &str = ".health";

pub struct Inspector {
    disks: Arc<Disks>,
    /// The looks that have not returned. A directory gets no second one meanwhile.
    hung: Vec<Option<Receiver<Reading>>>,
}

fn all(disks: &Disks) -> impl Iterator<Item = &Dir> {
    disks.local.iter().chain(&disks.logs)
}

impl Inspector {
    pub fn new(disks: Arc<Disks>) -> Self {
        Self { hung: all(&disks).map(|_| None).collect(), disks }
    }

    /// The local directories' readings, and then the log directories'.
    pub fn read(&mut self) -> Vec<Reading> {
        let now = Instant::now();
        let start = |(index, hung): (usize, &mut Option<_>)| match hung.take() {
            Some(look) => (look, now),
            None => (start(Arc::clone(&self.disks), index), now + PATIENCE),
        };
        let looks: Vec<_> = self.hung.iter_mut().enumerate().map(start).collect();
        let finish = |((look, deadline), hung): ((Receiver<_>, Instant), &mut Option<_>)| {
            let answer = look.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            *hung = (answer == Err(mpsc::RecvTimeoutError::Timeout)).then_some(look);
            answer.unwrap_or_else(|_| Reading::Failed("does not answer".into()))
        };
        looks.into_iter().zip(&mut self.hung).map(finish).collect()
    }
}

fn start(disks: Arc<Disks>, index: usize) -> Receiver<Reading> {
    let (answer, look) = mpsc::channel();
    // If the thread cannot start, the channel closes unanswered.
    let _ = thread::Builder::new()
        .spawn(move || all(&disks).nth(index).map(|dir| answer.send(read(dir))));
    look
}

fn read(dir: &Dir) -> Reading {
    try_out(dir).unwrap_or_else(|error| match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Reading::NoRoom,
        _ => Reading::Failed(format!("cannot be written to: {error}")),
    })
}

/// It takes little, so only a disk that would take nothing is at fault.
pub fn fault_of_state(path: &Path) -> Option<String> {
    let why = match rustix::fs::statvfs(path) {
        Ok(disk) if disk.f_flag.contains(StatVfsMountFlags::RDONLY) => "is read-only".into(),
        // Some file systems count no inodes.
        Ok(disk) if disk.f_bavail > 0 && (disk.f_favail > 0 || disk.f_files == 0) => return None,
        Ok(_) => "has no room for another file".into(),
        Err(error) => format!("cannot be used: {error}"),
    };
    Some(format!("state_dir {why}"))
}

fn try_out(dir: &Dir) -> io::Result<Reading> {
    let written = fs::write(dir.at(TRIAL_FILE), "\n");
    let _ = fs::remove_file(dir.at(TRIAL_FILE));
    written?;
    let disk = rustix::fs::fstatvfs(dir)?;
    let bytes = |blocks: u64| Bytes(blocks.saturating_mul(disk.f_frsize));
    let used = bytes(disk.f_blocks.saturating_sub(disk.f_bfree));
    Ok(Reading::Writable { used, available: bytes(disk.f_bavail) })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use caps::{CapSet, Capability};

    use super::*;

    #[test]
    fn a_directory_that_cannot_be_written_is_broken_until_it_can() {
        // For this thread alone, so that root is held to the mode too.
        caps::drop(None, CapSet::Effective, Capability::CAP_DAC_OVERRIDE).unwrap();
        let path = tempfile::tempdir().unwrap();
        let dir = Dir::open(path.path()).unwrap();
        let with_mode = |mode| {
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            read(&dir)
        };
        assert!(matches!(with_mode(0o400), Reading::Failed(why) if why.contains("denied")));
        assert!(matches!(with_mode(0o700), Reading::Writable { .. }));
        assert_eq!(fs::read_dir(&path).unwrap().count(), 0);
    }
}
