//! The files that a task finds, and the clearing away of those that it leaves.
//!
//! All of it is done by descriptor and with the tenant's rights, and follows no link.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use heddle_proto::ApplicationId;
use rustix::fs::{AtFlags, Mode, OFlags, Stat, fstat, openat, statat, unlinkat};

use super::{
    history::Left,
    outlets::{Outlets, Sealed},
    outputs::{Collected, Outputs},
    scratch::{Fixture, Scratch, Stamp, stamp},
};
use crate::{
    dirs,
    error::{Context, OsError, OsResult, shown},
    ipc::{
        keeper::Refusal,
        tasks::{Inline, Job, Task},
    },
    keeper::{Site, Tenant, folders::Home},
    parcel::Consignment,
    sys::ipc,
};

pub struct Premises<'a> {
    site: &'a Site,
    tenant: &'a Tenant,
    home: &'a Home,
    work: Scratch,
    /// `/tmp`, `/dev/shm` and the message queues.
    others: Vec<Scratch>,
    /// How many System V objects belong here. `None` if they are the whole node's.
    system_v: Option<u64>,
    job: Option<(ApplicationId, String)>,
    pub secrets: Vec<PathBuf>,
    outputs: Outputs<'a>,
    outlets: Outlets<'a>,
    /// The present task's own files, and how each was when it was made.
    inputs: Vec<(OsString, Stat)>,
    /// Added files that the tenant could alter, as it can when it runs the node.
    exposed: Vec<(PathBuf, Stamp)>,
}

impl<'a> Premises<'a> {
    pub fn open(
        site: &'a Site,
        tenant: &'a Tenant,
        home: &'a Home,
        is_reused: bool,
    ) -> OsResult<Self> {
        const ACTION: &str = "open the container's directories";
        let watch = |prefix, handle: io::Result<OwnedFd>| {
            handle.and_then(|handle| Ok(Scratch::new(prefix, handle)?)).doing(ACTION)
        };
        let mut work = watch("", home.work.as_fd().try_clone_to_owned())?;
        let tmp = Fixture::Inode(fstat(&home.tmp).doing(ACTION)?.st_ino);
        let links = home.links.iter().map(|(name, to)| (name.clone(), Fixture::Link(to.clone())));
        work.fixtures.extend(links.chain([(dirs::TMP.into(), tmp)]));

        let is_private = is_reused && !site.namespaces.is_empty();
        let mut others = Vec::new();
        if is_reused {
            others.push(watch("/tmp/", home.tmp.as_fd().try_clone_to_owned())?);
        }
        if is_private {
            // A host may have neither.
            others.extend(watch("/dev/shm/", File::open("/dev/shm").map(OwnedFd::from)).ok());
            let queues = ipc::open_message_queues().map_err(io::Error::from);
            others.extend(watch("the message queue /", queues).ok());
        }
        for top in std::mem::take(&mut others) {
            top.pin_contents(tenant.uid, &mut others).doing(ACTION)?;
        }
        Ok(Self {
            site,
            tenant,
            home,
            work,
            others,
            system_v: is_private.then_some(0),
            job: None,
            secrets: Vec::new(),
            outputs: Outputs::new(site, home),
            outlets: Outlets::new(site, tenant, home),
            inputs: Vec::new(),
            exposed: Vec::new(),
        })
    }

    /// Whatever is there now is a worker's own.
    pub fn adopt_contents(&mut self) {
        let folders = [&mut self.work].into_iter().chain(&mut self.others);
        let _ = self.tenant.with_file_rights(|| folders.for_each(|it| _ = it.adopt_contents()));
        self.system_v = self.system_v.map(|_| ipc::system_v_objects());
    }

    /// Returns the paths of the files that were added for the task or its job.
    pub fn furnish(
        &mut self,
        job: &Job,
        task: &Task,
        has_worker: bool,
    ) -> Result<Vec<PathBuf>, Refusal> {
        if self.job.as_ref().is_none_or(|(id, vertex)| (*id, vertex) != (job.id, &job.vertex)) {
            self.change_job(job, has_worker)?;
        }
        self.outputs.want(job.globs(task)).map_err(Refusal::setup)?;
        self.outlets.prepare(job.outlets(), &mut self.work)?;
        self.inputs.clear();
        let Self { work, inputs, .. } = self;
        let mut put = || -> OsResult<()> {
            for file in &task.inline {
                let made = write(work, file).doing(format_args!("write {}", shown(&file.name)))?;
                inputs.push((file.name.clone(), made));
            }
            for file in &task.added {
                let made = work.link(&file.name, &file.path).and_then(|()| look(work, &file.name));
                let made = made.doing(format_args!("link {}", shown(&file.name)))?;
                inputs.push((file.name.clone(), made));
            }
            Ok(())
        };
        if !task.inline.is_empty() || !task.added.is_empty() {
            self.tenant.with_file_rights(&mut put)??;
        }
        let names = job.added.iter().map(|file| &file.name);
        let names = names.chain(self.inputs.iter().map(|(name, _)| name));
        Ok(names.map(|name| self.home.work.path.join(name)).collect())
    }

