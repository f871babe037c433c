//! Reads the members of a zip or jar, one at a time: its index is never held in memory.

use std::{
    ffi::OsStr,
    fs::File,
    io::{BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use heddle_proto::Timestamp;
use rustix::fs::FileType;
use zip::{
    ExtraField, System, ZipReadOptions,
    read::{Config, ZipFile},
    unstable::read::ZipIterable,
};

use super::{Body, Member, Tree};
use crate::localize::error::Failure;

/// `index` and `bodies` are the same archive, opened twice.
pub fn unpack(
    index: &File,
    bodies: &File,
    wanted: impl Fn(&str) -> bool,
    tree: &mut Tree,
) -> Result<(), Failure> {
    let index = ZipIterable::try_new(BufReader::new(index), Config::default());
    let mut index = index.map_err(Failure::malformed)?;
    let is_wanted = |name: &[u8]| wanted(&String::from_utf8_lossy(name));

    // The index gives a bomb away before a byte is written.
    tree.limits().admit(0, index.len() as u64)?;
    let mut size = 0u64;
    for entry in index.files().map_err(Failure::malformed)? {
        let entry = entry.map_err(Failure::malformed)?;
        size = size.saturating_add(if is_wanted(entry.name_raw()) { entry.size() } else { 0 });
        tree.limits().admit(size, 0)?;
    }

    tree.open_root()?;
    let mut bodies = BufReader::new(bodies);
    for entry in index.files().map_err(Failure::malformed)? {
        let entry = entry.map_err(Failure::malformed)?;
        if is_wanted(entry.name_raw()) {
            let file = entry.with_reader(&mut bodies, ZipReadOptions::new());
            add(&mut file.map_err(Failure::malformed)?, tree)?;
        }
    }
    Ok(())
}

fn add(file: &mut ZipFile<impl Read>, tree: &mut Tree) -> Result<(), Failure> {
    // Some tools on Windows separate names with backslashes.
    let separate = |&byte| if byte == b'\\' && file.system() == System::Dos { b'/' } else { byte };
    let name: Vec<u8> = file.name_raw().iter().map(separate).collect();
    let (mode, modified) = (file.unix_mode().unwrap_or(0), modified(file));
    let mut target = Vec::new();
    let body = match FileType::from_raw_mode(mode) {
        _ if name.ends_with(b"/") => Body::Directory,
        FileType::Directory => Body::Directory,
        FileType::Symlink => {
            file.take(libc::PATH_MAX as u64).read_to_end(&mut target).map_err(Failure::reading)?;
            Body::Symlink(path(&target))
        }
        FileType::CharacterDevice | FileType::BlockDevice | FileType::Socket => Body::Special,
        _ => Body::File { mode, size: Some(file.size()), content: file },
    };
    tree.add(Member { path: path(&name), modified, body })
}

fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// The Unix time if there is one. The DOS time has no zone, and is read as UTC.
fn modified(file: &ZipFile<impl Read>) -> Option<SystemTime> {
    let unix = file.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => Some(Duration::from_secs(times.mod_time()?.into())),
        _ => None,
    });
    let dos = || {
        let Timestamp(micros) = file.last_modified()?.to_string().parse().ok()?;
        Some(Duration::from_micros(micros))
    };
    unix.or_else(dos).map(|span| UNIX_EPOCH + span)
}
