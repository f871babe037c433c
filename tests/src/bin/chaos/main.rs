//! Runs a mixed load through faults, and then checks that nothing was lost or left behind. Run as
//! root, with `heddle` and `workload` beside this program. The method is in `docs/testing.md`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod check;
mod client;
mod evidence;
mod faults;
mod jobs;
mod ledger;
mod plant;
mod report;
mod rig;
mod round;
mod strike;
mod survey;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use heddle_tests::Stage;
use nix::sys::stat::{Mode, umask};

use crate::check::{Complaint, Rule};
use crate::evidence::Evidence;
use crate::ledger::{CALM, HEALED};
use crate::rig::{Rig, lock};
use crate::round::{PATIENCE, Round};

/// Runs a mixed load through faults, checks what became of it, and shows that the checker can fail
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// Chooses the faults and the jobs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults strike. The first 40 hold every kind
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u64).range(1..))]
    faults: u64,
    /// How many tasks workers take meanwhile, beside the other jobs
    #[arg(long, default_value_t = 8000, value_parser = clap::value_parser!(u64).range(1..))]
    tasks: u64,
    /// Copy the ledger, the daemons' logs and the records here
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    umask(Mode::from_bits_truncate(0o022));
    let _stage = Stage::set();
    // Several snapshots among the faults, however long the run.
    let rig = Rig::start(256 + options.tasks / 32);
    client::provide(&rig);
    let round = Round::new(&rig, options.seed);
    let verdicts = round.supervise(|| play(&round, &options));
    let failed = verdicts.iter().filter(|passed| !**passed).count();
    println!("{} passed, {failed} failed, 0 skipped", verdicts.len() - failed);
    ExitCode::from(u8::from(failed > 0))
}

fn play(round: &Round, &Options { seed, faults, tasks, ref keep }: &Options) -> Vec<bool> {
    let began = Instant::now();
    let note = |what: &str| println!("{:4} s  {what}", began.elapsed().as_secs());
    let mut inquest = Inquest { round, evidence: None, complaints: Vec::new() };

    note(&format!("seed {seed}: {faults} faults, {tasks} tasks"));
    round.read("start");
    round.storm(faults, tasks);
    note("healed");
    inquest.look_until(<[_]>::is_empty);
    if inquest.complaints.is_empty() {
        note("settled");
        round.read(HEALED);
        round.rig.relax_timeouts();
        // Damage deep in an archive is otherwise left to the daily scrub.
        round.rig.heddle("cache verify");
        for when in CALM {
            round.calm(faults.div_ceil(5), tasks.div_ceil(4));
            round.read(when);
        }
        note("calm is over");
        inquest.look_until(<[_]>::is_empty);
    }

    let evidence = inquest.evidence.as_ref().unwrap();
    report::figures(evidence);
    keep.iter().for_each(|dir| report::keep(round.rig, evidence, dir));
    let mut verdicts = Vec::new();
    for (rule, demand) in Rule::ALL {
        let broken: Vec<_> = inquest.complaints.iter().filter(|it| it.rule == rule).collect();
        verdicts.push(announce(demand, broken.is_empty()));
        broken.iter().take(20).for_each(|complaint| println!("    {complaint}"));
    }
    if inquest.complaints.is_empty() {
        for (what, plant) in plant::ALL {
            verdicts.push(announce(&format!("the checker finds {what}"), plant(&mut inquest)));
        }
    }
    note("done");
    verdicts
}

fn announce(test: &str, passed: bool) -> bool {
    println!("test {test} ... {}", if passed { "ok" } else { "FAILED" });
    passed
}

/// The latest look at the cluster.
struct Inquest<'a> {
    round: &'a Round<'a>,
    evidence: Option<Evidence>,
    complaints: Vec<Complaint>,
}

impl<'a> Inquest<'a> {
    fn rig(&self) -> &'a Rig {
        self.round.rig
    }

    /// Records and tidying follow a job's end, so it looks again while there is patience left.
    fn look_until(&mut self, is_over: impl Fn(&[Complaint]) -> bool) -> bool {
        let mut first_look = None;
        loop {
            let known = self.evidence.take().map(|it| it.traces).unwrap_or_default();
            let ledger = lock(&self.round.ledger).clone();
            let evidence = evidence::gather(self.rig(), ledger, known);
            self.complaints = check::check(self.evidence.insert(evidence));
            let waited = first_look.get_or_insert_with(Instant::now).elapsed();
            if is_over(&self.complaints) || waited > PATIENCE {
                return is_over(&self.complaints);
            }
            if waited > Duration::from_secs(10) {
                self.complaints.iter().take(3).for_each(|it| eprintln!("still: {it:.1500}"));
            }
            sleep(Duration::from_millis(200) + waited / 4);
        }
    }

    /// Whether the checker comes to make this complaint.
    fn finds(&mut self, rule: Rule, subject: &str) -> bool {
        self.look_until(|all| all.iter().any(|it| it.rule == rule && it.text.contains(subject)))
    }
}
