//! Lends local uids to tenants who have no account.
//!
//! A folder that only root can enter has a file for each loan: it is named after the tenant, and
//! holds the uid. Every keeper and helper of that tenant keeps a shared lock on it.

use std::{
    collections::HashSet,
    fs::{self, DirEntry, File},
    io::{self, Read, Write},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use heddle_proto::UserName;
use rustix::{fs::fremovexattr, io::Errno};

use super::ACL;
use crate::{dirs, keeper::Site};

/// No user's name begins with a dot.
const DRAFT: &str = ".draft";

pub struct Lender<'a> {
    pub folder: PathBuf,
    pub uids: Range<u32>,
    pub local_dirs: &'a [PathBuf],
    pub log_dirs: &'a [PathBuf],
}

/// While this lives, the uid goes to nobody else.
pub struct Loan {
    pub uid: u32,
    file: File,
}

impl Lender<'_> {
    pub fn lend(&self, tenant: &UserName) -> io::Result<Loan> {
        let folder = File::open(&self.folder)?;
        folder.lock_shared()?;
        let loan = match self.find(tenant)? {
            Some(loan) => loan,
            None => {
                folder.lock()?;
                if self.find(tenant)?.is_none() {
                    self.allot(tenant)?;
                    // Files that outlast a crash must still be known for this tenant's.
                    folder.sync_all()?;
                }
                self.find(tenant)?.ok_or(io::ErrorKind::NotFound)?
            }
        };
        loan.file.lock_shared()?;
        loan.file.set_modified(SystemTime::now())?;
        Ok(loan)
    }

    /// A loan from outside the pool, as it now is, counts for nothing.
    fn find(&self, tenant: &UserName) -> io::Result<Option<Loan>> {
        let mut file = match File::open(self.folder.join(tenant.as_str())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        Ok(text.parse().ok().filter(|uid| self.uids.contains(uid)).map(|uid| Loan { uid, file }))
    }

    fn allot(&self, tenant: &UserName) -> io::Result<()> {
        let mut lent = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let Ok(holder) = entry.file_name().to_string_lossy().parse() else { continue };
            let used = entry.metadata()?.modified()?;
            lent.extend(self.find(&holder)?.map(|loan| (used, loan.uid, holder)));
        }
        let taken: HashSet<_> = lent.iter().map(|&(_, uid, _)| uid).collect();
        let source = match self.uids.clone().find(|uid| !taken.contains(uid)) {
            Some(uid) => {
                let mut draft = File::create(self.folder.join(DRAFT))?;
                draft.write_all(uid.to_string().as_bytes()).and_then(|()| draft.sync_all())?;
                DRAFT.into()
            }
            None => self.reclaim(lent)?.to_string(),
        };
        fs::rename(self.folder.join(source), self.folder.join(tenant.as_str()))
    }

    /// Finds the tenant who has been away the longest, among those with nothing on the node.
    fn reclaim(&self, mut lent: Vec<(SystemTime, u32, UserName)>) -> io::Result<UserName> {
        lent.sort_by_key(|&(used, ..)| used);
        // A lock that is free stays free while we hold the folder's, so the files are looked at last.
        lent.retain(|(.., holder)| {
            self.find(holder).ok().flatten().is_some_and(|loan| loan.file.try_lock().is_ok())
        });
        let logs = self.log_dirs.iter().flat_map(|disk| entries(disk));
        let logs = logs.flat_map(|application| entries(&application.path()));
        let log_owners: HashSet<_> = logs.flat_map(|it| it.metadata()).map(|it| it.uid()).collect();
        let has_work = |holder: &UserName| {
            let on = |disk: &PathBuf| entries(&disk.join(dirs::applications(holder))).count() > 0;
            self.local_dirs.iter().any(on)
        };
        let idle = lent.into_iter().find(|(_, uid, it)| !log_owners.contains(uid) && !has_work(it));
        let (.., holder) = idle.ok_or_else(|| {
            io::Error::other("each uid in the node's policy.pool has a tenant's work or logs")
        })?;
        self.local_dirs.iter().try_for_each(|disk| shut_out(disk, &holder))?;
        Ok(holder)
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().map_while(Result::ok)
}

/// The tenant's private cache stays, so its uid must lose the way there.
fn shut_out(disk: &Path, tenant: &UserName) -> io::Result<()> {
    let Ok(disk) = Site::open_disk(disk) else { return Ok(()) };
    match dirs::open_beneath(&disk, &dirs::user(tenant)).and_then(|it| fremovexattr(it, ACL)) {
        Ok(()) | Err(Errno::NOENT | Errno::NODATA | Errno::NOTSUP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_uid_stays_with_a_tenant_who_has_anything(
            steps in prop::collection::vec((0..5u8, any::<bool>(), any::<bool>()), 0..30)
        ) {
            let root = tempfile::tempdir_in("/dev/shm").unwrap();
            let local_dirs = [root.path().join("local")];
            let folder = root.path().join("pool");
            fs::create_dir(&folder).unwrap();
            let lender = Lender { folder, uids: 7000..7003, local_dirs: &local_dirs, log_dirs: &[] };
            let mut present = BTreeMap::new();
            for (number, runs, has_files) in steps {
                let tenant: UserName = format!("t{number}").parse().unwrap();
                let had = present.remove(&number).map(|(uid, _)| uid);
                let loan = lender.lend(&tenant).ok();
                prop_assert_eq!(loan.is_some(), present.len() < 3);
                let Some(loan) = loan else { continue };
                prop_assert!(had.is_none_or(|uid| uid == loan.uid));
                prop_assert!(present.values().all(|(uid, _)| *uid != loan.uid));

                let work = local_dirs[0].join(dirs::applications(&tenant)).join("work");
                fs::create_dir_all(&work).unwrap();
                if !has_files {
                    fs::remove_dir(work).unwrap();
                }
                // Another test's child may hold a copy of the descriptor for a moment.
                if !runs {
                    loan.file.unlock().unwrap();
                }
                if runs || has_files {
                    present.insert(number, (loan.uid, Lock(loan)));
                }
            }
        }
    }

    struct Lock(Loan);

    impl Drop for Lock {
        fn drop(&mut self) {
            self.0.file.unlock().unwrap();
        }
    }
}
