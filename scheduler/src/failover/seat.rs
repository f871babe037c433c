//! A scheduler's lease, which makes it a member and may make it the leader.

use std::{cell::Cell, collections::BTreeSet};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    Trouble,
    keys::{Keys, Roll},
};
use crate::roster::Roster;

/// How often a lease is renewed within its length.
const RENEWALS: u32 = 5;

pub struct Seat<'a> {
    pub keys: &'a Keys,
    pub lease: i64,
    /// When the last renewal that succeeded was asked for. etcd counts from no earlier.
    renewed: Cell<Instant>,
    roster: &'a watch::Sender<Roster>,
}

impl<'a> Seat<'a> {
    pub async fn take(keys: &'a Keys, roster: &'a watch::Sender<Roster>) -> Self {
        let (lease, asked) = keys.etcd.grant().await;
        Self { keys, lease, renewed: asked.into(), roster }
    }

    /// Renews the lease, and returns as soon as it may have run out.
    pub async fn keep(&self) -> Trouble {
        let etcd = &self.keys.etcd;
        loop {
            sleep_until(self.renewed.get() + etcd.lease / RENEWALS).await;
            let asked = Instant::now();
            match timeout_at(self.renewed.get() + etcd.lease, etcd.renew(self.lease)).await {
                Ok(true) => self.renewed.set(asked),
                Ok(false) => return "its lease has run out".into(),
                Err(_) => return "it could not renew its lease in time".into(),
            }
        }
    }

    /// Looks who is there, and lets the rest of the process know.
    pub async fn roll(&self) -> Result<Roll, Trouble> {
        let roll = self.keys.roll().await?;
        let mut leader = String::new();
        // One that was restarted is there twice, until its old lease runs out.
        let mut standbys = BTreeSet::new();
        for (lease, member) in &roll.members {
            if roll.leader.is_some_and(|leader| leader.lease == *lease) {
                leader.clone_from(&member.address);
            }
            standbys.insert(member.address.clone());
        }
        standbys.remove(&leader);
        self.roster.send_replace(Roster { leader, standbys: standbys.into_iter().collect() });
        Ok(roll)
    }
}
