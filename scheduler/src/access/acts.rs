//! The audit of administrative acts and of refusals.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex},
};

use heddle_proto::{Timestamp, text, v1::Act};
use prost::Message;

use crate::{
    authority::Shelves,
    store::{Store, StoreError},
    sync::lock,
};

/// Refusals have a shelf of their own, so that no number of them pushes out an act.
const SHELVES: [&str; 2] = ["acts", "refusals"];
const KEPT: u64 = 20_000;
/// How many refusals are written out between two flushes: of one caller, and of how many callers.
const EACH: u32 = 10;
const CALLERS: usize = 32;

pub struct Acts {
    shelves: Arc<dyn Shelves + Send + Sync>,
    /// The numbers that each shelf holds.
    held: Mutex<[Range<u64>; 2]>,
    /// By caller and origin. `None` stands for all those beyond `CALLERS`.
    floods: Mutex<HashMap<Option<(String, String)>, Flood>>,
}

#[derive(Default)]
struct Flood {
    written: u32,
    /// The first that was not written, counting the rest.
    withheld: Option<Act>,
}

/// Knows who makes one call.
#[derive(Clone)]
pub struct Witness {
    pub(super) acts: Arc<Acts>,
    pub(super) caller: String,
    pub(super) origin: String,
    pub(super) method: String,
}

impl Witness {
    pub fn record(&self, detail: &str) {
        self.acts.write(self.act(detail, false));
    }

    pub fn refused(&self, detail: &str) {
        self.acts.refuse(self.act(detail, true));
    }

    fn act(&self, detail: &str, refused: bool) -> Act {
        let tame = |words: &str, limit| text::line(&text::shorten(words, limit));
        Act {
            at_micros: Timestamp::now().0,
            caller: tame(&self.caller, 200),
            origin: self.origin.clone(),
            method: tame(&self.method, 50),
            detail: tame(detail, 400),
            refused,
            repeats: 0,
        }
    }
}

impl Acts {
    pub fn load(
        store: &Store,
        shelves: Arc<dyn Shelves + Send + Sync>,
    ) -> Result<Self, StoreError> {
        let mut held = [0..0, 0..0];
        for (held, shelf) in held.iter_mut().zip(SHELVES) {
            let all = store.shelf(shelf, "", usize::MAX)?;
            let number = |entry: Option<&(String, _)>| entry?.0.parse::<u64>().ok();
            *held = number(all.first()).unwrap_or(0)..number(all.last()).map_or(0, |last| last + 1);
        }
        Ok(Self { shelves, held: held.into(), floods: Mutex::default() })
    }

    /// Oldest first.
    pub fn read(store: &Store) -> Result<Vec<Act>, StoreError> {
        let mut acts = Vec::new();
        for shelf in SHELVES {
            let stored = store.shelf(shelf, "", usize::MAX)?.into_iter();
            acts.extend(stored.filter_map(|(_, bytes)| Act::decode(&*bytes).ok()));
        }
        acts.sort_by_key(|act| act.at_micros);
        Ok(acts)
    }

    /// Writes what was withheld, and lets each caller begin afresh.
    pub fn flush(&self) {
        let floods = std::mem::take(&mut *lock(&self.floods));
        floods.into_values().filter_map(|flood| flood.withheld).for_each(|act| self.write(act));
    }

    fn refuse(&self, act: Act) {
        let mut floods = lock(&self.floods);
        let key = Some((act.caller.clone(), act.origin.clone()));
        let key = if floods.len() < CALLERS || floods.contains_key(&key) { key } else { None };
        match floods.entry(key).or_default() {
            Flood { written: written @ ..EACH, .. } => {
                *written += 1;
                self.write(act);
            }
            Flood { withheld: Some(first), .. } => first.repeats += 1,
            Flood { withheld, .. } => *withheld = Some(act),
        }
    }

    fn write(&self, act: Act) {
        let Act { caller, origin, method, detail, repeats, refused, .. } = &act;
        if *refused {
            tracing::warn!(caller, origin, method, detail, repeats, "refused");
        } else {
            tracing::info!(caller, origin, method, detail, "administrative act");
        }
        let index = usize::from(*refused);
        let put =
            |number: u64, value| self.shelves.put(SHELVES[index], format!("{number:020}"), value);
        let held = &mut lock(&self.held)[index];
        put(held.end, Some(act.encode_to_vec()));
        held.end += 1;
        if held.end - held.start > KEPT {
            put(held.start, None);
            held.start += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::authority::Scratch;

    #[test]
    fn a_flood_is_counted_in_few_entries_and_pushes_out_no_act() {
        let shelves = Arc::new(Scratch::default());
        let acts =
            Acts { shelves: shelves.clone(), held: Mutex::default(), floods: Mutex::default() };
        let acts = Arc::new(acts);
        let by = |caller: u64| Witness {
            acts: acts.clone(),
            caller: caller.to_string(),
            origin: "here".into(),
            method: "Kill".into(),
        };
        let stored = || -> Vec<Act> {
            lock(&shelves.0).values().map(|bytes| Act::decode(&**bytes).unwrap()).collect()
        };
        by(0).record("one\nact");
        (0..5000).for_each(|number| by(number % 100).refused("no"));
        acts.flush();
        assert_eq!(stored().len(), 1 + (CALLERS + 1) * (EACH as usize + 1));
        assert_eq!(stored().iter().map(|act| 1 + act.repeats).sum::<u64>(), 5001);

        (0..KEPT).for_each(|_| acts.write(Act { refused: true, ..Act::default() }));
        assert_eq!((stored().len() as u64, &*stored()[0].detail), (KEPT + 1, r"one\nact"));
    }
}
