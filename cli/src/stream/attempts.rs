//! Staying with an application that may have many containers, through each attempt of its master.

use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use heddle_proto::{
    audit::Results,
    v1::{self, FinalStatus},
};

use super::Relay;
use crate::{
    KILLED,
    client::{Client, Target},
    console, report, results,
};

/// While no master runs, there is nothing to attach to.
const LOOK_PERIOD: Duration = Duration::from_millis(100);

/// Copies each master's output, fetches the last one's results, and returns the code to exit with.
pub async fn await_attempts(
    client: &Client,
    id: &str,
    output_dir: Option<&Path>,
) -> Result<ExitCode> {
    let application = tokio::select! {
        ended = follow(client, id, output_dir) => ended?,
        never = client.keep_local_nodes_up() => never,
    };
    if console::is_watched() || application.final_status() != FinalStatus::Succeeded {
        console::note(report::standing(&application));
    }
    Ok(ExitCode::from(match application.final_status() {
        FinalStatus::Succeeded => 0,
        FinalStatus::Killed => KILLED,
        _ => 1,
    }))
}

async fn follow(client: &Client, id: &str, output_dir: Option<&Path>) -> Result<v1::Application> {
    let (mut seen, mut last) = (String::new(), None);
    loop {
        let known = client.explain(Target::Application(id.parse()?)).await?.0;
        let application = known.with_context(|| format!("{id} is no longer kept"))?;
        // Their ids sort in the order that they were made.
        let mut attempts = application.attempts.iter();
        match attempts.find(|attempt| attempt.id > seen && !attempt.container.is_empty()) {
            Some(attempt) => {
                let record = Relay::new(client, attempt.container.clone()).copy(true).await?;
                if let Some(record) = record.as_ref().filter(|record| !record.succeeded()) {
                    console::note(format_args!("its master {}", report::reason(record)));
                }
                (seen, last) = (attempt.id.clone(), record);
            }
            None if application.ended_micros == 0 => tokio::time::sleep(LOOK_PERIOD).await,
            None => {
                let stored = last.filter(|record| matches!(record.results, Results::Stored { .. }));
                if let Some((record, dir)) = stored.zip(output_dir) {
                    results::fetch(client, record.container, 0, dir).await?;
                }
                return Ok(application);
            }
        }
    }
}
