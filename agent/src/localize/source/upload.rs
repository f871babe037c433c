//! Files that a client has uploaded to the scheduler.

use std::time::Duration;

use heddle_proto::{Span, resource};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::Origin;
use crate::{
    depot::{Depot, is_break},
    localize::{error::Failure, pipe::Inlet},
};

const PAUSE: Duration = Duration::from_millis(100);

/// Waits for a scheduler that is restarting, as for any source that stalls.
pub async fn pour(
    depot: &Depot,
    origin: &Origin,
    patience: Span,
    to: &Inlet,
) -> Result<(), Failure> {
    let sha256 = resource::upload_in(origin.url.as_str()).unwrap_or_default();
    let open = async {
        loop {
            match depot.download(origin.container, sha256).await {
                Err(status) if is_break(&status) => sleep(PAUSE).await,
                result => return result,
            }
        }
    };
    let stalled = |_| {
        let told = format!("the scheduler sent nothing for {patience} (fetch.stall_timeout)");
        Failure::Interrupted(told)
    };
    let mut chunks = timeout(patience.0, open).await.map_err(stalled)?.map_err(failure)?;
    while let Some(chunk) =
        timeout(patience.0, chunks.message()).await.map_err(stalled)?.map_err(failure)?
    {
        to.send(chunk.data.into()).await?;
    }
    Ok(())
}

/// The container that asked first may have ended, so others who wait ask again in their own names.
fn failure(status: Status) -> Failure {
    let told = format!("the scheduler did not send it: {}", status.message());
    if is_break(&status) { Failure::Interrupted(told) } else { Failure::Outdated(told) }
}
