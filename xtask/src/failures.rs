//! Keeps what the runners said of their failures, so that the end of a long log repeats it.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

const LINES_AFTER_A_PANIC: usize = 3;
const MAX_LINE: usize = 400;
const MAX_RECAP: usize = 8 << 10;

static RECAP: Mutex<Recap> = Mutex::new(Recap { text: String::new(), owed: BTreeMap::new() });

#[derive(Default)]
struct Recap {
    text: String,
    /// For each runner's label, how many of its next lines belong to a panic.
    owed: BTreeMap<String, usize>,
}

impl Recap {
    fn note(&mut self, label: &str, line: &str) {
        let owed = self.owed.entry(label.into()).or_default();
        if line.contains(" panicked at ") {
            *owed = 1 + LINES_AFTER_A_PANIC;
        }
        if (*owed > 0 || line.contains("FAILED")) && self.text.len() < MAX_RECAP {
            self.text += &format!("{label}{line:.MAX_LINE$}\n");
        }
        *owed = owed.saturating_sub(1);
    }
}

pub fn note(label: &str, line: &str) {
    RECAP.lock().unwrap_or_else(PoisonError::into_inner).note(label, line);
}

pub fn recap() -> String {
    RECAP.lock().unwrap_or_else(PoisonError::into_inner).text.clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_kept_with_its_own_runners_lines() {
        let mut recap = Recap::default();
        recap.note("a|", "test x ... ok");
        recap.note("a|", "thread 'y' panicked at y.rs:1:1:");
        recap.note("b|", "test z ... ok");
        ["1", "2", "3", "4", "test y ... FAILED"].iter().for_each(|line| recap.note("a|", line));
        let kept = "a|thread 'y' panicked at y.rs:1:1:\na|1\na|2\na|3\na|test y ... FAILED\n";
        assert_eq!(recap.text, kept);
    }
}
