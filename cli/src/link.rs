//! One gRPC connection to a scheduler's Unix socket.

use std::path::{Path, PathBuf};

use anyhow::Result;
use heddle_proto::{daemon::Dir, v1::scheduler_client::SchedulerClient};
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

pub type Stub = SchedulerClient<Channel>;

const MAX_MESSAGE: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot reach the scheduler at {}: {why}", .socket.display())]
pub struct Unreachable {
    socket: PathBuf,
    why: String,
}

pub struct Link {
    stub: Stub,
    /// The channel redials by itself, along a path that leads through this descriptor.
    _dir: Dir,
}

impl Link {
    pub async fn dial(socket: &Path) -> Result<Self, Unreachable> {
        let dial = async {
            let (dir, reach) = Dir::around(socket)?;
            let channel = Endpoint::from_shared(format!("unix://{}", reach.display()))?;
            let stub = Stub::new(channel.connect().await?).max_decoding_message_size(MAX_MESSAGE);
            anyhow::Ok(Self { stub, _dir: dir })
        };
        let why = |error: anyhow::Error| error.root_cause().to_string();
        dial.await.map_err(|error| Unreachable { socket: socket.into(), why: why(error) })
    }

    pub fn stub(&self) -> Stub {
        self.stub.clone()
    }
}

/// The scheduler's own words, without gRPC's wrapping.
pub fn refusal(status: Status) -> anyhow::Error {
    let words = Some(status.message()).filter(|words| !words.is_empty());
    anyhow::Error::msg(words.unwrap_or(status.code().description()).to_owned())
}
