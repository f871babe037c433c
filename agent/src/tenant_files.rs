//! The agent's one way to a tenant's own files: a helper of the executor's that becomes the tenant.

use std::{io, os::fd::AsFd, time::Duration};

use heddle_proto::{ContainerId, Span, UserName};
use nix::poll::PollFlags;

pub use crate::ipc::walk::{Entry, Kind, Root, Walk};
use crate::{
    dirs::Disk,
    ipc::{
        Channel,
        executor::{Executor, Files, Request},
        walk::Step,
    },
};

/// A helper that is silent for this long has hung, as on a dead network file system.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct TenantFiles(Executor);

impl TenantFiles {
    pub fn new(executor: Executor) -> Self {
        Self(executor)
    }

    /// A root that cannot be opened is the listing's first and only item.
    pub async fn walk(&self, user: &UserName, what: Walk) -> Result<Listing, String> {
        let (ours, theirs) = Channel::pair()
            .map_err(|error| format!("cannot make a channel to a helper: {error}"))?;
        self.0.ask(Request::Walk { user: user.clone(), walk: what }, &[theirs.as_fd()]).await?;
        Ok(Listing::new(ours))
    }

    /// Removes a container's log directory and output files, and then its application's log
    /// directory if that is empty. It returns once they are gone, and a failure is logged.
    pub async fn remove_logs(&self, disk: Disk, container: ContainerId) {
        if let Err(error) = self.0.remove(disk, Files::Logs(container)).await {
            tracing::warn!(%container, "cannot remove its logs: {error}");
        }
    }
}

/// Entries in sorted order, parents before children. It blocks, so it belongs on a thread that may.
/// More entries can follow an error. Dropping it ends the helper.
pub struct Listing(Option<Channel<(), Step>>);

impl Listing {
    pub fn new(helper: Channel<(), Step>) -> Self {
        Self(Some(helper))
    }
}

impl Iterator for Listing {
    type Item = Result<Entry, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let fault = loop {
            let helper = self.0.as_ref()?;
            match helper.receive() {
                Ok((Step::Found(mut entry), mut descriptors)) => {
                    if let Kind::File(file) = &mut entry.kind {
                        *file = descriptors.pop().map(Into::into);
                    }
                    return Some(Ok(entry));
                }
                Ok((Step::Failed(reason), _)) => return Some(Err(reason)),
                Ok((Step::Searching, _)) => {}
                Ok((Step::Done, _)) => self.0 = None,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if !helper.wait(PollFlags::POLLIN, Some(PATIENCE)) {
                        break format!("its file system gave no answer for {}", Span(PATIENCE));
                    }
                }
                Err(error) => break format!("the helper that reads it was cut short: {error}"),
            }
        };
        self.0 = None;
        Some(Err(fault))
    }
}
