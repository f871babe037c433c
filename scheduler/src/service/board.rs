//! Live applications as clients may see them, which is never ahead of the store.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::{Arc, Mutex},
};

use heddle_proto::{ApplicationId, audit::Sealed};
use tokio::sync::watch;

use super::lock;
use crate::cluster::Application;

#[derive(Clone)]
pub struct Shown {
    pub application: Application,
    /// Set once it has ended, for as long as its record is kept.
    pub record: Option<Arc<Sealed>>,
}

#[derive(Default)]
pub struct Board(Mutex<BTreeMap<ApplicationId, watch::Sender<Shown>>>);

impl Board {
    /// This comes before the application is stored, so whatever is live there is also here.
    pub fn add(&self, application: Application) {
        let id = application.id;
        lock(&self.0).insert(id, watch::Sender::new(Shown { application, record: None }));
    }

    /// An application that has ended leaves the board, but those who watch it keep its last state.
    pub fn show(&self, shown: Shown) {
        let mut live = lock(&self.0);
        let (id, ended) = (shown.application.id, shown.application.end.is_some());
        if let Some(watchers) = live.get(&id) {
            watchers.send_replace(shown);
        }
        if ended {
            live.remove(&id);
        }
    }

    pub fn watch(&self, id: ApplicationId) -> Option<watch::Receiver<Shown>> {
        lock(&self.0).get(&id).map(watch::Sender::subscribe)
    }

    pub fn get(&self, id: ApplicationId) -> Option<Application> {
        lock(&self.0).get(&id).map(|shown| shown.borrow().application.clone())
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// Newest first.
    pub fn applications(
        &self,
        before: Option<ApplicationId>,
        limit: usize,
        wanted: impl Fn(&Application) -> bool,
    ) -> Vec<Application> {
        let live = lock(&self.0);
        let older = live.range((Unbounded, before.map_or(Unbounded, Excluded)));
        let applications = older.rev().map(|(_, shown)| shown.borrow().application.clone());
        applications.filter(wanted).take(limit).collect()
    }
}
