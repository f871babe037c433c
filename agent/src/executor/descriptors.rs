//! Checks the descriptors that come with a request.
//!
//! Some files and sockets judge whoever uses them, and not whoever opened them. So root takes only
//! the ordinary kind from the agent.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
};

use rustix::{
    fs::{PROC_SUPER_MAGIC, fcntl_get_seals, fstatfs},
    net::{AddressFamily, SocketType, getpeername, sockopt},
};

use crate::{
    error::{Context, OsError, OsResult},
    ipc::executor::KeeperFiles,
    keeper::Site,
};

const NO_SOCKET: &str = "its socket did not arrive";

/// This may wait on a disk, so it is for the keeper to call.
pub fn check(files: &KeeperFiles, site: &Site) -> OsResult<()> {
    const ACTION: &str = "take a keeper's files from the agent";
    let (owner, _) = site.owner;
    if !owner.is_root() {
        return Ok(());
    }
    let is_sound = |file: &File| is_plain_file(file, site.rules.agent_uid);
    let written = [&files.task, &files.journal, &files.stdout, &files.stderr];
    let sound = written.into_iter().map(is_sound).collect::<io::Result<Vec<_>>>().doing(ACTION)?;
    // Only memory can be sealed.
    if sound.contains(&false) || fcntl_get_seals(&files.task).is_err() {
        return Err(OsError::new(ACTION, "one is not an ordinary file of the agent's own"));
    }
    if is_packet_socket(&files.listener.0) { Ok(()) } else { Err(OsError::new(ACTION, NO_SOCKET)) }
}

fn is_plain_file(file: &File, owner: u32) -> io::Result<bool> {
    let it = file.metadata()?;
    // Of the kernel's own file systems, only /proc has files that the agent owns.
    Ok(it.is_file() && it.uid() == owner && fstatfs(file)?.f_type != PROC_SUPER_MAGIC)
}

fn is_packet_socket(socket: &OwnedFd) -> bool {
    sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX)
        && sockopt::socket_type(socket) == Ok(SocketType::SEQPACKET)
}

/// One end of a pair. A connection to a service would let the agent speak there as root.
pub fn own_socket(descriptors: Vec<OwnedFd>) -> OsResult<OwnedFd> {
    let is_nameless = |socket: &OwnedFd| {
        let family_alone = size_of::<libc::sa_family_t>();
        getpeername(socket)
            .is_ok_and(|it| it.is_none_or(|it| it.addr_len() as usize <= family_alone))
    };
    match <[OwnedFd; 1]>::try_from(descriptors) {
        Ok([socket]) if is_packet_socket(&socket) && is_nameless(&socket) => Ok(socket),
        _ => Err(OsError::new("start a helper", NO_SOCKET)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::{fd::AsFd, unix::net::UnixStream};

    use nix::unistd::geteuid;

    use super::*;
    use crate::ipc::{Channel, Listener};

    #[test]
    fn only_ordinary_files_and_socket_pairs_are_taken() {
        let me = geteuid().as_raw();
        let plain = tempfile::tempfile().unwrap();
        assert!(is_plain_file(&plain, me).unwrap() && !is_plain_file(&plain, me + 1).unwrap());
        for path in ["/proc/self/uid_map", "/dev/null", "/"] {
            assert!(!is_plain_file(&File::open(path).unwrap(), me).unwrap(), "{path}");
        }

        let takes =
            |fd: &dyn AsFd| own_socket(vec![fd.as_fd().try_clone_to_owned().unwrap()]).is_ok();
        let folder = tempfile::tempdir().unwrap();
        let _service = Listener::bind(&folder.path().join("service")).unwrap();
        let connection = Channel::<(), ()>::connect(&folder.path().join("service")).unwrap();
        assert!(takes(&Channel::<(), ()>::pair().unwrap().0));
        assert!(!takes(&connection) && !takes(&plain) && !takes(&UnixStream::pair().unwrap().0));
    }
}
