//! Keeps a container from the counted devices that it does not hold.

use std::{
    collections::BTreeMap,
    fs,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::Path,
};

use nix::sys::stat::{major, minor};

use super::Cgroup;
use crate::{
    countable::Countable,
    error::{Context, OsError, OsResult},
    ipc::executor::Units,
    sys::bpf::{self, Instruction},
};

/// As the kernel's `bpf_cgroup_dev_ctx` has it: the kind, the major number and the minor.
type Number = [u32; 3];

/// Each counted device, by the name of its unit.
pub struct DeviceTable(BTreeMap<Number, String>);

impl DeviceTable {
    pub fn find(resources: &BTreeMap<String, Countable>) -> OsResult<Self> {
        let mut table = BTreeMap::new();
        for path in resources.values().flat_map(|resource| &resource.devices) {
            if let Some(twin) = table.insert(number(path)?, path.display().to_string()) {
                return Err(OsError::new(format!("count {twin}"), "the settings name it twice"));
            }
        }
        Ok(Self(table))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Denies a container's new cgroup all but `held`, for as long as the cgroup lasts.
    pub fn guard(&self, container: &Cgroup, held: &Units) -> OsResult<()> {
        let is_held = |name| held.values().flatten().any(|unit| unit == name);
        let denied: Vec<_> =
            self.0.iter().filter(|(_, name)| !is_held(*name)).map(|(number, _)| *number).collect();
        if denied.is_empty() {
            return Ok(());
        }
        bpf::filter_devices(container.as_fd(), &program(&denied))
            .doing("deny a container the devices of others")
    }
}

fn number(path: &Path) -> OsResult<Number> {
    let action = format!("count the device {}", path.display());
    let found = fs::metadata(path).doing(&action)?;
    let kind = match found.file_type() {
        kind if kind.is_block_device() => 1,
        kind if kind.is_char_device() => 2,
        _ => return Err(OsError::new(action, "it is not a device node")),
    };
    Ok([kind, major(found.rdev()) as u32, minor(found.rdev()) as u32])
}

/// Returns 0 for any of `denied`, and 1 for every other device.
fn program(denied: &[Number]) -> Vec<Instruction> {
    const LOAD_WORD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SET: u8 = 0xb7;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const EXIT: u8 = 0x95;
    let step = Instruction::new;
    let verdict = |allowed| [step(SET, 0, 0, 0, allowed), step(EXIT, 0, 0, 0, 0)];

    // Each field is loaded afresh, or the verifier would follow every combination of them.
    let deny = |number: &Number| {
        let [kind, major, minor] = number.map(u32::cast_signed);
        let tests = [
            step(LOAD_WORD, 2, 1, 0, 0),
            // The upper half is the kind of access.
            step(AND, 2, 0, 0, 0xffff),
            step(SKIP_UNLESS_EQUAL, 2, 0, 6, kind),
            step(LOAD_WORD, 2, 1, 4, 0),
            step(SKIP_UNLESS_EQUAL, 2, 0, 4, major),
            step(LOAD_WORD, 2, 1, 8, 0),
            step(SKIP_UNLESS_EQUAL, 2, 0, 2, minor),
        ];
        tests.into_iter().chain(verdict(0))
    };
    denied.iter().flat_map(deny).chain(verdict(1)).collect()
}
