//! The version of all that a node stores: docs/compatibility.md.

use std::{fs, io, path::Path};

use heddle_proto::trust::pem;

use super::Error;
use crate::error::Context;

/// The newest format that this build reads, and the one that it writes.
pub const VERSION: u32 = 1;

/// Marks the state as this version's, unless it is a newer one's, which would be misread as damage.
pub fn claim(state_dir: &Path) -> Result<(), Error> {
    let file = state_dir.join("format");
    let found = match fs::read_to_string(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        text => text.and_then(|text| text.trim().parse().map_err(io::Error::other)),
    };
    match found.doing(format_args!("read a version from {}", file.display()))? {
        VERSION => Ok(()),
        found if found > VERSION => Err(Error::TooNew { dir: state_dir.into(), found }),
        _ => Ok(pem::write(&file, &format!("{VERSION}\n"), 0o644).doing("mark the state_dir")?),
    }
}
