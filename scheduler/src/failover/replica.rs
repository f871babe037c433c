//! Keeps this scheduler's store up with the journal, until it is elected.

use std::{
    fs::{self, File},
    time::Duration,
};

use heddle_proto::Timestamp;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    Trouble,
    keys::{Head, Keys, Leader, Member, Roll},
    parts::Joiner,
    seat::Seat,
};
use crate::{
    Config,
    depot::{Snapshot, Snapshots},
    process::store_path,
    store::{Mark, Store},
};

const POLL: Duration = Duration::from_millis(100);

pub struct Replica {
    pub store: Store,
    pub config: Config,
    /// The fingerprint of the authority behind this scheduler's certificate.
    authority: Option<String>,
    is_stranger: bool,
}

/// An election that was won, by a store that has all of the journal.
pub struct Mandate {
    pub leader: Leader,
    pub head: Head,
    /// The number of the journal's last part.
    pub end: u64,
}

impl Replica {
    pub fn new(store: Store, config: Config, authority: Option<String>) -> Self {
        Self { store, config, authority, is_stranger: false }
    }

    pub async fn stand_by(&mut self, seat: &Seat<'_>) -> Result<Mandate, Trouble> {
        let (keys, mark, since) = (seat.keys, self.store.mark()?, Instant::now());
        let (mut joiner, mut is_member) = (Joiner::after(mark.position), false);
        loop {
            // The roll comes first: once it names us, nobody else can add to the journal.
            let roll = seat.roll().await?;
            self.check_authority(&roll)?;
            let head = self.catch_up(keys, &mut joiner).await?;
            match (roll.leader, head) {
                // Only one that could take over is shown as a standby.
                _ if !is_member => {
                    let (address, authority) = (self.config.address(), self.authority.clone());
                    keys.enter(seat.lease, &Member { address, authority, mark }).await?;
                    tracing::info!(position = joiner.seen, "standing by");
                    is_member = true;
                }
                (Some(leader), Some(head)) if leader.lease == seat.lease => {
                    return Ok(Mandate { leader, head, end: joiner.seen });
                }
                (Some(leader), None) if leader.lease == seat.lease => {
                    return Ok(Mandate { leader, head: self.found(keys, leader).await?, end: 0 });
                }
                (None, Some(_)) => keys.campaign(seat.lease).await,
                // With no journal, all get time to show their stores, and the fullest begins one.
                (None, None) if since.elapsed() >= keys.etcd.lease && is_fullest(mark, &roll) => {
                    keys.campaign(seat.lease).await;
                }
                _ => sleep(POLL).await,
            }
        }
    }

    /// One that has seen a leader with another authority does not succeed it.
    fn check_authority(&mut self, roll: &Roll) -> Result<(), Trouble> {
        let leads = |lease: i64| roll.leader.is_some_and(|leader| leader.lease == lease);
        if let Some((_, leader)) = roll.members.iter().find(|(lease, _)| leads(*lease)) {
            self.is_stranger = leader.authority != self.authority;
        }
        let fault = "its authority is not the leader's, so no node would believe it: copy \
                     authority/ from the leader's state_dir, and restart";
        if self.is_stranger { Err(fault.into()) } else { Ok(()) }
    }

    /// With `None`, etcd has no journal.
    async fn catch_up(
        &mut self,
        keys: &Keys,
        joiner: &mut Joiner,
    ) -> Result<Option<Head>, Trouble> {
        loop {
            let journal = self.store.mark()?.journal;
            let page = keys.page(journal, joiner.seen).await?;
            let Some(head) = page.head else { return Ok(None) };
            if journal != head.snapshot.mark.journal || joiner.seen < head.floor {
                self.install(&head.snapshot).await?;
                *joiner = Joiner::after(head.snapshot.mark.position);
                continue;
            }
            if !page.follows {
                let advice = "stop every scheduler, delete the prefix from etcd, and start them";
                return Err(format!("etcd has lost part of the journal: {advice}").into());
            }
            let entries = page.parts.iter().filter_map(|part| joiner.push(part).transpose());
            let (entries, store) = (entries.collect::<Result<Vec<_>, _>>()?, self.store.clone());
            if !entries.is_empty() {
                spawn_blocking(move || store.replay(&entries)).await??;
            }
            if page.is_last {
                return Ok(Some(head));
            }
        }
    }

    async fn install(&mut self, snapshot: &Snapshot) -> Result<(), Trouble> {
        let snapshots = Snapshots::new(&self.config, snapshot.identity)?;
        let (store, fetched) = snapshots.fetch(snapshot).await?;
        let (path, own) = (store_path(&self.config), self.store.mark()?);
        if own.starts > 0 && own.journal != snapshot.mark.journal {
            let aside = path.with_added_extension(Timestamp::now().0.to_string());
            fs::rename(&path, &aside)?;
            tracing::warn!("the store had another history, and is now {}", aside.display());
        }
        fs::rename(fetched, path)?;
        self.store = store;
        File::open(&self.config.state_dir)?.sync_all()?;
        tracing::info!(position = snapshot.mark.position, "fetched a snapshot");
        Ok(())
    }

    async fn found(&self, keys: &Keys, leader: Leader) -> Result<Head, Trouble> {
        let store = self.store.clone();
        spawn_blocking(move || store.found_journal(Timestamp::now())).await??;
        let snapshots = Snapshots::new(&self.config, self.store.identity()?)?;
        snapshots.share_depot(&self.store).await?;
        let head = Head { snapshot: snapshots.take(&self.store).await?, floor: 0 };
        keys.put_head(leader, &head).await?;
        tracing::info!("began a journal in etcd");
        Ok(head)
    }
}

fn is_fullest(own: Mark, roll: &Roll) -> bool {
    let fullness = |mark: Mark| (mark.starts, mark.position);
    roll.members.iter().all(|(_, member)| fullness(member.mark) <= fullness(own))
}
