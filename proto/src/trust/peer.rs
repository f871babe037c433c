//! The kernel's word on who is at the other end of a Unix socket.

use std::{
    fs, io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    sync::LazyLock,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{getsockopt, sockopt},
};

use crate::{ContainerId, daemon::Dir};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub uid: u32,
    /// Where its cgroup says that it is.
    pub container: Option<ContainerId>,
    /// Root made that cgroup. A user with a delegated cgroup can make one of any name, so otherwise
    /// believe `container` only if it belongs to `uid`.
    pub is_placed_by_root: bool,
}

/// Where cgroup v2 is mounted: alone, or beside v1.
const HIERARCHIES: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// The containers that this very process runs in, as a cluster inside a job does.
static AROUND_US: LazyLock<Vec<ContainerId>> =
    LazyLock::new(|| containers(&fs::read("/proc/self/cgroup").unwrap_or_default()));

/// Call it as soon as the connection is accepted. It fails if the process that connected has
/// ended or cannot be seen, since that may have been in a container.
pub fn identify(socket: &impl AsFd) -> io::Result<Peer> {
    let find = || {
        let credentials = getsockopt(socket, sockopt::PeerCredentials)?;
        let handle = match getsockopt(socket, sockopt::PeerPidfd) {
            Err(Errno::ENOPROTOOPT) => None,
            handle => Some(handle?),
        };
        // Held open, this directory never comes to mean another process.
        let process = Dir::open(&Path::new("/proc").join(credentials.pid().to_string()))?;
        let cgroups = fs::read(process.at("cgroup"))?;
        let is_same = match handle {
            Some(handle) => {
                poll(&mut [PollFd::new(handle.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? == 0
            }
            // Before Linux 6.5, the most that can be asked of a pid is that it be the same user's.
            None => effective_uid(&fs::read(process.at("status"))?) == Some(credentials.uid()),
        };
        let container = containers(&cgroups).into_iter().find(|id| !AROUND_US.contains(id));
        let is_placed_by_root =
            container.is_some() && HIERARCHIES.iter().any(|top| is_roots(top, &cgroups));
        let peer = Peer { uid: credentials.uid(), container, is_placed_by_root };
        is_same.then_some(peer).ok_or_else(|| io::Error::other("it has ended"))
    };
    find().map_err(|error: io::Error| {
        io::Error::new(error.kind(), format!("cannot identify the calling process: {error}"))
    })
}

fn unified_path(cgroups: &[u8]) -> String {
    let cgroups = String::from_utf8_lossy(cgroups);
    cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default().to_owned()
}

fn is_roots(hierarchy: &str, cgroups: &[u8]) -> bool {
    let cgroup = fs::symlink_metadata(format!("{hierarchy}{}", unified_path(cgroups)));
    cgroup.is_ok_and(|cgroup| cgroup.uid() == 0)
}

/// Outermost first.
fn containers(cgroups: &[u8]) -> Vec<ContainerId> {
    let path = unified_path(cgroups);
    let names: Vec<_> = path.trim_end_matches(" (deleted)").split('/').collect();
    let below_ours = names.windows(2).filter(|pair| pair[0] == "containers");
    below_ours.filter_map(|pair| pair[1].parse().ok()).collect()
}

fn effective_uid(status: &[u8]) -> Option<u32> {
    let status = String::from_utf8_lossy(status);
    let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    uids.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::{
        os::unix::net::{UnixListener, UnixStream},
        process::Command,
    };

    use super::*;

    #[test]
    fn a_container_is_found_in_the_unified_hierarchy_alone() {
        let id = "container_1_0001_01_000001";
        for end in ["", "/below", " (deleted)"] {
            let text = format!("1:cpu:/\n0::/heddle/containers/{id}{end}\n");
            assert_eq!(containers(text.as_bytes()), [id.parse().unwrap()]);
        }
        let elsewhere = format!("1:cpu:/containers/{id}\n0::/keepers/{id}\n");
        assert_eq!(containers(elsewhere.as_bytes()), []);
    }

    #[test]
    fn a_cgroup_that_a_user_made_or_that_is_gone_is_not_roots() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("own")).unwrap();
        // Without root it is a user's already.
        let _ = std::os::unix::fs::chown(top.path().join("own"), Some(100_000), None);
        let top = top.path().to_str().unwrap();
        assert!(!is_roots(top, b"0::/own\n") && !is_roots(top, b"0::/gone (deleted)\n"));
        assert!(is_roots("/proc", b"1:cpu:/own\n0::/sys\n"));
    }

    #[test]
    fn a_living_caller_is_known_and_one_that_has_ended_is_not() {
        let uid = nix::unistd::geteuid().as_raw();
        let (near, _far) = UnixStream::pair().unwrap();
        assert_eq!(
            identify(&near).unwrap(),
            Peer { uid, container: None, is_placed_by_root: false }
        );
        assert_eq!(effective_uid(&fs::read("/proc/self/status").unwrap()), Some(uid));

        let dir = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(dir.path().join("s")).unwrap();
        let connect = "import socket; socket.socket(socket.AF_UNIX).connect('s')";
        let mut python = Command::new("python3");
        assert!(python.args(["-c", connect]).current_dir(&dir).status().unwrap().success());
        assert!(identify(&listener.accept().unwrap().0).is_err());
    }
}
