//! Adds up the results that test runners print.

use std::fmt;
use std::ops::AddAssign;

use anyhow::{Result, ensure};

use crate::failures;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    passed: u32,
    failed: u32,
    skipped: u32,
}

impl Tally {
    pub const PASSED: Self = Self { passed: 1, failed: 0, skipped: 0 };
    pub const FAILED: Self = Self { passed: 0, failed: 1, skipped: 0 };

    /// Reads the closing line of the end-to-end runner, of libtest or of pytest.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let (passed, failed, skipped) = match words[..] {
            [p, "passed,", f, "failed,", s, "skipped"]
            | ["test", "result:", _, p, "passed;", f, "failed;", s, "ignored;", ..] => (p, f, s),
            [ref counts @ .., "in", time] | [ref counts @ .., "in", time, _]
                if time.ends_with('s') =>
            {
                return Self::parse_pytest(counts);
            }
            _ => return None,
        };
        Some(Self {
            passed: passed.parse().ok()?,
            failed: failed.parse().ok()?,
            skipped: skipped.parse().ok()?,
        })
    }

    fn parse_pytest(counts: &[&str]) -> Option<Self> {
        let mut tally = Self::default();
        for pair in counts.chunks(2) {
            let [count, outcome] = pair else { return None };
            let count: u32 = count.parse().ok()?;
            match outcome.trim_end_matches([',', 's']) {
                "passed" => tally.passed += count,
                "failed" | "error" => tally.failed += count,
                "skipped" | "xfailed" => tally.skipped += count,
                _ => {}
            }
        }
        tally.nonempty().ok()
    }

    /// Copies a runner's line to our output, and returns the total that it holds.
    pub fn relay(label: &str, line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        println!("{label}{line}");
        failures::note(label, &line);
        Self::parse(&line)
    }

    /// A runner that failed counts as a failure, even if it reported none.
    pub fn with_exit(self, success: bool) -> Self {
        Self { failed: self.failed.max(u32::from(!success)), ..self }
    }

    pub fn is_good(self) -> bool {
        let in_ci = std::env::var("CI").is_ok_and(|ci| ci == "true");
        self.failed == 0 && !(in_ci && self.skipped > 0)
    }

    /// Prints the total as the last line, and exits with a failure unless it is good.
    pub fn conclude(self) -> ! {
        println!("{self}");
        std::process::exit(i32::from(!self.is_good()))
    }

    pub fn nonempty(self) -> Result<Self> {
        ensure!(self != Self::default(), "no test ran");
        Ok(self)
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_closing_lines_and_nothing_else() {
        let tally = Tally { passed: 12, failed: 1, skipped: 3 };
        let libtest = "test result: FAILED. 12 passed; 1 failed; 3 ignored; 0 measured";
        assert_eq!(Tally::parse(libtest), Some(tally));
        assert_eq!(Tally::parse(&format!("{tally}\r\n")), Some(tally));
        let pytest = "1 failed, 12 passed, 3 skipped, 2 warnings in 61.20s (0:01:01)";
        assert_eq!(Tally::parse(pytest), Some(tally));
        assert_eq!(Tally::parse("12 jobs in 3s"), None);
        assert_eq!(Tally::parse(&format!("expected {tally}")), None);
    }

    #[test]
    fn a_crashed_runner_counts_as_one_failure() {
        assert_eq!(Tally::default().with_exit(false), Tally::FAILED);
        assert_eq!(Tally::FAILED.with_exit(false), Tally::FAILED);
        assert_eq!(Tally::PASSED.with_exit(true), Tally::PASSED);
    }
}
