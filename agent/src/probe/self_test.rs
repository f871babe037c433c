//! Tries the probes on a child whose every move is known, before any tenant depends on them.

use std::{fs, hint::black_box, os::fd::AsFd};

use heddle_proto::{Bytes, Cpus};
use nix::sys::wait::waitpid;

use super::Probes;
use crate::{
    cgroup::{Cgroup, Tree},
    error::{Context, OsError, OsResult},
    ipc::executor::Limits,
    sys::process::{Birth, spawn},
};

const EXIT_CODE: u8 = 7;

impl Probes {
    pub fn self_test(&mut self, tree: &Tree) -> OsResult<()> {
        let path = tree.containers.path().join("self-test");
        // An executor that was killed at this point has left one behind.
        let _ = fs::remove_dir(&path);
        let cgroup = Cgroup::create(&path)?;
        let id = cgroup.id()?;
        let result = self.follow_child(&cgroup);
        self.release(id);
        fs::remove_dir(&path).doing(format_args!("remove {}", path.display()))?;
        result
    }

    fn follow_child(&mut self, cgroup: &Cgroup) -> OsResult<()> {
        let touched = Bytes::mib(4) + self.traces.count_error + self.traces.count_error;
        let never = Bytes::gib(1 << 20);
        let limits = Limits {
            memory: never,
            first_threshold: never,
            cpus: Cpus(0),
            cpu_cap: false,
            max_pids: 0,
        };
        self.police(cgroup.id()?, &limits, false, false)?;

        // The probes take whoever clones into the cgroup for its keeper, which we must not become.
        let keeper = Birth { keep: vec![cgroup.as_fd()], ..Birth::default() };
        let run_child = || {
            let birth = Birth { cgroup: Some(cgroup.as_fd()), ..Birth::default() };
            let child = spawn(birth, || black_box(vec![EXIT_CODE; touched.0 as usize])[0]);
            child.is_ok_and(|child| waitpid(child, None).is_ok()).into()
        };
        waitpid(spawn(keeper, run_child).doing("start the probes' self-test")?, None)
            .doing("await the probes' self-test")?;

        let seen = self.traces.observed(cgroup.id()?).unwrap_or_default();
        let left = self.traces.meter(cgroup.id()?).map(|meter| meter.sum);
        let exit_code = seen.first.and_then(|death| death.process.end.exit_code);
        let plausible = touched.saturating_sub(self.traces.count_error + Bytes::mib(1))
            ..touched + Bytes::mib(256);
        if exit_code == Some(EXIT_CODE)
            && [seen.peak_single, seen.peak_sum].iter().all(|peak| plausible.contains(peak))
            && left == Some(Bytes(0))
        {
            return Ok(());
        }
        let peak = seen.peak_sum;
        let saw = format!(
            "of a child that used {touched} and exited with {EXIT_CODE}, they saw {peak}, {exit_code:?} and {left:?} left"
        );
        Err(OsError::new("trust the probes on this kernel", saw))
    }
}
