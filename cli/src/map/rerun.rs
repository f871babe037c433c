//! The items that an earlier job left undone.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use heddle_proto::v1::{self, TaskOutcome};
use heddle_report::dag::Graph;

use super::{Fingerprint, Items};
use crate::{
    client::{Client, Target, TaskResults},
    report::Attempt,
};

/// What became of an ended job's tasks. Of their items, the scheduler keeps only those that failed.
#[derive(Default)]
pub struct Earlier {
    pub id: String,
    progress: v1::JobProgress,
    /// By index.
    succeeded: Vec<bool>,
    failed: BTreeMap<usize, Vec<u8>>,
}

impl Earlier {
    pub async fn read(client: &Client, job: Target) -> Result<Self> {
        let id = client.pin(job).await?;
        let mut results = TaskResults::new(client, &id, false);
        let mut earlier = Self { id, ..Self::default() };
        while let Some(batch) = results.next().await? {
            batch.into_iter().for_each(|result| earlier.enter(result));
        }
        ensure!(results.job.ended_micros > 0, "{} has not ended: `heddle wait` for it", earlier.id);
        ensure!(
            Graph::of(&results.job).is_empty(),
            "{0} has vertices: run the rest with `heddle submit FILE --resume {0}`",
            earlier.id
        );
        Ok(Self { progress: results.job.job.unwrap_or_default(), ..earlier })
    }

    fn enter(&mut self, result: v1::TaskResult) {
        let index = Attempt::of(&result).index as usize;
        match result.outcome() {
            TaskOutcome::Succeeded => {
                self.succeeded.resize(self.succeeded.len().max(index + 1), false);
                self.succeeded[index] = true;
            }
            TaskOutcome::Failed => _ = self.failed.insert(index, result.item),
            _ => {}
        }
    }

    pub fn was_cut_short(&self) -> bool {
        self.progress.cancelled > 0 || !self.progress.closed
    }

    pub fn failed(self) -> Result<Items> {
        ensure!(
            !self.was_cut_short(),
            "{} was cut short, so its items are needed again: give its --array or --each-line too, \
             or `--each-line -` for a list that is piped in",
            self.id
        );
        Ok(Items::List(self.failed.into_values().collect()))
    }

    /// Those of the job's items that did not succeed. They are known by their places.
    pub fn rest_of(self, all: Items) -> Result<Items> {
        let v1::JobProgress { tasks, closed, items_digest, .. } = self.progress;
        let mut known = Fingerprint::default();
        let (mut rest, mut count, mut is_same) = (Vec::new(), 0, true);
        all.each(|item, _| {
            is_same = self.failed.get(&count).is_none_or(|failed| *failed == item);
            if (count as u64) < tasks {
                known.add(&item);
            }
            rest.extend((self.succeeded.get(count) != Some(&true)).then_some(item));
            count += 1;
            is_same
        })?;
        let check = || {
            ensure!(is_same, "its task {} had another", count - 1);
            let fits = if closed { count as u64 == tasks } else { count as u64 >= tasks };
            ensure!(fits, "it had {tasks}, and these are {count}");
            // A plain range has no digest.
            let agrees = [0, known.so_far()].contains(&items_digest);
            ensure!(agrees, "it had other items, or had them in another order");
            Ok(Items::List(rest))
        };
        check().with_context(|| {
            format!(
                "cannot match these items with those of {} (if that was itself a rerun, give \
                 --failed for each job, oldest first)",
                self.id
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_is_picked_only_from_the_list_that_the_job_had() {
        let rest = |array: &str, closed| {
            let earlier = Earlier {
                progress: v1::JobProgress { tasks: 4, closed, ..Default::default() },
                succeeded: vec![true, false, true],
                failed: [(1, b"2".into())].into(),
                ..Earlier::default()
            };
            match earlier.rest_of(Items::Array(array.parse().unwrap())) {
                Ok(Items::List(items)) => String::from_utf8(items.concat()).ok(),
                _ => None,
            }
        };
        assert_eq!(rest("1-4", true).unwrap(), "24");
        assert_eq!(rest("1-6", false).unwrap(), "2456");
        for (array, closed) in [("0-3", true), ("1-5", true), ("1-3", false)] {
            assert_eq!(rest(array, closed), None, "{array}");
        }
    }
}
