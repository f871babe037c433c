//! Names and groups from NSS, which may be a slow or absent directory server.

use std::{
    collections::HashMap,
    ffi::CString,
    hash::Hash,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use heddle_proto::UserName;
use nix::{
    errno::Errno,
    unistd::{Group, User, getgrouplist},
};
use tokio::sync::{Semaphore, watch};
use tonic::Status;

use super::Result;
use crate::sync::lock;

const FRESH_FOR: Duration = Duration::from_secs(60);
/// How long a call waits for an answer, and how long when there is an older one to fall back on.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_WITH_OLD: Duration = Duration::from_secs(1);
const MAX_ENTRIES: usize = 1 << 16;
/// Leaves most of the blocking threads to the disk.
const MAX_LOOKUPS: usize = 4;

pub struct Accounts {
    names: Cache<u32, UserName>,
    groups: Cache<UserName, Vec<String>>,
}

impl Accounts {
    pub fn new() -> Self {
        Self { names: Cache::new(name_of), groups: Cache::new(groups_of) }
    }

    /// A uid without an account is named by its number.
    pub async fn name(&self, uid: u32) -> Result<UserName> {
        self.names.get(&uid).await
    }

    pub async fn groups(&self, user: &UserName) -> Result<Vec<String>> {
        self.groups.get(user).await
    }
}

/// Some modules of NSS report a missing entry as an error.
fn found<T>(answer: nix::Result<Option<T>>) -> nix::Result<Option<T>> {
    answer
        .or_else(|errno| matches!(errno, Errno::ENOENT | Errno::ESRCH).then_some(None).ok_or(errno))
}

fn name_of(uid: &u32) -> Option<UserName> {
    let account = found(User::from_uid((*uid).into())).ok()?;
    account.and_then(|account| account.name.parse().ok()).or_else(|| uid.to_string().parse().ok())
}

fn groups_of(user: &UserName) -> Option<Vec<String>> {
    let Some(account) = found(User::from_name(user.as_str())).ok()? else {
        return Some(Vec::new());
    };
    let gids = getgrouplist(&CString::new(account.name).ok()?, account.gid).ok()?;
    Some(gids.into_iter().filter_map(|gid| Some(Group::from_gid(gid).ok()??.name)).collect())
}

/// Makes one look-up at a time for each key, however many calls wait for it.
struct Cache<K, V> {
    look_up: fn(&K) -> Option<V>,
    turns: Arc<Semaphore>,
    entries: Mutex<HashMap<K, watch::Sender<Entry<V>>>>,
}

struct Entry<V> {
    value: Option<V>,
    asked: Option<Instant>,
    is_pending: bool,
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    fn new(look_up: fn(&K) -> Option<V>) -> Self {
        Self { look_up, turns: Semaphore::new(MAX_LOOKUPS).into(), entries: Mutex::default() }
    }

    async fn get(&self, key: &K) -> Result<V> {
        let mut entry = self.entry(key);
        let deadline = {
            let Entry { value, asked, is_pending } = &*entry.borrow();
            let patience = if value.is_some() { PATIENCE_WITH_OLD } else { PATIENCE };
            asked.filter(|_| *is_pending).map(|asked| asked + patience)
        };
        if let Some(deadline) = deadline {
            let answered = entry.wait_for(|entry| !entry.is_pending);
            drop(tokio::time::timeout_at(deadline.into(), answered).await);
        }
        let value = entry.borrow().value.clone();
        value.ok_or_else(|| Status::unavailable("the scheduler's account database does not answer"))
    }

    /// Starts a look-up if one is due.
    fn entry(&self, key: &K) -> watch::Receiver<Entry<V>> {
        let mut entries = lock(&self.entries);
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        let unknown = || watch::Sender::new(Entry { value: None, asked: None, is_pending: false });
        let entry = entries.entry(key.clone()).or_insert_with(unknown);
        let is_due = entry.send_if_modified(|entry| {
            let is_fresh =
                entry.value.is_some() && entry.asked.is_some_and(|at| at.elapsed() < FRESH_FOR);
            let is_due = !is_fresh && !entry.is_pending;
            if is_due {
                (entry.asked, entry.is_pending) = (Some(Instant::now()), true);
            }
            is_due
        });
        if is_due {
            let (entry, key, look_up, turns) =
                (entry.clone(), key.clone(), self.look_up, self.turns.clone());
            tokio::spawn(async move {
                let _turn = turns.acquire().await;
                let value = tokio::task::spawn_blocking(move || look_up(&key)).await.ok().flatten();
                entry.send_modify(|entry| {
                    entry.value = value.or(entry.value.take());
                    entry.is_pending = false;
                });
            });
        }
        entry.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn root_has_its_name_and_group_and_a_stranger_has_a_number() {
        let accounts = Accounts::new();
        let root = accounts.name(0).await.unwrap();
        assert!(accounts.groups(&root).await.unwrap().contains(&"root".into()));
        let stranger = accounts.name(3_999_999).await.unwrap();
        assert_eq!(
            (stranger.as_str(), accounts.groups(&stranger).await.unwrap().len()),
            ("3999999", 0)
        );
    }

    #[tokio::test]
    async fn a_stuck_look_up_is_made_once_and_holds_up_no_other() {
        static STUCK: Barrier = Barrier::new(2);
        let cache = Cache::new(|key: &u32| {
            (*key == 0).then(|| STUCK.wait());
            Some(*key)
        });
        let stuck = futures_util::future::try_join_all((0..20).map(|_| cache.get(&0)));
        let other = async { cache.get(&1).await.inspect(|_| _ = STUCK.wait()) };
        let (stuck, other) = tokio::join!(stuck, other);
        assert_eq!((stuck.unwrap(), other.unwrap()), (vec![0; 20], 1));
    }
}
