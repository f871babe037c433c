//! What a master wants, allowing for the grants that are still on their way to it.

use std::collections::BTreeMap;

use heddle_proto::{ApplicationId, v1};
use prost::Message;

use super::{Cluster, Refusal};
use crate::rm;

/// Each change looks at all of an application's asks, while everyone else waits.
const MAX_ASKS: usize = 1024;
const MAX_ASK_BYTES: usize = 8 << 10;

/// The asks made since the master's stream opened, by id.
#[derive(Clone, Default)]
pub struct Asks {
    tallies: BTreeMap<u32, Tally>,
    outstanding: u64,
}

#[derive(Clone, Copy)]
struct Tally {
    /// Counted on from the `received` that the ask first came with, so a master may count from
    /// wherever it likes.
    granted: u32,
    outstanding: u32,
}

impl Asks {
    pub fn count_grant(&mut self, id: u32) {
        if let Some(tally) = self.tallies.get_mut(&id).filter(|tally| tally.outstanding > 0) {
            tally.granted = tally.granted.saturating_add(1);
            tally.outstanding -= 1;
            self.outstanding -= 1;
        }
    }

    /// What the tally becomes with this ask.
    fn tally(&self, ask: &v1::Ask) -> Tally {
        let granted = self.tallies.get(&ask.id).map_or(0, |it| it.granted).max(ask.received);
        Tally { granted, outstanding: ask.count.saturating_sub(granted - ask.received) }
    }

    fn outstanding(&self, id: u32) -> u64 {
        self.tallies.get(&id).map_or(0, |tally| tally.outstanding.into())
    }

    /// Returns how many are now to be granted.
    fn set(&mut self, ask: &v1::Ask) -> u32 {
        let tally = self.tally(ask);
        self.outstanding =
            self.outstanding + u64::from(tally.outstanding) - self.outstanding(ask.id);
        self.tallies.insert(ask.id, tally);
        tally.outstanding
    }

    /// Asks that have been met are remembered, in case of a repeat, only until room is short.
    fn make_room(&mut self, asks: &BTreeMap<u32, v1::Ask>) -> bool {
        let new = asks.keys().filter(|id| !self.tallies.contains_key(id)).count();
        if self.tallies.len() + new > MAX_ASKS {
            self.tallies.retain(|id, tally| tally.outstanding > 0 || asks.contains_key(id));
        }
        self.tallies.len() + new <= MAX_ASKS
    }
}

impl Cluster {
    /// Takes all of the asks, or none.
    pub(super) fn allocate(
        &mut self,
        id: ApplicationId,
        asks: Vec<v1::Ask>,
        progress: Option<f64>,
    ) -> Result<(), Refusal> {
        if progress.is_some_and(|progress| !(0.0..=1.0).contains(&progress)) {
            return Err(Refusal::Invalid("progress runs from 0 to 1".into()));
        }
        let too_many = || {
            Refusal::Full(format!("a master may have {MAX_ASKS} asks open: give alike ones one id"))
        };
        if asks.len() > MAX_ASKS {
            return Err(too_many());
        }
        let asks: BTreeMap<_, _> = asks.into_iter().map(|ask| (ask.id, ask)).collect();
        for ask in asks.values().filter(|ask| ask.count > 0) {
            if ask.encoded_len() > MAX_ASK_BYTES {
                let why =
                    format!("ask {} is over {MAX_ASK_BYTES} bytes: name fewer places", ask.id);
                return Err(Refusal::Invalid(why));
            }
            self.check_ask(id, ask)?;
        }
        let Some(live) = self.applications.get_mut(&id) else { return Ok(()) };
        let Some(open) = &mut live.master else {
            return Err(Refusal::Untimely("call RegisterMaster, and keep its stream open".into()));
        };
        let wanted = asks.values().fold(open.outstanding, |sum, ask| {
            sum + u64::from(open.tally(ask).outstanding) - open.outstanding(ask.id)
        });
        let most = self.config.masters.max_containers;
        if wanted > open.outstanding && wanted + u64::from(live.containers) > most {
            return Err(Refusal::Full(format!(
                "{id} may hold and ask for {most} containers, the scheduler's max_containers"
            )));
        }
        if !open.make_room(&asks) {
            return Err(too_many());
        }
        let asks: Vec<_> = asks.into_values().map(|ask| (open.set(&ask), ask)).collect();
        if let Some(progress) = progress.filter(|&it| it != live.application.progress) {
            live.application.progress = progress;
            self.show(id);
        }
        for (count, ask) in asks {
            self.ask(id, ask.id, rm::Ask { count, ..ask.into() });
        }
        Ok(())
    }

    /// Withdraws what a master asked for on its stream. Returns whether it had one.
    pub(super) fn forget_master(&mut self, id: ApplicationId) -> bool {
        let had_stream = self.applications.get_mut(&id).and_then(|it| it.master.take()).is_some();
        if had_stream {
            self.withdraw_asks(id);
        }
        had_stream
    }
}
