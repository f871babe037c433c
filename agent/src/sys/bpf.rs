//! The `bpf` commands that aya lacks, or whose descriptors it keeps to itself.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya::maps::MapData;
use heddle_agent_ebpf::Trace;
use nix::errno::Errno;

use super::filter;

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

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction(u8, u8, i16, i32);

impl Instruction {
    pub fn new(code: u8, to: u8, from: u8, offset: i16, value: i32) -> Self {
        let registers =
            if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Self(code, registers, offset, value)
    }
}

/// Has `program` judge each use of a device in `cgroup`, until that is removed. The filters of the
/// cgroups above it still hold.
pub fn filter_devices(cgroup: BorrowedFd, program: &[Instruction]) -> io::Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const DEVICE_PROGRAM: u32 = 15;
    const DEVICE_HOOK: u32 = 6;
    const ALLOW_MULTI: u32 = 2;
    #[repr(C)]
    struct Load(u32, u32, u64, u64);

    let (steps, licence) = (program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64);
    let load = Load(DEVICE_PROGRAM, program.len() as u32, steps, licence);
    // SAFETY: the kernel reads the struct, that many live instructions, and a string.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of::<Load>()) };
    let fd = Errno::result(fd)? as i32;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let _loaded = unsafe { OwnedFd::from_raw_fd(fd) };
    let attach = [cgroup.as_raw_fd() as u32, fd as u32, DEVICE_HOOK, ALLOW_MULTI];
    // SAFETY: the kernel reads that many bytes of a live array, in which no pointer is set.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_ATTACH, &raw const attach, size_of_val(&attach))
    })?;
    Ok(())
}

/// Reads (1) or replaces (2) an entry that exists. A keeper's filter lets only this call through.
///
/// # Safety
/// The map's keys must be `u64`, and its values `T`.
unsafe fn exchange<T>(command: i32, map: BorrowedFd, key: u64, value: &mut T, flags: u64) -> bool {
    #[repr(C)]
    struct Element(u32, u32, u64, u64, u64);
    let (key, value) = (&raw const key as u64, std::ptr::from_mut(value) as u64);
    let (element, pass) = (Element(map.as_raw_fd() as u32, 0, key, value, flags), filter::pass());
    // SAFETY: the kernel reads the struct and the key, and reads or writes one live value.
    unsafe {
        libc::syscall(libc::SYS_bpf, command, &raw const element, size_of::<Element>(), pass) == 0
    }
}

/// The probes' map of traces, by cgroup id.
pub struct TraceMap(OwnedFd);

impl TraceMap {
    pub fn new(map: OwnedFd) -> io::Result<Self> {
        let info = MapData::from_fd(map.try_clone()?).and_then(|map| map.info());
        let info = info.map_err(io::Error::other)?;
        let fits = (info.key_size(), info.value_size() as usize) == (8, size_of::<Trace>());
        fits.then_some(Self(map)).ok_or_else(|| io::Error::other("it does not hold traces"))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub fn get(&self, cgroup: u64) -> Option<Trace> {
        let mut trace = bytemuck::Zeroable::zeroed();
        // SAFETY: `new` has checked the sizes, and any bytes are a valid trace.
        unsafe { exchange::<Trace>(1, self.0.as_fd(), cgroup, &mut trace, 0) }.then_some(trace)
    }

    pub fn replace(&self, cgroup: u64, mut trace: Trace) -> bool {
        const IF_IT_EXISTS: u64 = 2;
        // SAFETY: `new` has checked the sizes.
        unsafe { exchange(2, self.0.as_fd(), cgroup, &mut trace, IF_IT_EXISTS) }
    }
}

impl AsFd for TraceMap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Lets a `bytemuck` type be a map's value or a probe's constant.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: both traits promise the same: any bytes are a valid value.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}
