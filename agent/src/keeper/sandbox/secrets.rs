//! A job's secrets, in memory that is mounted in its container alone.

use std::{
    cell::RefCell,
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, unlinkat};

use super::{Site, layers};
use crate::{
    dirs,
    error::{Context, OsError, OsResult},
    ipc::executor::{SECRETS, Secret},
    keeper::tenant::Tenant,
    sys::{self, Reach},
};

#[derive(Default)]
pub struct Secrets {
    /// The only way to write there: the container's own mount is read-only.
    folder: Option<OwnedFd>,
    path: PathBuf,
    names: RefCell<Vec<OsString>>,
}

impl Secrets {
    /// The state directory must already be covered.
    pub(super) fn mount(site: &Site, tenant: &Tenant) -> OsResult<Self> {
        const ACTION: &str = "make a place for secrets";
        let path = site.state_dir.join(SECRETS);
        let options = format!("mode=700,size=8m,uid={},gid={}", tenant.uid, tenant.gid);
        layers::make_way(&path).doing(ACTION)?;
        // Linux knows `noswap` from 6.4 on, and only for root.
        layers::tmpfs(&path, &format!("{options},noswap"))
            .or_else(|_| layers::tmpfs(&path, &options))
            .doing(ACTION)?;
        let shown = layers::pin(CWD, &path).doing(ACTION)?;
        let folder = Some(layers::detach(&shown)?);
        sys::make_read_only(shown.as_fd(), Reach::Mount).doing(ACTION)?;
        Ok(Self { folder, path, names: RefCell::default() })
    }

    /// Leaves these and no others, and returns their paths. A sealed keeper can do this too.
    pub fn replace(&self, tenant: &Tenant, secrets: &[Secret]) -> OsResult<Vec<PathBuf>> {
        const ACTION: &str = "deliver the job's secrets";
        let mut names = self.names.borrow_mut();
        if names.is_empty() && secrets.is_empty() {
            return Ok(Vec::new());
        }
        let Some(folder) = &self.folder else {
            return Err(OsError::new(ACTION, "this node cannot make namespaces"));
        };
        if !secrets.iter().all(|secret| dirs::is_plain_name(&secret.name)) {
            return Err(OsError::new(ACTION, "one's name is not a plain name"));
        }
        let write = || -> io::Result<()> {
            while let Some(name) = names.pop() {
                unlinkat(folder, name, AtFlags::empty())?;
            }
            for Secret { name, data } in secrets {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(openat(folder, name, flags, Mode::RUSR)?);
                names.push(name.clone());
                file.write_all(data)?;
            }
            Ok(())
        };
        tenant.with_file_rights(write)?.doing(ACTION)?;
        Ok(names.iter().map(|name| self.path.join(name)).collect())
    }
}
