//! What an admitted caller may do with one application, record or node.

use std::{fmt, sync::Arc};

use heddle_proto::{
    ContainerId, NodeName, UserName,
    audit::Record,
    queue::is_within,
    text,
    v1::{CacheAction, CacheCommand, RecordFilter},
};
use tonic::Status;

use super::{Result, acts::Witness, allow, identity::Voucher};
use crate::{
    authority::{Authority, Credential},
    cluster::Application,
};

const MAX_ACL_ENTRIES: usize = 256;

/// A user, or a process in a container.
#[derive(Clone)]
pub struct Caller {
    /// For a container, the user that it runs as.
    pub name: UserName,
    pub(super) groups: Vec<String>,
    /// Such a caller has only its application's authority, and none of its user's.
    pub container: Option<ContainerId>,
    pub(super) is_administrator: bool,
    /// Those that name it as an administrator.
    pub(super) queues: Vec<String>,
    pub(super) witness: Witness,
    /// `None` for a container.
    pub(super) voucher: Option<Voucher>,
    pub(super) credential: Option<Credential>,
}

/// A node's agent.
#[derive(Clone)]
pub struct NodeCaller {
    /// `None` on the scheduler's own socket, where the kernel vouches for an agent but no name.
    pub(super) name: Option<NodeName>,
    pub(super) authority: Arc<Authority>,
}

/// Checks a list of user names, `@group` and `*`.
pub fn check_acl(acl: &[String]) -> Result<(), String> {
    if acl.len() > MAX_ACL_ENTRIES {
        return Err(format!("an ACL has at most {MAX_ACL_ENTRIES} entries: name a @group"));
    }
    let is_sound = |entry: &str| match entry.strip_prefix('@') {
        Some(group) => (1..=256).contains(&group.len()) && !group.contains(char::is_control),
        None => entry == "*" || entry.parse::<UserName>().is_ok(),
    };
    acl.iter().find(|entry| !is_sound(entry)).map_or(Ok(()), |entry| {
        let entry = text::line(&text::shorten(entry, 100));
        Err(format!("'{entry}' is not a user's name, a @group or *"))
    })
}

pub(super) fn lists(acl: &[String], user: &UserName, groups: &[String]) -> bool {
    acl.iter().any(|entry| match entry.strip_prefix('@') {
        Some(group) => groups.iter().any(|own| own == group),
        None => entry == "*" || entry == user.as_str(),
    })
}

impl Caller {
    pub fn is_administrator(&self) -> bool {
        self.is_administrator
    }

    /// Audits an administrative act.
    pub fn record(&self, detail: &str) {
        self.witness.record(detail);
    }

    /// Whom a submission that names `wanted` runs as.
    pub fn run_as(&self, wanted: &str) -> Result<UserName> {
        let user = if wanted.is_empty() { Ok(self.name.clone()) } else { wanted.parse() };
        let user: UserName = user.map_err(|error| Status::invalid_argument(error.to_string()))?;
        allow(self.is_administrator || self.name.as_str() != "root", || {
            "root runs no job, and is an administrator only on the scheduler's machine: use \
             another account"
                .into()
        })?;
        allow(self.is_administrator || user == self.name, || {
            format!("only an administrator may run a job as {user}: leave out --user")
        })?;
        allow(!matches!(user.as_str(), "root" | "0"), || {
            "a job never runs as root: name another user with --user".into()
        })?;
        Ok(user)
    }

    /// An application belongs to its submitter, and to the user that it runs as.
    fn owns(&self, application: &Application) -> bool {
        let request = &application.request;
        self.container.is_none() && (self.name == request.submitter || self.name == request.user)
    }

    fn is_in(&self, acl: &[String]) -> bool {
        self.container.is_none() && lists(acl, &self.name, &self.groups)
    }

    pub fn may_view(&self, application: &Application) -> bool {
        match self.container {
            Some(container) => container.application == application.id,
            None => {
                self.administers(application)
                    || self.owns(application)
                    || self.is_in(&application.request.view_acl)
                    || self.is_in(&application.request.modify_acl)
            }
        }
    }

