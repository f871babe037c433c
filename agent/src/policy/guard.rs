//! Checks that nobody else can change where one of root's paths leads.

use std::{
    ffi::OsString,
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use nix::unistd::geteuid;

use crate::error::{Context, OsError, OsResult};

const STICKY: u32 = 0o1000;
/// As in the kernel.
const MAX_LINKS: usize = 40;

/// Something that a path leads through, or to.
struct Stop {
    metadata: Metadata,
    is_last: bool,
}

impl Stop {
    /// In a sticky folder, only an entry's owner can replace it, and the entry is judged next.
    fn is_writable_by(&self, whom: u32) -> bool {
        let mode = self.metadata.mode();
        !self.metadata.is_symlink() && mode & whom != 0 && (self.is_last || mode & STICKY == 0)
    }
}

/// Refuses settings that root would act on, if anyone else could have written them. A path that is
/// missing passes, and so does any when the caller is not root.
pub fn check_guarded(path: &Path) -> Result<(), OsError> {
    if !geteuid().is_root() {
        return Ok(());
    }
    follow(path, |stop| is_unguarded(stop, 0))
        .map(drop)
        .doing(format_args!("trust {}", path.display()))
}

fn is_unguarded(stop: &Stop, owner: u32) -> Option<&'static str> {
    if ![0, owner].contains(&stop.metadata.uid()) {
        Some("does not belong to root: chown it")
    } else {
        stop.is_writable_by(0o022).then_some("is writable by others than root: chmod go-w it")
    }
}

/// Resolves the links in one of the node's directories, unless the agent could have bent the way.
pub fn resolve_out_of_reach(path: &Path, agent: Option<u32>) -> OsResult<PathBuf> {
    let judge = |stop: &Stop| {
        let (agent, it) = (agent?, &stop.metadata);
        if it.is_symlink() {
            return (it.uid() != 0).then_some("is a link that does not belong to root");
        }
        let writers = if it.gid() == agent { 0o022 } else { 0o002 };
        let is_open = it.is_dir() && (it.uid() == agent || stop.is_writable_by(writers));
        (is_open && !stop.is_last).then_some("can be changed by the agent's user")
    };
    follow(path, judge).doing(format_args!("keep the node's files in {}", path.display()))
}

/// Walks as the kernel would, and fails at the first stop that `judge` finds fault with.
fn follow(path: &Path, judge: impl Fn(&Stop) -> Option<&'static str>) -> io::Result<PathBuf> {
    let parts = |path: PathBuf| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut here, mut ahead, mut links) = (PathBuf::new(), parts(path::absolute(path)?), 0);
    while let Some(part) = ahead.pop() {
        if part == ".." {
            here.pop();
        } else if part != "." {
            here.push(part);
        }
        let Ok(metadata) = fs::symlink_metadata(&here) else { continue };
        let stop = Stop { metadata, is_last: ahead.is_empty() };
        if let Some(fault) = judge(&stop) {
            return Err(io::Error::other(format!("{} {fault}", here.display())));
        }
        if stop.metadata.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err(nix::Error::ELOOP.into());
            }
            ahead.extend(parts(fs::read_link(&here)?));
            here.pop();
        }
    }
    Ok(here)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn every_folder_and_link_on_the_way_counts() {
        let root = tempfile::tempdir_in("/tmp").unwrap();
        let at = |name| fs::canonicalize(root.path()).unwrap().join(name);
        let chmod = |name, mode| fs::set_permissions(at(name), fs::Permissions::from_mode(mode));
        fs::create_dir(at("real")).unwrap();
        fs::write(at("real/file"), "").unwrap();
        symlink("./real/../real", at("link")).unwrap();
        symlink("loop", at("loop")).unwrap();
        chmod("", 0o755).unwrap();
        let check = |name| follow(&at(name), |stop| is_unguarded(stop, geteuid().as_raw())).ok();

        for (folder, file, passes) in [
            (0o755, 0o644, true),
            (0o1777, 0o644, true),
            (0o775, 0o644, false),
            (0o757, 0o644, false),
            (0o755, 0o664, false),
            (0o755, 0o1666, false),
        ] {
            chmod("real", folder).and(chmod("real/file", file)).unwrap();
            assert_eq!(check("link/file"), passes.then(|| at("real/file")), "{folder:o} {file:o}");
        }
        assert_eq!((check("link/missing"), check("loop")), (Some(at("real/missing")), None));

        let (folder_owner, stranger) = (geteuid().as_raw(), Some(u32::MAX - 1));
        assert!(resolve_out_of_reach(&at("real/disk"), stranger).is_ok());
        assert!(resolve_out_of_reach(&at("real/disk"), Some(folder_owner)).is_err());
        chmod("real", 0o777).unwrap();
        assert!(resolve_out_of_reach(&at("real/disk"), stranger).is_err());
    }
}
