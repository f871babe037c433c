//! The two `bpf` commands whose descriptors aya keeps to itself.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use nix::errno::Errno;

/// Runs a command that takes only integers and returns a new descriptor.
fn open(command: i32, attributes: [u32; 4]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads that many bytes of a live array, in which no pointer is set.
    let fd = unsafe {
        libc::syscall(libc::SYS_bpf, command, &raw const attributes, size_of_val(&attributes))
    };
    let fd = Errno::result(fd)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Attaches a BTF tracepoint. It stays attached while any process holds the returned link.
pub fn attach(program: BorrowedFd) -> io::Result<OwnedFd> {
    const RAW_TRACEPOINT_OPEN: i32 = 17;
    open(RAW_TRACEPOINT_OPEN, [0, 0, program.as_raw_fd() as u32, 0])
}

pub fn open_map_read_only(id: u32) -> io::Result<OwnedFd> {
    const MAP_GET_FD_BY_ID: i32 = 14;
    const READ_ONLY: u32 = 1 << 3;
    open(MAP_GET_FD_BY_ID, [id, 0, READ_ONLY, 0])
}

/// Lets a `bytemuck` type be a map's value or a probe's constant.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: both traits promise the same: any bytes are a valid value.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}
