//! An amount of every resource that is counted.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Bytes, Cpus, v1};

/// The order is only for use as a key: compare sizes with [`Resources::fits_in`].
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Resources {
    pub memory: Bytes,
    pub cpus: Cpus,
}

impl Resources {
    pub fn fits_in(self, room: Self) -> bool {
        self.memory <= room.memory && self.cpus <= room.cpus
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            memory: self.memory.saturating_sub(other.memory),
            cpus: Cpus(self.cpus.0.saturating_sub(other.cpus.0)),
        }
    }
}

impl std::ops::Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            memory: self.memory + other.memory,
            cpus: Cpus(self.cpus.0.saturating_add(other.cpus.0)),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.cpus == Cpus::whole(1) { "" } else { "s" };
        write!(f, "{} and {} CPU{plural}", self.memory, self.cpus)
    }
}

impl From<Resources> for v1::Resources {
    fn from(resources: Resources) -> Self {
        Self { memory_bytes: resources.memory.0, millicpus: resources.cpus.0 }
    }
}

/// An unset message field is nothing of everything.
impl From<Option<v1::Resources>> for Resources {
    fn from(wire: Option<v1::Resources>) -> Self {
        let wire = wire.unwrap_or_default();
        Self { memory: Bytes(wire.memory_bytes), cpus: Cpus(wire.millicpus) }
    }
}
