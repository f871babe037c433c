//! The local directory and the log directory that a container is given.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
};

use heddle_proto::{
    Bytes, Cause, ContainerId, audit::OutputSize, daemon::Dir, text, v1::OutputStream,
};

use super::Node;
use crate::{
    dirs::{self, Disk, Disks},
    ipc::{
        journal::{Placement, Plan},
        keeper::Decision,
    },
};

const STREAMS: [OutputStream; 2] = [OutputStream::Stdout, OutputStream::Stderr];

#[derive(Clone, Copy)]
pub struct Seat {
    pub local: Disk,
    pub logs: Disk,
}

impl Seat {
    /// Makes the application's directories and the output files, on the disks whose turn it is.
    pub fn take(node: &Node, plan: &Plan) -> Result<(Self, [File; 2]), Decision> {
        let (user, container) = (&plan.user, plan.container);
        let make_local = |local: &Dir| dirs::make_application(local, user, container.application);
        let make_logs = |logs: &Dir| {
            dirs::make_application_logs(logs, container.application)?;
            let [stdout, stderr] = STREAMS.map(|stream| {
                let path = logs.at(dirs::output(container, stream));
                File::options().append(true).create(true).mode(0o600).open(path)
            });
            Ok([stdout?, stderr?])
        };
        let (health, disks) = (&node.health, &node.disks);
        let (local, ()) = first_good(node, &disks.local, || health.next_local(), make_local)?;
        let logs = first_good(node, &disks.logs, || health.next_log(), make_logs);
        let (logs, output) = logs.inspect_err(|_| {
            let application = dirs::application(user, container.application);
            let _ = fs::remove_dir(disks.local[local.0].at(application));
        })?;
        Ok((Self { local, logs }, output))
    }

    pub fn placement(self, disks: &Disks) -> Placement {
        Placement {
            local: disks.local[self.local.0].path().to_owned(),
            logs: disks.logs[self.logs.0].path().to_owned(),
        }
    }

    /// `None` if one of its directories is no longer the node's.
    pub fn find(placement: &Placement, disks: &Disks) -> Option<Self> {
        let find = |all: &[Dir], path| all.iter().position(|dir| dir.path() == path).map(Disk);
        Some(Self {
            local: find(&disks.local, &placement.local)?,
            logs: find(&disks.logs, &placement.logs)?,
        })
    }

    pub fn output_size(self, disks: &Disks, container: ContainerId) -> OutputSize {
        let [stdout_bytes, stderr_bytes] = STREAMS.map(|stream| {
            let file = disks.logs[self.logs.0].at(dirs::output(container, stream));
            Bytes(fs::metadata(file).map_or(0, |file| file.len()))
        });
        OutputSize { stdout_bytes, stderr_bytes, lost_bytes: Bytes(0) }
    }
}

/// A disk may have failed since its last check, and then the next one gets the container.
fn first_good<T>(
    node: &Node,
    disks: &[Dir],
    next: impl Fn() -> Option<Disk>,
    attempt: impl Fn(&Dir) -> io::Result<T>,
) -> Result<(Disk, T), Decision> {
    let mut fault = None;
    for disk in std::iter::from_fn(next).take(disks.len()) {
        let dir = &disks[disk.0];
        match attempt(dir) {
            Ok(made) => return Ok((disk, made)),
            Err(error) => {
                fault = Some(format!("cannot write in {}: {error}", dir.path().display()))
            }
        }
        node.health.check_soon();
    }
    let fault = fault.unwrap_or_else(|| node.health.report().borrow().report.clone());
    let rule = format!("its node has too few good disks: {}", text::shorten(&fault, 1000));
    Err(Decision::by_agent(Cause::DisksFailed, rule))
}
