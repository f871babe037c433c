//! Who is calling, and what they may do. Every such decision is made here.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use heddle_proto::{
    ContainerId, UserName,
    audit::Record,
    v1::{CacheCommand, RecordFilter},
};
use nix::unistd::{Uid, User};
use tonic::{Request, Status, transport::server::UdsConnectInfo};

use super::{Result, idle::Activity, invalid, lock, optional, stopping};
use crate::{
    Config,
    cluster::{Application, Cluster},
};

const NAME_LIFETIME: Duration = Duration::from_secs(60);

pub struct Gate {
    own_uid: u32,
    agent_uid: u32,
    private: bool,
    names: Mutex<HashMap<u32, (UserName, Instant)>>,
    pub activity: Activity,
}

/// An admitted client. While this lives, the scheduler is not idle.
#[derive(Clone)]
pub struct Caller {
    pub uid: u32,
    pub name: UserName,
    is_administrator: bool,
    _call: Activity,
}

/// The uid that the kernel reports for the other end of the socket.
pub fn peer<T>(request: &Request<T>) -> Result<u32> {
    let credentials = request.extensions().get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
    credentials
        .map(|credentials| credentials.uid())
        .ok_or_else(|| Status::unauthenticated("the kernel did not say who is calling"))
}

impl Gate {
    pub fn new(config: &Config) -> Self {
        Self {
            own_uid: Uid::effective().as_raw(),
            agent_uid: config.agent_uid,
            private: config.private,
            names: Mutex::default(),
            activity: Activity::new(),
        }
    }

    pub fn admit_node(&self, uid: u32) -> Result<()> {
        allow(self.is_administrator(uid) || uid == self.agent_uid, || {
            format!("uid {uid} may not join as a node: agent_uid is {}", self.agent_uid)
        })
    }

    /// A node is given an upload only for a live container that names it. Returns whose it is.
    pub fn admit_download(
        &self,
        cluster: &Cluster,
        container: ContainerId,
        sha256: &str,
    ) -> Result<u32> {
        cluster.uploader(container, sha256).ok_or_else(|| {
            Status::permission_denied(format!("{container} is not live, or names no such upload"))
        })
    }

    pub async fn admit_client(&self, uid: u32) -> Result<Caller> {
        let is_administrator = self.is_administrator(uid);
        allow(is_administrator || !self.private, || {
            format!("this scheduler is private to uid {}, and you are uid {uid}", self.own_uid)
        })?;
        let _call = self.activity.clone();
        Ok(Caller { uid, name: self.name_of(uid).await?, is_administrator, _call })
    }

    fn is_administrator(&self, uid: u32) -> bool {
        uid == 0 || uid == self.own_uid
    }

    async fn name_of(&self, uid: u32) -> Result<UserName> {
        if let Some((name, found)) = lock(&self.names).get(&uid)
            && found.elapsed() < NAME_LIFETIME
        {
            return Ok(name.clone());
        }
        let account = tokio::task::spawn_blocking(move || User::from_uid(uid.into()));
        let account = account.await.map_err(stopping)?.ok().flatten();
        let name = account.and_then(|account| account.name.parse::<UserName>().ok());
        let name = name.map_or_else(|| uid.to_string().parse(), Ok).map_err(invalid)?;
        let mut names = lock(&self.names);
        names.retain(|_, (_, found)| found.elapsed() < NAME_LIFETIME);
        names.insert(uid, (name.clone(), Instant::now()));
        Ok(name)
    }
}

impl Caller {
    /// Whom a submission that names `wanted` runs as.
    pub fn run_as(&self, wanted: &str) -> Result<UserName> {
        let user = optional(wanted)?.unwrap_or_else(|| self.name.clone());
        allow(self.is_administrator || user == self.name, || {
            format!("only an administrator may run a job as {user}: leave out --user")
        })?;
        allow(!matches!(user.as_str(), "root" | "0"), || {
            "a job never runs as root: name another user with --user".into()
        })?;
        Ok(user)
    }

    /// An application belongs to its submitter, and to the user that it runs as.
    pub fn reaches(&self, application: &Application) -> bool {
        let request = &application.request;
        self.is_administrator || self.uid == request.submitter || self.name == request.user
    }

    pub fn check_application(&self, application: &Application) -> Result<()> {
        allow(self.reaches(application), || format!("{} is another user's", application.id()))
    }

    pub fn check_record(&self, record: &Record) -> Result<()> {
        allow(self.is_administrator || self.name == record.user, || {
            format!("{} is another user's", record.application)
        })
    }

    /// Makes a filter pass only what the caller may see.
    pub fn narrow(&self, filter: &mut RecordFilter) -> Result<()> {
        self.confine(&mut filter.user, "list another user's records")
    }

    /// Makes a command act only on what the caller may touch.
    pub fn narrow_cache(&self, command: &mut CacheCommand) -> Result<()> {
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

    pub fn check_may_verify(&self) -> Result<()> {
        allow(self.is_administrator, || "only an administrator may verify the audit".into())
    }
}

fn allow(allowed: bool, refusal: impl FnOnce() -> String) -> Result<()> {
    if allowed { Ok(()) } else { Err(Status::permission_denied(refusal())) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::tests::{application, record};

    const STRANGER: u32 = 3_999_999;

    fn gate(private: bool) -> Gate {
        Gate { own_uid: 500, ..Gate::new(&Config { private, agent_uid: 600, ..Config::default() }) }
    }

    #[tokio::test]
    async fn only_the_agent_and_administrators_pass_where_they_should() {
        let nodes = [0, 500, 600, STRANGER].map(|uid| gate(false).admit_node(uid).is_ok());
        assert_eq!(nodes, [true, true, true, false]);
        for (uid, admitted) in [(0, true), (500, true), (600, false), (STRANGER, false)] {
            assert_eq!(gate(true).admit_client(uid).await.is_ok(), admitted, "uid {uid}");
        }
    }

    #[tokio::test]
    async fn an_ordinary_caller_reaches_only_their_own() {
        let caller = gate(false).admit_client(STRANGER).await.unwrap();
        assert_eq!(caller.run_as("").unwrap().as_str(), "3999999");
        assert!(caller.run_as("alice").is_err() && caller.check_may_verify().is_err());

        let mut application = application(1);
        assert!(caller.check_application(&application).is_err());
        assert!(caller.check_record(&record(application.container, "a", 0)).is_err());
        application.request.user = caller.name.clone();
        assert!(caller.check_application(&application).is_ok());

        let mut filter = RecordFilter::default();
        caller.narrow(&mut filter).unwrap();
        assert_eq!(filter.user, "3999999");
        assert!(caller.narrow(&mut RecordFilter { user: "alice".into(), ..filter }).is_err());

        let mut command = CacheCommand::default();
        caller.narrow_cache(&mut command).unwrap();
        assert_eq!(command.user, "3999999");
        assert!(
            caller.narrow_cache(&mut CacheCommand { user: "alice".into(), ..command }).is_err()
        );
    }

    #[tokio::test]
    async fn root_runs_jobs_as_anyone_but_root() {
        let root = gate(false).admit_client(0).await.unwrap();
        assert!(root.run_as("alice").is_ok() && root.reaches(&application(1)));
        assert!(["", "root", "0"].iter().all(|user| root.run_as(user).is_err()));
    }
}
