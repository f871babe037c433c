//! `heddle top`'s loop. What is shown, and what each key does, is settled in `screen`, with no I/O.

mod explain;
mod rows;
mod screen;
mod snapshot;
mod terminal;
#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use anyhow::Result;
use heddle_proto::{Timestamp, v1};
pub use rows::{Order, plain};
pub use screen::Screen;
pub use snapshot::{Scope, Snapshot};
use tokio::time::{sleep, timeout};
use tonic::{Response, Status};

use self::{
    rows::Subject,
    terminal::{Input, Terminal},
};
use crate::{client::Client, link::Stub};

const PATIENCE: Duration = Duration::from_secs(10);

/// Returns when it is told to quit, with the terminal as it found it. No key waits for a call.
pub async fn watch(
    client: &Client,
    scope: &Scope,
    interval: Duration,
    mut screen: Screen,
) -> Result<()> {
    let look = async || {
        sleep(interval).await;
        ask(client, async |stub| Snapshot::take(stub, scope).await).await
    };
    let mut terminal = Terminal::enter()?;
    let (mut looking, mut explaining) = (pin!(look()), pin!(explanation(client, None)));
    let mut is_explaining = false;
    loop {
        terminal.draw(|size| screen.frame(size))?;
        let before = screen.explained().cloned();
        let is_due = tokio::select! {
            input = terminal.input() => {
                match input? {
                    Input::Quit => return Ok(()),
                    Input::Key(key) if screen.press(key).is_break() => return Ok(()),
                    Input::Key(_) | Input::Redraw => {}
                }
                screen.explained() != before.as_ref()
            }
            snapshot = &mut looking => {
                looking.set(look());
                screen.update(snapshot);
                !is_explaining
            }
            text = &mut explaining, if is_explaining => {
                screen.explain(&text);
                is_explaining = false;
                false
            }
        };
        if is_due {
            let target = screen.explained().and_then(Subject::target).map(String::from);
            is_explaining = target.is_some();
            explaining.set(explanation(client, target));
        }
    }
}

async fn explanation(client: &Client, target: Option<String>) -> String {
    let request = v1::ExplainRequest { target: target.unwrap_or_default() };
    match ask(client, async |stub| stub.explain(request.clone()).await).await {
        Ok(known) => explain::work(&request.target, &known, Timestamp::now()).to_string(),
        Err(trouble) => trouble,
    }
}

/// Trouble is for the screen to show, and the next look tries again.
async fn ask<T>(
    client: &Client,
    rpc: impl AsyncFn(&mut Stub) -> Result<Response<T>, Status>,
) -> Result<T, String> {
    match timeout(PATIENCE, client.attempt(rpc)).await {
        Ok(Ok(answer)) => answer.map_err(|refusal| format!("{refusal:#}")),
        Ok(Err(_)) | Err(_) => Err(format!("no answer from the scheduler at {}", client.address())),
    }
}
