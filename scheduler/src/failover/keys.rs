//! What a cluster keeps in etcd. It is a stored format. Below its prefix:
//!
//! - `members/LEASE`: a [`Member`], for as long as its lease stands.
//! - `leader`: bound to the leader's lease. The revision that created it is the leader's term.
//! - `journal/ID/NUMBER`: the parts of the journal's entries.
//! - `head`: the [`Head`].

use etcd_client::{
    Compare, CompareOp::Equal, DeleteOptions, GetOptions, KeyValue, PutOptions, Txn, TxnOp,
    TxnOpResponse,
};
use serde::{Deserialize, Serialize};

use super::{Trouble, etcd::Etcd};
use crate::{depot::Snapshot, store::Mark};

/// How many parts are read at once.
const PAGE: u64 = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub address: String,
    /// The fingerprint of the authority behind its certificate, if it has one.
    pub authority: Option<String>,
    /// Its store's, when it took its lease.
    pub mark: Mark,
}

/// Where the journal begins.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    pub snapshot: Snapshot,
    /// The parts up to this one are gone. It is the position of the snapshot before.
    pub floor: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Leader {
    pub lease: i64,
    term: i64,
}

pub struct Roll {
    pub leader: Option<Leader>,
    /// With their leases.
    pub members: Vec<(i64, Member)>,
}

/// The head and some parts, as they were at one instant.
pub struct Page {
    pub head: Option<Head>,
    /// Whether the part before these is there, and none is missing among them.
    pub follows: bool,
    pub parts: Vec<Vec<u8>>,
    pub is_last: bool,
}

pub struct Keys {
    pub etcd: Etcd,
    prefix: String,
}

impl Keys {
    pub fn new(etcd: Etcd, prefix: &str) -> Self {
        Self { etcd, prefix: prefix.trim_end_matches('/').into() }
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    fn part(&self, journal: u64, number: u64) -> String {
        self.key(&format!("journal/{journal:016x}/{number:020}"))
    }

    pub async fn enter(&self, lease: i64, member: &Member) -> Result<(), Trouble> {
        let (key, value) = (self.key(&format!("members/{lease:x}")), serde_json::to_vec(member)?);
        let put = TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease)));
        self.etcd.txn(Txn::new().and_then([put])).await;
        Ok(())
    }

    pub async fn roll(&self) -> Result<Roll, Trouble> {
        let members = TxnOp::get(self.key("members/"), Some(GetOptions::new().with_prefix()));
        let [leader, members] = self.read([TxnOp::get(self.key("leader"), None), members]).await;
        let member = |it: &KeyValue| serde_json::from_slice(it.value()).map(|m| (it.lease(), m));
        Ok(Roll {
            leader: leader
                .first()
                .map(|it| Leader { lease: it.lease(), term: it.create_revision() }),
            members: members.iter().map(member).collect::<Result<_, _>>()?,
        })
    }

    /// The next roll tells who won.
    pub async fn campaign(&self, lease: i64) {
        let is_vacant = Compare::create_revision(self.key("leader"), Equal, 0);
        let put = TxnOp::put(self.key("leader"), "", Some(PutOptions::new().with_lease(lease)));
        self.etcd.txn(Txn::new().when([is_vacant]).and_then([put])).await;
    }

    pub async fn page(&self, journal: u64, after: u64) -> Result<Page, Trouble> {
        let range = GetOptions::new().with_range(self.part(journal, after + 1 + PAGE));
        let [head, previous, parts] = self
            .read([
                TxnOp::get(self.key("head"), None),
                TxnOp::get(self.part(journal, after), Some(GetOptions::new().with_keys_only())),
                TxnOp::get(self.part(journal, after + 1), Some(range)),
            ])
            .await;
        let head: Option<Head> =
            head.first().map(|head| serde_json::from_slice(head.value())).transpose()?;
        let is_joined = !previous.is_empty() || head.as_ref().is_some_and(|it| it.floor == after);
        let last = self.part(journal, after + parts.len() as u64);
        Ok(Page {
            head,
            follows: is_joined && parts.last().is_none_or(|part| part.key() == last.as_bytes()),
            is_last: (parts.len() as u64) < PAGE,
            parts: parts.into_iter().map(|part| part.into_key_value().1).collect(),
        })
    }

    pub async fn put_part(
        &self,
        leader: Leader,
        (journal, number): (u64, u64),
        part: Vec<u8>,
    ) -> Result<(), Trouble> {
        self.write(leader, vec![TxnOp::put(self.part(journal, number), part, None)]).await.map(drop)
    }

    /// Also deletes the parts up to its floor, and those of any other journal. Gives the revision.
    pub async fn put_head(&self, leader: Leader, head: &Head) -> Result<i64, Trouble> {
        let journal = head.snapshot.mark.journal;
        let delete = |from: String, to: String| {
            TxnOp::delete(from, Some(DeleteOptions::new().with_range(to)))
        };
        let changes = vec![
            TxnOp::put(self.key("head"), serde_json::to_vec(head)?, None),
            delete(self.key("journal/"), self.part(journal, head.floor + 1)),
            delete(self.part(journal, u64::MAX), self.key("journal/~")),
        ];
        self.write(leader, changes).await
    }

    /// The fence: nothing is written unless the writer's term still lasts.
    async fn write(&self, leader: Leader, changes: Vec<TxnOp>) -> Result<i64, Trouble> {
        let still_leads = Compare::create_revision(self.key("leader"), Equal, leader.term);
        let answer = self.etcd.txn(Txn::new().when([still_leads]).and_then(changes)).await;
        let revision = answer.header().filter(|_| answer.succeeded()).map(|it| it.revision());
        Ok(revision.ok_or("etcd refused a write: its term is over")?)
    }

    async fn read<const N: usize>(&self, gets: [TxnOp; N]) -> [Vec<KeyValue>; N] {
        let mut answers = self.etcd.txn(Txn::new().and_then(gets)).await.op_responses().into_iter();
        std::array::from_fn(|_| match answers.next() {
            Some(TxnOpResponse::Get(mut found)) => found.take_kvs(),
            _ => Vec::new(),
        })
    }
}
