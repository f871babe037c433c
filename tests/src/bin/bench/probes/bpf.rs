//! The two `bpf` commands that aya offers only for a whole object file.

#![allow(unsafe_code)]

use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::Result;
use aya_obj::btf::{Btf, BtfKind};
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type};
use nix::errno::Errno;

/// `r0 = 0; exit`
static EMPTY: [[u8; 8]; 2] = [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]];

/// Loads a BTF tracepoint that does nothing.
pub fn load_empty(hook: &str) -> Result<OwnedFd> {
    let name = format!("btf_trace_{hook}");
    let target = Btf::from_sys_fs()?.id_by_type_name_kind(&name, BtfKind::Typedef)?;
    open(bpf_cmd::BPF_PROG_LOAD, |attributes| {
        attributes.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
        attributes.__bindgen_anon_3.expected_attach_type = bpf_attach_type::BPF_TRACE_RAW_TP as u32;
        attributes.__bindgen_anon_3.attach_btf_id = target;
        attributes.__bindgen_anon_3.insns = EMPTY.as_ptr() as u64;
        attributes.__bindgen_anon_3.insn_cnt = EMPTY.len() as u32;
        attributes.__bindgen_anon_3.license = c"Apache-2.0".as_ptr() as u64;
    })
}

/// Attaches a BTF tracepoint until the returned link is dropped.
pub fn attach(program: BorrowedFd) -> Result<OwnedFd> {
    open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
        attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    })
}

fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> Result<OwnedFd> {
    // SAFETY: it holds only integers.
    let mut attributes: bpf_attr = unsafe { mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: both commands only read, from static data, and return a descriptor that is new.
    unsafe {
        let size = size_of::<bpf_attr>();
        let fd = libc::syscall(libc::SYS_bpf, command as u32, &raw const attributes, size);
        Ok(OwnedFd::from_raw_fd(Errno::result(fd)? as i32))
    }
}
