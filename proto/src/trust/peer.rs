//! The kernel's word on who is at the other end of a Unix socket.

use std::{fs, io, os::fd::AsFd, path::Path, sync::LazyLock};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{getsockopt, sockopt},
};

use crate::{ContainerId, daemon::Dir};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub uid: u32,
    /// Where its cgroup says that it is. A user with a delegated cgroup can make one of any name,
    /// so believe this only of a container that belongs to `uid`.
    pub container: Option<ContainerId>,
}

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
        let peer = Peer { uid: credentials.uid(), container };
        is_same.then_some(peer).ok_or_else(|| io::Error::other("it has ended"))
    };
    find().map_err(|error: io::Error| {
        io::Error::new(error.kind(), format!("cannot identify the calling process: {error}"))
    })
}

/// Outermost first.
fn containers(cgroups: &[u8]) -> Vec<ContainerId> {
    let cgroups = String::from_utf8_lossy(cgroups);
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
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
    fn a_living_caller_is_known_and_one_that_has_ended_is_not() {
        let uid = nix::unistd::geteuid().as_raw();
        let (near, _far) = UnixStream::pair().unwrap();
        assert_eq!(identify(&near).unwrap(), Peer { uid, container: None });
        assert_eq!(effective_uid(&fs::read("/proc/self/status").unwrap()), Some(uid));

        let dir = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(dir.path().join("s")).unwrap();
        let connect = "import socket; socket.socket(socket.AF_UNIX).connect('s')";
        let mut python = Command::new("python3");
        assert!(python.args(["-c", connect]).current_dir(&dir).status().unwrap().success());
        assert!(identify(&listener.accept().unwrap().0).is_err());
    }
}
