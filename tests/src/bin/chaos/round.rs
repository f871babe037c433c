//! Runs the load, with faults or without.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;

use crate::client::Client;
use crate::faults::{self, Fault};
use crate::jobs::{Job, Work};
use crate::ledger::{Ledger, STORMY};
use crate::rig::{Rig, lock};
use crate::strike::Striker;
use crate::survey;

/// How many mixed jobs, and how many faults, are under way at once.
const JOBS_AT_ONCE: usize = 4;
const FAULTS_AT_ONCE: usize = 3;
const TASKS_IN_A_JOB: u64 = 10_000;
/// Whatever has not happened after so long without a fault never will.
pub const PATIENCE: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(50);

pub struct Round<'a> {
    pub rig: &'a Rig,
    pub ledger: Mutex<Ledger>,
    seed: u64,
    /// The mixed jobs that have been drawn, and what draws them.
    drawn: Mutex<(usize, Rng)>,
    last_fault: Mutex<Instant>,
    /// A thread has panicked, so none should wait for another.
    is_broken: AtomicBool,
}

impl<'a> Round<'a> {
    pub fn new(rig: &'a Rig, seed: u64) -> Self {
        let (drawn, last_fault) = (Mutex::new((0, Rng::with_seed(seed))), Instant::now().into());
        Self { rig, ledger: Mutex::default(), seed, drawn, last_fault, is_broken: false.into() }
    }

    /// Restarts daemons for as long as `work` takes.
    pub fn supervise<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let work = scope.spawn(work);
            while !work.is_finished() {
                let exits = self.rig.revive().into_iter();
                lock(&self.ledger)
                    .exits
                    .extend(exits.map(|(at, how)| (at, how, SystemTime::now())));
                sleep(2 * TICK);
            }
            work.join().unwrap()
        })
    }

    /// The faults and the workers' tasks keep in step, so that each is spread over the other.
    pub fn storm(&self, faults: u64, tasks: u64) {
        let batches = tasks.div_ceil(TASKS_IN_A_JOB).max(4);
        let (deck, striker) = (Mutex::new(faults::deal(self.seed)), Striker::new(self.rig));
        let [dealt, healed, batches_done] = [0; 3].map(AtomicU64::new);
        let strike = || {
            while let Some(turn) = Some(dealt.fetch_add(1, SeqCst)).filter(|&turn| turn < faults) {
                let fault = lock(&deck).next().unwrap();
                self.wait(|| batches_done.load(SeqCst) + 1 >= turn * batches / faults);
                self.strike(&striker, fault);
                let healed = healed.fetch_add(1, SeqCst) + 1;
                if healed == faults / 3 {
                    self.read(STORMY[0]);
                } else if healed == faults * 2 / 3 {
                    self.read(STORMY[1]);
                }
            }
        };
        let feed = || {
            for batch in 0..batches {
                self.wait(|| dealt.load(SeqCst) > batch * faults / batches);
                self.run(Some(Work::Workers(tasks.div_ceil(batches))), true);
                batches_done.fetch_add(1, SeqCst);
            }
        };
        let mix = || {
            while healed.load(SeqCst) < faults && !self.is_broken.load(SeqCst) {
                self.run(None, true);
            }
        };
        self.together(&[(FAULTS_AT_ONCE, &strike), (1, &feed), (JOBS_AT_ONCE, &mix)]);
    }

    /// So many mixed jobs and workers' tasks, with no fault.
    pub fn calm(&self, jobs: u64, tasks: u64) {
        let (begun, batches) = (AtomicU64::new(0), tasks.div_ceil(TASKS_IN_A_JOB));
        let feed =
            || (0..batches).for_each(|_| self.run(Some(Work::Workers(tasks / batches)), false));
        let mix = || {
            while begun.fetch_add(1, SeqCst) < jobs {
                self.run(None, false);
            }
        };
        self.together(&[(1, &feed), (JOBS_AT_ONCE, &mix)]);
    }

    pub fn read(&self, when: &'static str) {
        let reading = survey::reading(self.rig, when);
        lock(&self.ledger).readings.push(reading);
    }

    /// The next job, which is of the mix unless its work is given.
    pub fn job(&self, work: Option<Work>, is_exposed: bool) -> Job {
        let (turn, rng) = &mut *lock(&self.drawn);
        *turn += usize::from(work.is_none());
        let work = work.unwrap_or_else(|| Work::draw(*turn, rng));
        Job::new(format!("job-{turn}-{:08x}", rng.u32(..)), work, is_exposed, rng)
    }

    fn run(&self, work: Option<Work>, is_exposed: bool) {
        let began = Instant::now();
        let gives_up = || began.max(*lock(&self.last_fault)).elapsed() > PATIENCE;
        let mut client = Client::new(self.rig, self.job(work, is_exposed), &gives_up);
        client.submit();
        let entry = client.finish();
        lock(&self.ledger).jobs.push(entry);
    }

    /// One that finds nothing to strike tries elsewhere, until it does.
    fn strike(&self, striker: &Striker, mut fault: Fault) {
        sleep(fault.after);
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if let Some(blow) = striker.strike(fault) {
                *lock(&self.last_fault) = Instant::now();
                return lock(&self.ledger).blows.push(blow);
            }
            fault.dice += 1;
            sleep(TICK);
        }
        panic!("found nothing to strike with {fault:?}");
    }

    fn wait(&self, holds: impl Fn() -> bool) {
        while !holds() {
            assert!(!self.is_broken.load(SeqCst), "another thread has failed");
            sleep(TICK);
        }
    }

    /// Runs each on so many threads.
    fn together(&self, lanes: &[(usize, &(dyn Fn() + Sync))]) {
        thread::scope(|scope| {
            let lanes = lanes.iter().flat_map(|&(threads, lane)| vec![lane; threads]);
            let mut running: Vec<_> = lanes.map(|lane| scope.spawn(lane)).collect();
            while !running.is_empty() {
                for lane in running.extract_if(.., |lane| lane.is_finished()) {
                    self.is_broken.fetch_or(lane.join().is_err(), SeqCst);
                }
                sleep(TICK);
            }
        });
        assert!(!self.is_broken.load(SeqCst), "a thread has failed");
    }
}
