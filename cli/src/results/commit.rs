//! Brings back the files of a graph that has succeeded: all of them, or none.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, ensure};
use heddle_proto::v1::TaskOutcome;
use heddle_report::dag::Graph;

use super::{Harvest, unpack};
use crate::{client::Client, map::Results, report::Attempt};

/// Returns whether there were any.
pub async fn commit(client: &Client, job: &str, dir: &Path) -> Result<bool> {
    // A task whose partitions were lost has succeeded twice, and its last success stands.
    let (mut results, mut standing, mut places) =
        (Results::new(client, job, false), HashMap::new(), 0u64..);
    while let Some(batch) = results.next().await? {
        let successes =
            batch.iter().zip(&mut places).filter(|(it, _)| it.outcome() == TaskOutcome::Succeeded);
        standing.extend(successes.map(|(it, place)| (Attempt::of(it).index, place)));
    }
    let stage = unpack::stage(dir)?;
    let mut harvest = Harvest::new(stage.path().into());
    (results, places) = (Results::new(client, job, false), 0..);
    while let Some(batch) = results.next().await? {
        for (result, place) in batch.iter().zip(&mut places) {
            if standing.get(&Attempt::of(result).index) == Some(&place) {
                harvest.gather(client, Graph::of(&results.job), result).await;
                ensure!(
                    harvest.is_whole,
                    "so none of the job's files was put in {}",
                    dir.display()
                );
            }
        }
    }
    unpack::merge(stage.path(), dir)?;
    Ok(!harvest.is_barren())
}
