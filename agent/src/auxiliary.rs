//! Auxiliary services: parts of the agent that hold an application's data after its containers
//! have gone, and serve it to other nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Mutex},
};

use heddle_proto::{ApplicationId, trust::Address};

use crate::{
    error::OsResult,
    threads::{blocking, in_background, lock},
};

/// What a service holds must outlast the agent, which may be killed at any moment.
pub trait Service: Send + Sync {
    fn name(&self) -> &'static str;

    /// Begins to serve, and says where. It is not asked again once it has succeeded. It may block.
    fn listen(&self, scheduler: &Address) -> OsResult<Address>;

    /// Before any of the application's tasks need it, and perhaps again. It may block.
    fn start_application(&self, id: ApplicationId, secret: &[u8]) -> io::Result<()>;

    /// Drops all that it holds of one that is over. It may block.
    fn stop_application(&self, id: ApplicationId);

    /// Those that were started, by this agent or an earlier one, and not stopped.
    fn applications(&self) -> Vec<ApplicationId>;
}

pub struct Services {
    all: Vec<Arc<dyn Service>>,
    /// Where each listens, or why it does not.
    places: Mutex<BTreeMap<&'static str, Result<Address, String>>>,
}

impl Services {
    pub fn new(all: Vec<Arc<dyn Service>>) -> Self {
        Self { all, places: Mutex::default() }
    }

    /// Returns [`Self::addresses`]. The node does its other work without a service that fails.
    pub async fn listen(&self, scheduler: &Address) -> BTreeMap<String, String> {
        for service in &self.all {
            let (name, service, scheduler) =
                (service.name(), Arc::clone(service), scheduler.clone());
            if matches!(lock(&self.places).get(name), Some(Ok(_))) {
                continue;
            }
            let Ok(place) = blocking(move || service.listen(&scheduler)).await else {
                continue;
            };
            let place = place.map_err(|error| error.to_string());
            match (lock(&self.places).insert(name, place.clone()), place) {
                (Some(before), now) if before == now => {}
                (_, Ok(address)) => tracing::info!("the {name} service listens at {address}"),
                (_, Err(fault)) => tracing::error!("the {name} service is down: {fault}"),
            }
        }
        self.addresses()
    }

    pub fn addresses(&self) -> BTreeMap<String, String> {
        self.each(|place| place.as_ref().ok().map(Address::to_string))
    }

    pub fn faults(&self) -> BTreeMap<String, String> {
        self.each(|place| place.clone().err())
    }

    fn each(
        &self,
        say: fn(&Result<Address, String>) -> Option<String>,
    ) -> BTreeMap<String, String> {
        let places = lock(&self.places);
        places.iter().filter_map(|(name, place)| Some((name.to_string(), say(place)?))).collect()
    }

    /// It blocks.
    pub fn start_application(&self, id: ApplicationId, secret: &[u8]) -> io::Result<()> {
        self.all.iter().try_for_each(|service| service.start_application(id, secret))
    }

    pub fn stop_applications(&self, ids: &[String]) {
        let ids: BTreeSet<ApplicationId> = ids.iter().flat_map(|id| id.parse()).collect();
        for service in &self.all {
            for id in service.applications().into_iter().filter(|id| ids.contains(id)) {
                let service = Arc::clone(service);
                in_background(move || service.stop_application(id));
            }
        }
    }

    pub fn applications(&self) -> Vec<String> {
        let ids: BTreeSet<_> = self.all.iter().flat_map(|service| service.applications()).collect();
        ids.iter().map(ToString::to_string).collect()
    }
}
