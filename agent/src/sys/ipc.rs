//! What a container's IPC namespace holds.

use std::os::fd::OwnedFd;

use rustix::{
    fs::{Mode, OFlags, openat},
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
};

/// How many System V segments, semaphore sets and message queues there are.
pub fn system_v_objects() -> u64 {
    const SHM_INFO: i32 = 14;
    const SEM_INFO: i32 = 19;
    const MSG_INFO: i32 = 12;
    // Read as `shm_info.used_ids`, `seminfo.semusz` and `msginfo.msgpool`.
    let [mut segments, mut sets, mut queues] = [[0i32; 16]; 3];
    // SAFETY: each call writes a struct of integers that is smaller than its array.
    unsafe {
        libc::syscall(libc::SYS_shmctl, 0, SHM_INFO, &raw mut segments);
        libc::syscall(libc::SYS_semctl, 0, 0, SEM_INFO, &raw mut sets);
        libc::syscall(libc::SYS_msgctl, 0, MSG_INFO, &raw mut queues);
    }
    [segments[0], sets[7], queues[0]].into_iter().map(|count| count.max(0) as u64).sum()
}

/// The directory of the POSIX message queues, mounted nowhere.
pub fn open_message_queues() -> rustix::io::Result<OwnedFd> {
    let context = fsopen("mqueue", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    openat(mount, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}
