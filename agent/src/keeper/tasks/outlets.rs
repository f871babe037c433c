//! The folders that a task writes partitions in, and the sealing of those that are small.
//!
//! They are read with the tenant's rights, following no link, and stored with the agent's. So a
//! short task waits for no other process.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use heddle_proto::Bytes;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, fstat, mkdirat, openat, statat, unlinkat};

use super::scratch::{Fixture, Scratch};
use crate::{
    dirs::{self, OUTPUTS},
    error::{Context, OsResult},
    keeper::{Site, Tenant, folders::Home},
    parcel::{Consignment, Outlet, Writer},
    tree::remove_tree,
};

/// More would keep the keeper from its watch.
const MAX_SIZE: Bytes = Bytes::mib(1);
const MAX_FILES: usize = 256;

pub enum Sealed {
    Stored(Bytes),
    /// A case for the agent.
    TooLarge,
}

pub struct Outlets<'a> {
    site: &'a Site,
    tenant: &'a Tenant,
    home: &'a Home,
    /// Those that have folders.
    made: Vec<Outlet>,
    /// The folders are empty, and as they were made.
    is_clean: bool,
}

struct Partition {
    outlet: usize,
    number: u64,
    file: File,
    size: u64,
}

impl<'a> Outlets<'a> {
    pub fn new(site: &'a Site, tenant: &'a Tenant, home: &'a Home) -> Self {
        Self { site, tenant, home, made: Vec::new(), is_clean: true }
    }

    /// Leaves an empty folder for each of `wanted`, and no other.
    pub fn prepare(&mut self, wanted: &[Outlet], work: &mut Scratch) -> OsResult<()> {
        if !self.is_clean || self.made != wanted {
            let make = || {
                remove_tree(&*work, OUTPUTS.as_ref())?;
                let top = wanted.first().map(|_| OUTPUTS.into());
                let folders = wanted.iter().map(|outlet| Path::new(OUTPUTS).join(&outlet.consumer));
                top.into_iter().chain(folders).try_for_each(|it| mkdirat(&*work, it, Mode::RWXU))
            };
            self.tenant.with_file_rights(make)?.doing("prepare $HEDDLE_OUTPUTS")?;
            work.fixtures.remove(OsStr::new(OUTPUTS));
            work.fixtures.extend(wanted.first().map(|_| (OUTPUTS.into(), Fixture::Own)));
            self.made = wanted.to_vec();
        }
        self.is_clean = wanted.is_empty();
        Ok(())
    }

    /// Whatever is still there goes with the rest of what the task left. A failure is met again,
    /// and told, when the next task is prepared.
    pub fn clean(&mut self, work: &mut Scratch) {
        if !self.is_clean {
            let _ = self.prepare(&[], work);
        }
    }

    pub fn remove_if_empty(&mut self) {
        if self.is_clean && !self.made.is_empty() {
            let _ = self.tenant.with_file_rights(|| remove_tree(&self.home.work, OUTPUTS.as_ref()));
        }
    }

    pub fn seal(&mut self, consignment: &Consignment) -> Result<Sealed, String> {
        let (tenant, home) = (self.tenant, self.home);
        let taken = tenant.with_file_rights(|| self.take(consignment));
        let taken =
            taken.map_err(|error| error.to_string())?.map_err(|error| match error.get_ref() {
                Some(fault) => fault.to_string(),
                None => format!("cannot read $HEDDLE_OUTPUTS: {error}"),
            });
        let Some(partitions) = taken? else { return Ok(Sealed::TooLarge) };
        let store = || -> io::Result<()> {
            let folder = dirs::open_beneath(&home.disk, &dirs::parcels(consignment.owner))?;
            let mut parcels = consignment.begin(folder)?;
            for Partition { outlet, number, file, size } in &partitions {
                parcels[*outlet].add(*number, file, *size)?;
            }
            parcels.into_iter().try_for_each(Writer::finish)
        };
        let stored =
            tenant.with_agents_rights(self.site, store).and_then(|it| it.doing("store them"));
        stored.map_err(|error| error.to_string())?;
        Ok(Sealed::Stored(Bytes(partitions.iter().map(|partition| partition.size).sum())))
    }

    /// Checks every name. If the partitions are small, it opens them and takes them away.
    fn take(&mut self, consignment: &Consignment) -> io::Result<Option<Vec<Partition>>> {
        let top = dirs::open_beneath(&self.home.work, OUTPUTS.as_ref())?;
        let (mut folders, mut named) = (Vec::new(), Vec::new());
        each_entry(&top, |name, kind| {
            let outlet = consignment.outlet(name, kind.is_dir()).map_err(io::Error::other)?;
            let folder = dirs::open_beneath(&top, name.as_ref())?;
            each_entry(&folder, |name, kind| {
                let number = consignment.outlets[outlet].partition(name, kind.is_file());
                let number = number.map_err(io::Error::other)?;
                if named.len() <= MAX_FILES {
                    named.push((folders.len(), outlet, number, OsString::from(name)));
                }
                Ok(())
            })?;
            folders.push(folder);
            Ok(())
        })?;
        if named.len() > MAX_FILES {
            return Ok(None);
        }

        let mut total = consignment.outlets.iter().fold(Bytes(0), |sum, it| sum + it.index_size());
        let mut partitions = Vec::new();
        for &(folder, outlet, number, ref name) in &named {
            // A worker is still alive, and may have put a pipe there since.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(openat(&folders[folder], name, flags, Mode::empty())?);
            let size = fstat(&file)?.st_size as u64;
            total = Bytes(total.0.saturating_add(size));
            partitions.push(Partition { outlet, number, file, size });
        }
        if total > MAX_SIZE {
            return Ok(None);
        }
        let is_as_made = |folder| fstat(folder).is_ok_and(|it| it.st_mode & 0o7777 == 0o700);
        self.is_clean = folders.len() == self.made.len()
            && folders.iter().chain([&top]).all(is_as_made)
            && named
                .iter()
                .all(|(at, .., name)| unlinkat(&folders[*at], name, AtFlags::empty()).is_ok());
        Ok(Some(partitions))
    }
}

fn each_entry(
    folder: &OwnedFd,
    mut visit: impl FnMut(&OsStr, FileType) -> io::Result<()>,
) -> io::Result<()> {
    for entry in Dir::new(folder.try_clone()?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        match entry.file_type() {
            _ if name == "." || name == ".." => {}
            FileType::Unknown => {
                let mode = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
                visit(name, FileType::from_raw_mode(mode))?;
            }
            kind => visit(name, kind)?,
        }
    }
    Ok(())
}
