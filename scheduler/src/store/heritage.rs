//! The results that a resumed job inherits.
//!
//! They pass through the core and the journal without their bytes, which the store then copies.

use std::collections::BTreeMap;

use heddle_proto::{
    ApplicationId, Bytes, UserName,
    v1::{self, TaskOutcome},
};
use redb::ReadableTable;

use super::{
    Result, Store,
    jobs::{Jobs, all_of, bulk_of, decode, encode, trimmed},
    tables::{HEIRS, RESULTS, id, key},
};
use crate::cluster::Application;

fn attempt_of(result: &v1::TaskResult) -> Option<&v1::AttemptId> {
    result.end.as_ref()?.id.as_ref()
}

impl Store {
    /// The last job to have resumed this one or its heirs, or else itself.
    pub fn latest_of(&self, origin: ApplicationId) -> Result<Option<Application>> {
        let heir = self.snapshot()?.open_table(HEIRS)?.get(key(origin))?.map(|it| id(it.value()));
        self.application(heir.unwrap_or(origin))
    }

    /// Each success that stands, in its order. Any other task that was tried has its last attempt
    /// there as killed, so that its attempts are numbered on and its retries begin anew.
    pub fn heritage(&self, job: ApplicationId) -> Result<Vec<v1::TaskResult>> {
        let (mut tasks, mut position) = (BTreeMap::new(), 0u64);
        for entry in self.snapshot()?.open_table(RESULTS)?.range(all_of(job))? {
            for result in decode(entry?.1.value()) {
                let result = trimmed(result?);
                let Some(id) = attempt_of(&result).cloned() else { continue };
                let (latest, success) = tasks.entry(id.index).or_insert((id.clone(), None));
                position += 1;
                match result.outcome() {
                    TaskOutcome::Succeeded => *success = Some((position, result)),
                    TaskOutcome::OutputLost => *success = None,
                    _ => {}
                }
                if id.attempt > latest.attempt {
                    *latest = id;
                }
            }
        }
        let killed = |id| v1::TaskResult {
            outcome: TaskOutcome::Killed.into(),
            end: Some(v1::TaskEnd { id: Some(id), ..Default::default() }),
            ..Default::default()
        };
        let standing = tasks.into_values().map(|(id, it)| it.unwrap_or((u64::MAX, killed(id))));
        let mut results: Vec<_> = standing.collect();
        results.sort_by_key(|(position, _)| *position);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

impl Jobs<'_> {
    /// Gives a job's inherited successes their bytes back. Both jobs have them in the same order,
    /// so only a batch of each is in memory at a time.
    pub fn fill_in(
        &mut self,
        (job, from): (ApplicationId, ApplicationId),
        (owner, quota): (&UserName, Bytes),
    ) -> Result<()> {
        let (mut originals, mut read, mut next) = (Vec::new().into_iter(), 0, 0);
        while let Some((first, mut batch)) = self.batch(job, &mut next)? {
            for result in batch.iter_mut().filter(|it| it.outcome() == TaskOutcome::Succeeded) {
                let is_same = |it: &v1::TaskResult| {
                    it.outcome == result.outcome && attempt_of(it) == attempt_of(result)
                };
                let original = loop {
                    if let found @ Some(_) = originals.find(is_same) {
                        break found;
                    }
                    let Some((_, more)) = self.batch(from, &mut read)? else { break None };
                    originals = more.into_iter();
                };
                *result = original.unwrap_or_else(|| result.clone());
            }
            if let bytes @ 1.. = batch.iter().map(bulk_of).sum::<usize>() {
                self.results.insert((key(job), first), &*encode(&batch))?;
                self.charge(owner, (job, first), bytes as u64, quota)?;
            }
        }
        Ok(())
    }

    /// The first of a job's batches that begins at `next` or later, which then moves past it.
    fn batch(
        &self,
        job: ApplicationId,
        next: &mut u64,
    ) -> Result<Option<(u64, Vec<v1::TaskResult>)>> {
        let mut batches = self.results.range((key(job), *next)..=(key(job), u64::MAX))?;
        let Some((place, batch)) = batches.next().transpose()? else { return Ok(None) };
        let first = place.value().1;
        *next = first + 1;
        Ok(Some((first, decode(batch.value()).collect::<Result<_>>()?)))
    }
}
