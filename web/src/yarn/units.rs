//! Heddle's quantities in YARN's units, which are whole.

use heddle_proto::{Resources, Timestamp};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

/// Memory in MiB, and CPUs.
#[derive(Clone, Copy)]
pub struct Whole {
    pub mb: u64,
    pub vcores: u64,
}

impl Whole {
    /// For what is held or wanted, so that a little does not show as none.
    pub fn up(amount: impl Into<Resources>) -> Self {
        let Resources { memory, cpus } = amount.into();
        Self { mb: memory.0.div_ceil(MIB), vcores: cpus.0.div_ceil(1000) }
    }

    /// For room, so that all that is shown can be had.
    pub fn down(amount: impl Into<Resources>) -> Self {
        let Resources { memory, cpus } = amount.into();
        Self { mb: memory.0 / MIB, vcores: cpus.0 / 1000 }
    }

    pub fn object(self) -> Value {
        json!({ "memory": self.mb, "vCores": self.vcores })
    }
}

/// By memory, as YARN's default calculator has it. `None` if the whole is nothing.
pub fn percent(part: impl Into<Resources>, whole: impl Into<Resources>) -> Option<f64> {
    let (part, whole) = (part.into().memory.0, whole.into().memory.0);
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

pub fn millis(micros: u64) -> u64 {
    micros / 1000
}

/// In milliseconds. An `end` of 0 means that it goes on.
pub fn elapsed(start: u64, end: u64) -> u64 {
    millis(if end == 0 { Timestamp::now().0 } else { end }).saturating_sub(millis(start))
}

/// A node opens no port.
pub fn node_id(name: &str) -> String {
    format!("{name}:0")
}
