//! `heddle cache list`, `evict` and `verify`.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use heddle_proto::{
    UserName,
    v1::{self, CacheAction, Visibility},
};

use super::{Cache, Inner, stock::Entry, upkeep::each};
use crate::localize::ledger::{Account, Owner};

const MAX_LISTED: usize = 10_000;

type Row = (Arc<Entry>, v1::CacheEntry);

impl Cache {
    pub async fn manage(&self, command: v1::CacheCommand) -> v1::CacheEntries {
        let inner = Arc::clone(&self.inner);
        let rows = self.workers.handle.spawn(async move { inner.carry_out(&command).await });
        let finish = |(entry, row): Row| v1::CacheEntry {
            damage: entry.damage.get().cloned().unwrap_or_default(),
            ..row
        };
        let mut entries: Vec<_> = rows.await.unwrap_or_default().into_iter().map(finish).collect();
        // Damage is never what is left out.
        entries.sort_by_key(|entry| (entry.damage.is_empty(), Reverse(entry.size_bytes)));
        entries.truncate(MAX_LISTED);
        entries.sort_by_key(|entry| Reverse(entry.size_bytes));
        v1::CacheEntries { entries }
    }
}

impl Inner {
    async fn carry_out(&self, command: &v1::CacheCommand) -> Vec<Row> {
        let entries = |rows: &[Row]| rows.iter().map(|(entry, _)| Arc::clone(entry)).collect();
        let mut rows = self.rows(command);
        match command.action() {
            CacheAction::Unspecified | CacheAction::List => {}
            CacheAction::Evict => {
                rows.retain(|(_, row)| self.stock.ledger().evict(row.id).is_some());
                each(&self.stock, entries(&rows), |stock, entry| stock.delete(entry)).await;
            }
            CacheAction::Verify => {
                let _turn = match command.user.parse::<UserName>() {
                    Ok(user) => Some(self.verifications.turn(&user).await),
                    Err(_) => None,
                };
                each(&self.stock, entries(&rows), |stock, entry| stock.verify(entry, &mut |_| {}))
                    .await;
            }
        }
        rows
    }

    fn rows(&self, command: &v1::CacheCommand) -> Vec<Row> {
        let listing = matches!(command.action(), CacheAction::Unspecified | CacheAction::List);
        let may_reach = |owner: &Owner| {
            command.user.is_empty()
                || owner.user().map_or(listing, |user| user.as_str() == command.user)
        };
        let ledger = self.stock.ledger();
        let chosen: Vec<_> = match BTreeSet::from_iter(&command.ids) {
            ids if ids.is_empty() => ledger.iter().map(|(_, account)| account).collect(),
            ids => ids.into_iter().filter_map(|&number| ledger.get(number)).collect(),
        };
        let reached = chosen.into_iter().filter(|account| may_reach(&account.owner));
        reached.map(|account| (Arc::clone(&account.item), self.describe(account))).collect()
    }

    fn describe(&self, account: &Account<Arc<Entry>>) -> v1::CacheEntry {
        let Entry { slot, record, .. } = &*account.item;
        let visibility = match slot.owner {
            Owner::Public => Visibility::Public,
            Owner::User(_) => Visibility::Private,
            Owner::Application(..) => Visibility::Application,
        };
        v1::CacheEntry {
            id: slot.number,
            url: record.url.clone(),
            r#type: record.kind,
            visibility: visibility.into(),
            user: slot.owner.user().map(ToString::to_string).unwrap_or_default(),
            application: slot.owner.application().map(|id| id.to_string()).unwrap_or_default(),
            path: self.stock.store.path(slot, record).to_string_lossy().into(),
            size_bytes: account.size.0,
            references: account.references,
            last_used_micros: account.last_used.0,
            damage: String::new(),
        }
    }
}
