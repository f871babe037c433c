//! Turns Hadoop's and Tez's configuration into Heddle's.
//!
//! `read` enters every setting in a ledger. `convert` takes from it what Heddle has a use for, and
//! then gives a reason for each setting that is left, so none can be dropped in silence.

mod amounts;
mod convert;
mod error;
mod ledger;
mod output;
mod read;
mod substitute;
mod values;

use std::path::PathBuf;

pub use error::Error;
pub use ledger::{Place, Setting, Status, Target};
pub use output::File;

/// What came of some files.
#[derive(Debug)]
pub struct Import {
    /// Commented TOML.
    pub files: Vec<(File, String)>,
    /// Every setting that was read, in that order.
    pub settings: Vec<Setting>,
    /// What concerns no one setting.
    pub warnings: Vec<String>,
}

/// Looks up `${env.NAME}`.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Reads `files` in order, so that a later one overrides an earlier. It writes nothing.
pub fn import(files: &[PathBuf], environment: Environment) -> Result<Import, Error> {
    convert::convert(read::read(files)?, environment)
}
