//! Runs named steps one after another, and keeps their verdicts. A failure stops none of the rest.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use xshell::Cmd;

use crate::failures;
use crate::tally::Tally;

#[derive(Default)]
pub struct Steps {
    total: Tally,
    summary: String,
}

impl Steps {
    /// A step that counts as one test.
    pub fn check(&mut self, name: &str, run: impl FnOnce() -> Result<()>) {
        self.suite(name, || run().map(|()| Tally::PASSED));
    }

    pub fn suite(&mut self, name: &str, run: impl FnOnce() -> Result<Tally>) {
        println!("\n== {name}");
        let started = Instant::now();
        let tally = run().and_then(Tally::nonempty).unwrap_or_else(|error| {
            Tally::relay("", format!("{name} FAILED: {error:#}").as_bytes());
            Tally::FAILED
        });
        let verdict = if tally.is_good() { "ok" } else { "FAILED" };
        self.summary += &format!("{verdict:6} {:4} s  {name}\n", started.elapsed().as_secs());
        self.total += tally;
    }

    /// Takes in steps that ran meanwhile.
    pub fn merge(&mut self, heading: &str, others: Self) {
        self.summary = format!("{heading}\n{}\n{}", others.summary, self.summary);
        self.total += others.total;
    }

    pub fn sum_up(self) -> Tally {
        println!("\n{}\n{}", failures::recap(), self.summary);
        self.total
    }
}

/// Runs a test runner that ends with its total.
pub fn last_total(runner: Cmd) -> Result<Tally> {
    let (totals, success) = stream(runner)?;
    Ok(totals.last().copied().unwrap_or_default().with_exit(success))
}

/// Runs a test runner that prints a total for each of its parts.
pub fn sum_of_totals(runner: Cmd) -> Result<Tally> {
    let (totals, success) = stream(runner)?;
    let mut sum = Tally::default();
    totals.into_iter().for_each(|total| sum += total);
    Ok(sum.with_exit(success))
}

/// The totals that it printed, and whether it succeeded.
fn stream(runner: Cmd) -> Result<(Vec<Tally>, bool)> {
    let mut child = Command::from(runner).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n');
    let totals = lines.map_while(Result::ok).filter_map(|line| Tally::relay("", &line)).collect();
    Ok((totals, child.wait()?.success()))
}
