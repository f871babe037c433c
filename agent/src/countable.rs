//! The resources that a node counts, such as GPUs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Countable {
    /// Each is one unit, which only the container that holds it may open.
    pub devices: Vec<PathBuf>,
    /// Units that are only numbered.
    pub count: u16,
}

impl Countable {
    /// Their names, which stay the same when others are added or removed.
    pub fn units(&self) -> impl Iterator<Item = String> {
        let devices = self.devices.iter().map(|path| path.display().to_string());
        devices.chain((0..self.count).map(|number| number.to_string()))
    }

    /// What is wrong with it, under this name.
    pub fn fault(&self, name: &str) -> Option<&'static str> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) {
            Some("must be named with small letters, digits, _ and -")
        } else if !self.devices.is_empty() && self.count > 0 {
            Some("must each have `devices` or a `count`, and not both")
        } else {
            (!self.devices.iter().all(|path| path.is_absolute()))
                .then_some("must name their devices by absolute paths")
        }
    }
}
