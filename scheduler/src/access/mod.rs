//! Who is calling, and what they may do. Every such decision is made here.
//!
//! [`Door`] admits connections. [`Guard`] stands before every service: it has `identity` name the
//! caller, checks that against the `table`, applies the `limits`, and hands the handler a
//! [`Caller`] or a [`NodeCaller`].

mod accounts;
mod acts;
mod body;
mod browser;
mod caller;
mod door;
mod guard;
mod identity;
mod idle;
mod limits;
mod table;
mod visits;

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use heddle_proto::{ContainerId, NodeName, UserName};
use nix::unistd::Uid;
use tonic::{Request, Status};

pub use acts::Acts;
pub use browser::Browser;
pub use caller::{Caller, NodeCaller, check_acl};
pub use door::{Door, outlast};
pub use guard::Guard;
pub use identity::Joiner;
pub use limits::Limits;

use crate::{
    Config,
    authority::{Authority, AuthorityError, Shelves},
    store::Store,
    sync::lock,
};
use accounts::Accounts;
use acts::Witness;
use idle::Activity;
use limits::{Party, Seats};
use visits::Visits;

type Result<T, E = Status> = std::result::Result<T, E>;

/// What must be asked of the cluster.
pub trait Roster: Shelves + Send + Sync {
    /// The node and the user of a live container.
    fn find(&self, container: ContainerId) -> Option<(NodeName, UserName)>;
}

pub struct Access {
    pub authority: Arc<Authority>,
    pub acts: Arc<Acts>,
    pub activity: Activity,
    pub visits: Visits,
    roster: Arc<dyn Roster>,
    own_uid: u32,
    policy: Mutex<Arc<Policy>>,
    accounts: Accounts,
    seats: Seats,
}

/// The settings that a reload changes.
struct Policy {
    administrators: Vec<String>,
    /// The queues that have administrators of their own, and who those are.
    queues: Vec<(String, Vec<String>)>,
    agent_uid: u32,
    private: bool,
    limits: Limits,
}

impl Policy {
    fn new(config: &Config) -> Arc<Self> {
        let Config { agent_uid, private, limits, .. } = *config;
        let queues = config.queues.iter().filter(|(_, queue)| !queue.administer.is_empty());
        let queues = queues.map(|(path, queue)| (path.clone(), queue.administer.clone())).collect();
        Arc::new(Self {
            administrators: config.administrators.clone(),
            queues,
            agent_uid,
            private,
            limits,
        })
    }
}

impl Access {
    pub fn new(
        config: &Config,
        store: &Store,
        authority: Arc<Authority>,
        roster: Arc<dyn Roster>,
    ) -> Result<Arc<Self>, AuthorityError> {
        authority.keys.save(&*roster);
        Ok(Arc::new(Self {
            authority,
            acts: Acts::load(store, roster.clone())?.into(),
            activity: Activity::new(),
            visits: Visits::default(),
            roster,
            own_uid: Uid::effective().as_raw(),
            policy: Policy::new(config).into(),
            accounts: Accounts::new(),
            seats: Seats::default(),
        }))
    }

    pub fn reconfigure(&self, config: &Config) {
        *lock(&self.policy) = Policy::new(config);
    }

    fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    /// Empty for a user who has no account here.
    pub async fn groups_of(&self, user: &UserName) -> Result<Vec<String>> {
        self.accounts.groups(user).await
    }

    fn witness(&self, origin: &Party, method: &str) -> Witness {
        let (origin, method) = (origin.to_string(), method.to_owned());
        Witness { acts: self.acts.clone(), caller: "unknown".into(), origin, method }
    }

    fn is_owner(&self, uid: u32) -> bool {
        uid == 0 || uid == self.own_uid
    }

    /// To be called about once a minute.
    pub fn tidy(&self) {
        self.acts.flush();
        self.seats.sweep(Instant::now());
    }
}

pub fn caller<T>(request: &Request<T>) -> Result<Caller> {
    admitted(request)
}

pub fn node<T>(request: &Request<T>) -> Result<NodeCaller> {
    admitted(request)
}

pub fn joiner<T>(request: &Request<T>) -> Result<Joiner> {
    admitted(request)
}

fn admitted<A: Clone + Send + Sync + 'static, T>(request: &Request<T>) -> Result<A> {
    let admitted = request.extensions().get().cloned();
    admitted.ok_or_else(|| Status::permission_denied("this call is not for callers of your kind"))
}

fn allow(allowed: bool, refusal: impl FnOnce() -> String) -> Result<()> {
    if allowed { Ok(()) } else { Err(Status::permission_denied(refusal())) }
}
