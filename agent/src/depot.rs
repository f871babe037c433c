//! Bulk transfers to and from the scheduler's disk.

use std::{error::Error, path::PathBuf};

use heddle_proto::{
    ContainerId,
    v1::{self, deposit_request::Kind, node_link_client::NodeLinkClient},
};
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Status, Streaming, transport::Channel};

/// zstd's fastest ordinary level: the CPUs belong to the tenants.
pub const COMPRESSION: i32 = 1;

/// Each transfer has a connection to itself, so that one that stalls holds up neither another nor
/// the node's stream.
#[derive(Clone)]
pub struct Depot {
    socket: PathBuf,
}

impl Depot {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    pub async fn download(
        &self,
        container: ContainerId,
        sha256: &str,
    ) -> Result<Streaming<v1::Chunk>, Status> {
        let request =
            v1::DownloadRequest { container: container.to_string(), sha256: sha256.into() };
        Ok(self.dial().await?.download(request).await?.into_inner())
    }

    /// Returns once it is durable. Unless `body` closes with [`Kind::End`], nothing is stored.
    pub async fn deposit(
        &self,
        header: Kind,
        body: impl Stream<Item = Kind> + Send + 'static,
    ) -> Result<(), Status> {
        let kinds = tokio_stream::once(header).chain(body);
        let requests = kinds.map(|kind| v1::DepositRequest { kind: Some(kind) });
        self.dial().await?.deposit(requests).await.map(drop)
    }

    async fn dial(&self) -> Result<NodeLinkClient<Channel>, Status> {
        let client = NodeLinkClient::connect(format!("unix://{}", self.socket.display())).await;
        client.map_err(|_| Status::unavailable("the scheduler does not answer"))
    }
}

/// The transfer got no answer, so it is worth repeating. Only a status that was made on our own
/// side, from a transport error, has a source.
pub fn is_break(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}
