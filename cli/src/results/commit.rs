//! Brings back the files of a graph that has succeeded: all of them, or none.

use std::{collections::HashMap, io::ErrorKind, path::Path};

use anyhow::{Result, ensure};
use heddle_proto::v1::TaskOutcome;
use heddle_report::dag::Graph;

use super::{Harvest, unpack};
use crate::{
    client::{Client, TaskResults},
    report::Attempt,
};

/// Where `dir`'s files are staged, and its name there. A new folder is put together in its parent,
/// so that one rename delivers it.
fn landing(dir: &Path) -> (&Path, &Path) {
    let is_new = dir.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    match dir.parent().zip(dir.file_name()).filter(|_| is_new) {
        Some((parent, name)) if parent.as_os_str().is_empty() => (".".as_ref(), name.as_ref()),
        Some((parent, name)) => (parent, name.as_ref()),
        None => (dir, "".as_ref()),
    }
}

/// Proves that [`commit`] could write to `dir`, and leaves a new one for that to make.
pub fn check_commit(dir: &Path) -> Result<()> {
    super::check(landing(dir).0)
}

/// Returns whether there were any.
pub async fn commit(client: &Client, job: &str, dir: &Path) -> Result<bool> {
    // A task whose partitions were lost has succeeded twice, and its last success stands.
    let (mut results, mut standing, mut places) =
        (TaskResults::new(client, job, false), HashMap::new(), 0u64..);
    while let Some(batch) = results.next().await? {
        let successes =
            batch.iter().zip(&mut places).filter(|(it, _)| it.outcome() == TaskOutcome::Succeeded);
        standing.extend(successes.map(|(it, place)| (Attempt::of(it).index, place)));
    }
    let (base, name) = landing(dir);
    let stage = unpack::stage(base)?;
    let mut harvest = Harvest::new(stage.path().join(name));
    (results, places) = (TaskResults::new(client, job, false), 0..);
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
    unpack::merge(stage.path(), base)?;
    Ok(!harvest.is_barren())
}
