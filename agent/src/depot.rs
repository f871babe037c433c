//! Bulk transfers to and from the scheduler's disk.

use std::{
    error::Error,
    sync::{Arc, Mutex, MutexGuard},
};

use heddle_proto::{
    ContainerId,
    v1::{self, deposit_request::Kind, node_link_client::NodeLinkClient},
};
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Status, Streaming, transport::Channel};

use crate::{
    threads::lock,
    uplink::{Contact, Uplink},
};

/// zstd's fastest ordinary level: the CPUs belong to the tenants.
pub const COMPRESSION: i32 = 1;

const IDLE_CONNECTIONS: usize = 4;

/// Each transfer has a connection to itself, so that one that stalls holds up neither another nor
/// the node's stream.
#[derive(Clone)]
pub struct Depot {
    uplink: Arc<Uplink>,
    /// Left by deposits, so that a stream of short tasks pays for no handshakes.
    idle: Arc<Mutex<Vec<(Contact, Channel)>>>,
}

impl Depot {
    pub fn new(uplink: Arc<Uplink>) -> Self {
        Self { uplink, idle: Arc::default() }
    }

    pub async fn download(
        &self,
        container: ContainerId,
        sha256: &str,
    ) -> Result<Streaming<v1::Chunk>, Status> {
        let request =
            v1::DownloadRequest { container: container.to_string(), sha256: sha256.into() };
        let (_, channel) = self.connection().await?;
        Ok(NodeLinkClient::new(channel).download(request).await?.into_inner())
    }

    /// Returns once it is durable. Unless `body` closes with [`Kind::End`], nothing is stored.
    pub async fn deposit(
        &self,
        header: Kind,
        body: impl Stream<Item = Kind> + Send + 'static,
    ) -> Result<(), Status> {
        let kinds = tokio_stream::once(header).chain(body);
        let requests = kinds.map(|kind| v1::DepositRequest { kind: Some(kind) });
        let (contact, channel) = self.connection().await?;
        NodeLinkClient::new(channel.clone()).deposit(requests).await?;
        let mut idle = self.idle();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push((contact, channel));
        }
        Ok(())
    }

    async fn connection(&self) -> Result<(Contact, Channel), Status> {
        let spare = self.idle().pop();
        match spare {
            Some(spare) => Ok(spare),
            None => self.uplink.dial_leader().await,
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Contact, Channel)>> {
        let mut idle = lock(&self.idle);
        idle.retain(|(contact, _)| *contact == self.uplink.contact());
        idle
    }
}

/// The transfer got no answer, or outlived its certificate, so it is worth repeating. Only a status
/// that was made on our own side, from a transport error, has a source.
pub fn is_break(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unauthenticated) || status.source().is_some()
}