    pub fn check_view(&self, application: &Application) -> Result<()> {
        allow(self.may_view(application), || self.not_yours(application.id))
    }

    /// Whether it may kill the application, as an administrator of its queue also may.
    pub fn check_modify(&self, application: &Application) -> Result<()> {
        if self.is_in(&application.request.modify_acl) {
            return Ok(());
        }
        self.check_reach(application, self.administers(application))
    }

    /// Whether it may give the application input, tasks or containers, and so act as its user.
    pub fn check_own(&self, application: &Application) -> Result<()> {
        self.check_reach(application, self.is_administrator)
    }

    /// A queue's administrators are those of the queues below it too.
    fn administers(&self, application: &Application) -> bool {
        self.is_administrator
            || self.queues.iter().any(|own| is_within(&application.request.queue, own))
    }

    /// An administrator's reach into another's application is audited.
    fn check_reach(&self, application: &Application, by_office: bool) -> Result<()> {
        if !self.owns(application) {
            allow(by_office, || self.not_yours(application.id))?;
            self.record(&format!("acted on {}'s {}", application.request.user, application.id));
        }
        Ok(())
    }

    /// A managed master calls from its container. An unmanaged one is its application's owner.
    pub fn check_master(&self, application: &Application) -> Result<()> {
        match self.container {
            Some(_) => self.check_view(application),
            None => self.check_own(application),
        }
    }

    /// A record outlives its application, and is then its user's alone.
    pub fn check_record(&self, record: &Record, application: Option<&Application>) -> Result<()> {
        let is_own = match self.container {
            Some(container) => container.application == record.application,
            None => self.is_administrator || self.name == record.user,
        };
        let is_shared = application.is_some_and(|application| self.may_view(application));
        allow(is_own || is_shared, || self.not_yours(record.application))
    }

    fn not_yours(&self, application: impl fmt::Display) -> String {
        match self.container {
            Some(container) => format!("{container} has no authority over {application}"),
            None => format!("{application} is another user's"),
        }
    }

    /// Makes a filter pass only what the caller may see.
    pub fn narrow(&self, filter: &mut RecordFilter) -> Result<()> {
        let Some(container) = self.container else {
            return self.confine(&mut filter.user, "list another user's records");
        };
        let own = container.application.to_string();
        allow(filter.application.is_empty() || filter.application == own, || {
            self.not_yours("another application's records")
        })?;
        filter.application = own;
        Ok(())
    }

    /// Makes a command act only on what the caller may touch.
    pub fn narrow_cache(&self, command: &mut CacheCommand) -> Result<()> {
        if self.is_administrator && command.action() == CacheAction::Evict {
            self.record(&format!(
                "evicted cache entries {:?}, user '{}'",
                command.ids, command.user
            ));
        }
        self.confine(&mut command.user, "manage another user's cache entries")
    }

    /// An empty `user` stands for everyone, which for an ordinary caller is only themselves.
    fn confine(&self, user: &mut String, otherwise: &str) -> Result<()> {
        if !self.is_administrator && user.is_empty() {
            *user = self.name.to_string();
        }
        allow(self.is_administrator || user == self.name.as_str(), || {
            format!("only an administrator may {otherwise}")
        })
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.container {
            Some(container) => write!(f, "{container} of {}", self.name),
            None if self.is_administrator => write!(f, "administrator {}", self.name),
            None => write!(f, "user {}", self.name),
        }
    }
}

impl NodeCaller {
    pub fn check_is(&self, node: &NodeName) -> Result<()> {
        match &self.name {
            Some(name) => allow(name == node, || format!("{name} may not speak for {node}")),
            None => allow(!self.authority.is_enrolled(node), || {
                format!("{node} has joined over TLS: choose another name, or `heddle revoke` it")
            }),
        }
    }
}
