//! The system calls that no crate offers safely. All of the agent's `unsafe` is in here.
#![allow(unsafe_code)]

pub mod bpf;
pub mod filter;
pub mod ipc;
pub mod mounts;
pub mod process;
pub mod vfork;

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

use nix::errno::Errno;
use tokio::io::unix::AsyncFd;

/// Lets tokio wait on a descriptor.
pub fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it lives.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Mount,
    /// With every mount below it.
    Tree,
}

/// Makes a mount read-only and keeps its other flags, which a remount would reset.
pub fn make_read_only(mount: BorrowedFd, reach: Reach) -> rustix::io::Result<()> {
    let below = if reach == Reach::Tree { libc::AT_RECURSIVE } else { 0 };
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the kernel reads an empty string, and a live struct of the size that is given.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | below,
            &raw const change,
            size_of_val(&change),
        )
    };
    Errno::result(result)
        .map(drop)
        .map_err(|errno| rustix::io::Errno::from_raw_os_error(errno as _))
}

/// Brings up the loopback of the network namespace that `socket` was made in.
pub fn raise_loopback(socket: BorrowedFd) -> io::Result<()> {
    // SAFETY: the struct holds only integers, and a pointer that may be null.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: the kernel reads a live struct of the type that this command takes.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    })?;
    Ok(())
}
