//! Staying with a job: its output comes down, and its input and lease go up.

mod attempts;
mod input;
mod interrupts;
mod log;
mod output;

use std::{future::pending, path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
pub use attempts::await_attempts;
use heddle_proto::{text, v1};
pub use input::stdin_is_data;
pub use interrupts::Interrupts;
pub use log::Log;
pub use output::Relay;
use tokio::{select, sync::SetOnce};

use crate::{KILLED, client::Client, files::Uploads};

/// Submits a job and does `work` with its id, under a lease if it has one. Ctrl-C kills the job, and
/// so does an error that `is_fatal`. Returns the code to exit with.
pub async fn attend(
    client: &Client,
    request: &v1::SubmitRequest,
    uploads: &Uploads,
    is_fatal: fn(&anyhow::Error) -> bool,
    work: impl AsyncFnOnce(&str) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let id = SetOnce::new();
    let work = async {
        let submitted = uploads.submit(client, request).await?;
        id.set(submitted.application.clone())?;
        let ended = select! {
            ended = work(&submitted.application) => ended,
            failed = hold_lease(client, &submitted), if request.leased => failed,
        };
        if let Some(error) = ended.as_ref().err().filter(|error| is_fatal(error)) {
            let _ = give_up(client, &submitted.application, error).await;
        }
        ended
    };
    let interrupted = async {
        let reason = format!("its client received {}", interrupts.next().await);
        let kill = async {
            client.kill(id.wait().await, &reason).await?;
            // The last output and the record are still to come.
            pending().await
        };
        select! {
            failed = kill => failed,
            () = uploads.under_way() => Ok(KILLED.into()),
            _ = interrupts.next() => Ok(KILLED.into()),
        }
    };
    select! {
        ended = work => ended,
        left = interrupted => left,
    }
}

/// Relays one container's output and input until it has ended.
pub async fn accompany(
    client: &Client,
    id: &str,
    spec: Option<&v1::ContainerSpec>,
    output_dir: Option<&Path>,
) -> Result<ExitCode> {
    let input = async {
        // A job must not take half its input for the whole of it.
        if spec.is_some_and(|spec| spec.stdin)
            && let Err(error) = input::forward_stdin(client, id).await
        {
            give_up(client, id, &error).await?;
        }
        pending().await
    };
    select! {
        ended = Relay::new(client, id.into()).finish(spec, output_dir) => ended,
        failed = input => failed,
    }
}

async fn give_up(client: &Client, id: &str, error: &anyhow::Error) -> Result<v1::Application> {
    client.kill(id, &text::shorten(&format!("its client gave up: {error:#}"), 200)).await
}

/// Renews three times in each lease, and returns only if the scheduler refuses.
async fn hold_lease(client: &Client, submitted: &v1::SubmitResponse) -> Result<ExitCode> {
    let request = v1::RenewLeaseRequest { target: submitted.application.clone() };
    loop {
        tokio::time::sleep(Duration::from_micros(submitted.lease_micros / 3)).await;
        // Mending a break is left to the output: that waits for the nodes, and a lease cannot.
        let renewal = client.attempt(async |stub| stub.renew_lease(request.clone()).await).await;
        renewal.ok().transpose()?;
    }
}