    /// A command finds its own job's files and no others. A worker may still need any.
    fn change_job(&mut self, job: &Job, has_worker: bool) -> Result<(), Refusal> {
        self.secrets = self.home.secrets.replace(self.tenant, &job.secrets)?;
        let born_with = self.home.links.iter().map(|(name, path)| (name, path));
        let known = born_with.chain(job.added.iter().map(|file| (&file.name, &file.path)));
        let wanted = known.filter(|(name, _)| job.names.contains(name));
        let relink = || self.work.set_links(wanted.collect(), has_worker);
        self.tenant.with_file_rights(relink)?.doing("link the job's files")?;
        for file in job.added.iter().filter(|_| self.tenant.uid == self.site.owner.0) {
            if self.exposed.iter().all(|(known, _)| *known != file.path) {
                self.exposed.extend(stamp_of(&file.path).map(|stamp| (file.path.clone(), stamp)));
            }
        }
        self.job = Some((job.id, job.vertex.clone()));
        Ok(())
    }

    pub fn seal(&mut self, consignment: &Consignment) -> Result<Sealed, String> {
        self.outlets.seal(consignment)
    }

    pub fn collect(&mut self) -> Collected {
        let Self { outputs, work, inputs, .. } = self;
        if outputs.wants_none() {
            return Collected::None;
        }
        let collect = || {
            withdraw(work, inputs);
            outputs.collect()
        };
        self.tenant.with_file_rights(collect).unwrap_or(Collected::TooLarge)
    }

    /// Empties the work directory if that takes no walk, so that the agent can remove it unaided.
    pub fn vacate(&mut self) {
        if !self.site.keeps_work_dirs {
            self.outlets.remove_if_empty();
        }
        let names = self.work.fixtures.keys().chain(self.inputs.iter().map(|(name, _)| name));
        let remove = |name: &OsString| {
            let flags = if name == dirs::TMP { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            let _ = unlinkat(&self.work, name, flags);
        };
        if !self.site.keeps_work_dirs {
            let _ = self.tenant.with_file_rights(|| names.for_each(remove));
        }
    }

    pub fn clean(&mut self, left: &mut Left) {
        self.outlets.clean(&mut self.work);
        let Self { work, others, inputs, outputs, .. } = self;
        let is_expected =
            |name: &OsStr| inputs.iter().any(|(input, _)| input == name) || outputs.may_hold(name);
        let folders = [work].into_iter().chain(others);
        let mut touched = folders.filter(|folder| !folder.is_untouched()).peekable();
        let is_touched = touched.peek().is_some();
        let restore = || {
            touched.try_for_each(|folder| {
                let prefix = folder.prefix.clone();
                let restored = folder.restore(|name, what| {
                    if !prefix.is_empty() || !is_expected(name) {
                        left.note(|| format!("{what}{prefix}{}", name.display()));
                    }
                });
                let place = if prefix.is_empty() { "its work directory" } else { &prefix };
                restored.map_err(|errno| OsError::new(format!("restore {place}"), errno))
            })
        };
        if is_touched && let Err(error) = self.tenant.with_file_rights(restore).flatten() {
            left.note_lasting(format!("files that cannot be put right ({error})"));
        }
        if self.system_v.is_some_and(|own| ipc::system_v_objects() > own) {
            left.note_lasting("System V IPC objects".into());
        }
        if let Some((path, _)) = self.exposed.iter().find(|(path, it)| stamp_of(path) != Some(*it))
        {
            left.note_lasting(format!("a change to {}", path.display()));
        }
    }
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    rustix::fs::stat(path).ok().map(|stat| stamp(&stat))
}

fn look(work: &Scratch, name: &OsStr) -> rustix::io::Result<Stat> {
    statat(work, name, AtFlags::SYMLINK_NOFOLLOW)
}

/// Read-only, like a file from the cache.
fn write(work: &Scratch, file: &Inline) -> io::Result<Stat> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(if file.executable { 0o555 } else { 0o444 });
    let mut made = File::from(work.make(&file.name, || openat(work, &file.name, flags, mode))?);
    made.write_all(&file.data)?;
    Ok(fstat(&made)?)
}

/// Removes the inputs that are as they were, so that no glob takes one for a result.
fn withdraw(work: &Scratch, inputs: &[(OsString, Stat)]) {
    let marks = |stat: &Stat| (stamp(stat), stat.st_size, stat.st_mode);
    for (name, made) in inputs {
        if look(work, name).is_ok_and(|now| marks(&now) == marks(made)) {
            let _ = unlinkat(work, name, AtFlags::empty());
        }
    }
}
