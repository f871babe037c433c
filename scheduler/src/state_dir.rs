//! Makes folders in the scheduler's state, with their owner's rights.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
};

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

/// While this lives, the thread has the rights of a folder's owner to files. The scheduler's user
/// may have put links in its state, which root must not follow.
pub struct AsOwner(Uid, Gid);

impl AsOwner {
    /// Makes the folder, if it is missing.
    pub fn of(state_dir: &Path) -> io::Result<Self> {
        let above = state_dir.parent().map_or(Ok(()), fs::create_dir_all);
        above.map_err(|error| cannot_create(state_dir, &error))?;
        private_dir(state_dir)?;
        let owner = fs::metadata(state_dir)?;
        Ok(Self(setfsuid(owner.uid().into()), setfsgid(owner.gid().into())))
    }
}

impl Drop for AsOwner {
    fn drop(&mut self) {
        setfsuid(self.0);
        setfsgid(self.1);
    }
}

pub fn private_dir(path: &Path) -> io::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.map_err(|error| cannot_create(path, &error))
}

fn cannot_create(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
}
