//! The way to the scheduler that the node's stream, its transfers and its relay all take.

mod access;
mod identity;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use heddle_proto::{NodeName, daemon::Dir, trust::Address};
use tokio::sync::watch;
use tonic::{Status, transport::Channel};

use self::access::{MEMORY, Route};
pub use self::{access::Access, identity::IdentityFiles};
use crate::threads::lock;

/// Which scheduler leads, as far as the node knows. A connection from an earlier one is stale.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Contact {
    pub route: usize,
    welcomes: u64,
}

pub struct Uplink {
    routes: Vec<Route>,
    pub identity: IdentityFiles,
    /// The folder for what must outlast this agent.
    pub memory: PathBuf,
    /// Told of each new certificate. The scheduler cuts a call when the one that it was made with
    /// expires, and that must not look like a refusal.
    pub recertified: watch::Sender<()>,
    contact: Mutex<Contact>,
}

impl Uplink {
    /// It works for as long as `state` is open.
    pub fn new(access: &Access, state: &Dir) -> Arc<Self> {
        Arc::new(Self {
            routes: access.routes.clone(),
            identity: IdentityFiles::within(&state.at(IdentityFiles::FOLDER)),
            memory: state.at(MEMORY),
            recertified: watch::Sender::default(),
            contact: Mutex::default(),
        })
    }

    #[cfg(test)]
    pub fn nowhere() -> Arc<Self> {
        let none = Address::Unix("/dev/null".into());
        let mut access = Access::default();
        access.routes.push(Route { written: none.clone(), reach: none });
        let state = Dir::unusable("/".as_ref()).unwrap();
        Self::new(&access, &state)
    }

    pub fn addresses(&self) -> Vec<&Address> {
        self.routes.iter().map(|route| &route.written).collect()
    }

    pub fn contact(&self) -> Contact {
        *lock(&self.contact)
    }

    pub fn welcomed_by(&self, route: usize) {
        let mut contact = lock(&self.contact);
        *contact = Contact { route, welcomes: contact.welcomes + 1 };
    }

    /// A new connection to one of [`Uplink::addresses`].
    pub async fn dial(&self, route: usize) -> Result<Channel, Status> {
        let (address, tls) = (&self.routes[route].reach, self.identity.clone().tls());
        let dialled = address.dial_among(self.routes.len(), &tls).await;
        dialled.map_err(|error| Status::unavailable(error.why))
    }

    /// A new connection to another node.
    pub async fn dial_node(&self, node: &NodeName, address: &Address) -> Result<Channel, Status> {
        let reach = match (address, &self.routes[0].reach) {
            (Address::Tcp { .. }, _) => address.clone(),
            (Address::Unix(socket), Address::Unix(scheduler)) => {
                Address::Unix(scheduler.with_file_name(socket.file_name().unwrap_or_default()))
            }
            _ => return Err(Status::unavailable("it has not joined over TLS, as this node has")),
        };
        let dialled = reach.dial_node(node, &self.identity.clone().tls()).await;
        dialled.map_err(|error| Status::unavailable(error.why))
    }

    /// A new connection to the scheduler that last welcomed this node.
    pub async fn dial_leader(&self) -> Result<(Contact, Channel), Status> {
        let contact = self.contact();
        let channel = self.dial(contact.route).await.map_err(|status| {
            let (address, why) = (&self.routes[contact.route].written, status.message());
            Status::unavailable(format!("the scheduler at {address} does not answer: {why}"))
        })?;
        Ok((contact, channel))
    }
}
