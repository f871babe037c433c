//! For the targets that write files.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use walkdir::WalkDir;

/// Gives `work` an empty folder, and checks that it made nothing beside or above that.
pub fn in_folder<T>(work: impl FnOnce(&Path) -> T) -> T {
    let top = tempfile::tempdir().expect("there is a place for temporary files");
    let folder = top.path().join("1/2/3/4");
    fs::create_dir_all(&folder).expect("a new folder can be written");
    let outcome = work(&folder);
    for entry in WalkDir::new(top.path()).into_iter().flatten() {
        let path = entry.path();
        assert!(path.starts_with(&folder) || folder.starts_with(path), "{path:?} has escaped");
        if entry.file_type().is_dir() {
            // So that it can be removed.
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        }
    }
    outcome
}

/// A tar archive whose headers pass their checksums, as no mutated one would.
pub fn with_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for block in archive.as_chunks_mut::<512>().0 {
        if block[257..].starts_with(b"ustar") {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    archive
}
