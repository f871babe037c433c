//! Takes a job through `heddle` as its user would, and notes what that was told.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use heddle_tests::fixtures::archive::{self, Entry as Packed};
use heddle_tests::{host, noise};

use crate::jobs::{DATA, Job, Work};
use crate::ledger::Entry;
use crate::rig::{Rig, USERS};

/// Lays out what the jobs name.
pub fn provide(rig: &Rig) {
    let data = noise(DATA);
    rig.share("tree.tar", archive::tar(&[("data", Packed::File(0o644, &data))]), 0o644);
    rig.share("data", data, 0o644);
}

pub fn folder(rig: &Rig, job: &Job) -> PathBuf {
    rig.shared("jobs").join(&job.name)
}

pub struct Client<'a> {
    rig: &'a Rig,
    dir: PathBuf,
    /// Whether a command has taken so long that it is taken to hang.
    gives_up: &'a dyn Fn() -> bool,
    pub entry: Entry,
}

impl<'a> Client<'a> {
    pub fn new(rig: &'a Rig, job: Job, gives_up: &'a dyn Fn() -> bool) -> Self {
        let dir = folder(rig, &job);
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("marks"), "").unwrap();
        for (path, mode) in [(dir.join("marks"), 0o666), (dir.clone(), 0o777)] {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let (id, exit_code, stdout, stderr, files, took) = Default::default();
        let entry = Entry { job, id, exit_code, stdout, stderr, files, took };
        Self { rig, dir, gives_up, entry }
    }

    pub fn submit(&mut self) {
        let (line, text) = self.entry.job.describe(self.dir.to_str().unwrap());
        fs::write(self.dir.join("job"), text).unwrap();
        self.submit_as(&line);
    }

    pub fn submit_as(&mut self, line: &str) {
        let (code, stdout) = self.heddle(line);
        if code == Some(0) && !matches!(self.entry.job.work, Work::Attached(_)) {
            self.entry.id = Some(String::from_utf8(stdout).unwrap().trim().into());
        } else {
            (self.entry.exit_code, self.entry.stdout) = (code, stdout);
        }
    }

    /// Sees it to its end, and fetches its files.
    pub fn finish(mut self) -> Entry {
        let (Some(id), work) = (self.entry.id.clone(), self.entry.job.work) else {
            return self.entry;
        };
        if work == Work::Killed {
            sleep(Duration::from_millis(self.entry.job.dice as u64 % 500));
            // A command gives up on a cluster that has had no leader for a minute.
            while self.heddle(&format!("kill {id}")).0 == Some(125) && !(self.gives_up)() {}
        }
        (self.entry.exit_code, self.entry.stdout) = self.heddle(&format!("wait {id}"));
        if self.entry.exit_code == Some(0)
            && matches!(work, Work::Files | Work::Graph(_))
            && self.heddle(&format!("fetch {id} --output-dir back")).0 == Some(0)
        {
            self.entry.files = Some(files_in(&self.dir.join("back")));
            fs::remove_dir_all(self.dir.join("back")).unwrap_or_default();
        }
        self.entry
    }

    fn heddle(&mut self, args: &str) -> (Option<i32>, Vec<u8>) {
        let (rig, user) = (self.rig, self.entry.job.user);
        let line = if user == USERS[2] {
            rig.network
                .machine(0)
                .inside(&format!("heddle --credential $SHARED/heddle-{user} {args}"))
        } else {
            let account = format!("setpriv --reuid {user} --regid {user} --clear-groups");
            format!("{account} heddle --server {} {args}", rig.sockets())
        };
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.dir.join(name));
        let mut command = rig.command(&line);
        command.current_dir(&self.dir).env("HOME", &self.dir);
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let (began, mut child) = (Instant::now(), command.spawn().unwrap());
        while child.try_wait().unwrap().is_none() {
            if (self.gives_up)() {
                child.kill().unwrap();
            }
            sleep(Duration::from_millis(10));
        }
        self.entry.took += began.elapsed();
        self.entry.stderr += &String::from_utf8_lossy(&fs::read(stderr).unwrap());
        (child.wait().unwrap().code(), fs::read(stdout).unwrap())
    }
}

fn files_in(dir: &Path) -> Vec<Vec<u8>> {
    host::entries(dir).iter().map(|file| fs::read(file).unwrap_or_default()).collect()
}
