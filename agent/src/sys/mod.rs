//! The system calls that no crate offers safely. All of the agent's `unsafe` is in here.
#![allow(unsafe_code)]

pub mod bpf;
pub mod process;

use std::{io, os::fd::OwnedFd};

use tokio::io::unix::AsyncFd;

/// Lets tokio wait on a descriptor.
pub fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it lives.
    Ok(unsafe { AsyncFd::register(fd) }?)
}
