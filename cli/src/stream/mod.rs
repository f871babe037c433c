//! Staying with a job: its output comes down, and its input and lease go up.

mod input;
mod interrupts;
mod log;
mod output;

use std::{future::pending, path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
use heddle_proto::{text, v1};
pub use input::stdin_is_data;
pub use interrupts::Interrupts;
pub use log::Log;
pub use output::Relay;
use tokio::{select, sync::SetOnce};

use crate::{KILLED, client::Client, console::Unwritable, files::Uploads};

/// Sees a leased job through from its submission, and returns the code to exit with.
pub async fn attend(
    client: &Client,
    request: &v1::SubmitRequest,
    uploads: &Uploads,
    output_dir: Option<&Path>,
) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let id = SetOnce::new();
    let work = async {
        let submitted = uploads.submit(client, request).await?;
        id.set(submitted.application.clone())?;
        accompany(client, &submitted, request.spec.as_ref(), output_dir).await
    };
    let interrupted = async {
        let reason = format!("heddle run received {}", interrupts.next().await);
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

async fn accompany(
    client: &Client,
    submitted: &v1::SubmitResponse,
    spec: Option<&v1::ContainerSpec>,
    output_dir: Option<&Path>,
) -> Result<ExitCode> {
    let id = &submitted.application;
    let give_up = async |error: &anyhow::Error| {
        client.kill(id, &text::shorten(&format!("heddle run gave up: {error:#}"), 200)).await
    };
    let output = async {
        let ended = Relay::new(client, id.clone()).finish(spec, output_dir).await;
        if let Err(error) = &ended
            && error.is::<Unwritable>()
        {
            give_up(error).await?;
        }
        ended
    };
    let input = async {
        // A job must not take half its input for the whole of it.
        if spec.is_some_and(|spec| spec.stdin)
            && let Err(error) = input::forward_stdin(client, id).await
        {
            give_up(&error).await?;
        }
        pending().await
    };
    select! {
        ended = output => ended,
        failed = input => failed,
        failed = hold_lease(client, submitted) => failed,
    }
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
