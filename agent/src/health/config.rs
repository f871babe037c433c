//! The `[health]` table of a node's settings.

use std::path::PathBuf;

use heddle_proto::{Bytes, Span};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub disk_interval: Span,
    /// A directory leaves service when `df` shows more than this for it.
    pub max_disk_percent: u8,
    /// It returns at this or less. `max_disk_percent` if unset.
    pub resume_disk_percent: Option<u8>,
    /// A directory leaves service when less than this is free.
    pub min_free_space: Bytes,
    /// It returns at this or more. `min_free_space` if unset.
    pub resume_free_space: Option<Bytes>,
    /// The share of local directories, and of log directories, that a healthy node has in service.
    pub min_good_fraction: f64,
    pub script: Option<PathBuf>,
    pub script_args: Vec<String>,
    pub script_interval: Span,
    pub script_timeout: Span,
}

impl Settings {
    /// The first setting whose value makes no sense, and what is wrong with it.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        let rules = [
            (!self.disk_interval.0.is_zero(), "health.disk_interval", "must be above 0"),
            (self.max_disk_percent <= 100, "health.max_disk_percent", "must be at most 100"),
            (
                self.resume_disk_percent.is_none_or(|resume| resume <= self.max_disk_percent),
                "health.resume_disk_percent",
                "must be at most max_disk_percent",
            ),
            (
                self.resume_free_space.is_none_or(|resume| resume >= self.min_free_space),
                "health.resume_free_space",
                "must be at least min_free_space",
            ),
            (
                (0.0..=1.0).contains(&self.min_good_fraction),
                "health.min_good_fraction",
                "must be from 0 to 1",
            ),
            (!self.script_interval.0.is_zero(), "health.script_interval", "must be above 0"),
            (!self.script_timeout.0.is_zero(), "health.script_timeout", "must be above 0"),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, problem)| (key, problem))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            disk_interval: Span::secs(10),
            max_disk_percent: 90,
            resume_disk_percent: None,
            min_free_space: Bytes(0),
            resume_free_space: None,
            min_good_fraction: 0.25,
            script: None,
            script_args: Vec::new(),
            script_interval: Span::secs(600),
            script_timeout: Span::secs(1200),
        }
    }
}
