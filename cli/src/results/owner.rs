//! Under `sudo` a job runs as whoever called that, so its results are theirs too.

use std::{env, fs, io, os::unix::fs::lchown, path::Path, sync::LazyLock};

use rustix::process::geteuid;

static SUDOER: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let id = |name| env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| geteuid().is_root())
});

/// For something that was just made. A file system that has no owners is no reason to fail.
pub fn hand_over(path: &Path) {
    if let Some((uid, gid)) = *SUDOER {
        let _ = lchown(path, Some(uid), Some(gid));
    }
}

/// Like `create_dir_all`. Folders that were there keep their owners.
pub fn make_folders(dir: &Path) -> io::Result<()> {
    let missing: Vec<_> = dir.ancestors().take_while(|it| it.symlink_metadata().is_err()).collect();
    // After `..`, a path that seemed missing may lead to something old.
    missing.into_iter().rev().filter(|it| fs::create_dir(it).is_ok()).for_each(hand_over);
    fs::create_dir_all(dir)
}
