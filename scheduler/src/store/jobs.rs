//! Jobs' tasks while they may still run, and their results for as long as the job is kept.

use std::ops::RangeInclusive;

use heddle_proto::{
    ApplicationId, Bytes, ContainerId, UserName,
    v1::{self, TaskOutcome},
};
use prost::Message;
use redb::{ReadableTable, Table, WriteTransaction};

use super::{
    Result, Store,
    tables::{
        BULK, BULK_TOTALS, ContainerKey, HANDED, Id, Protobuf, RESULTS, SPECS, TASKS, UNFINISHED,
        container_id, container_key, count, key,
    },
};
use crate::cluster::{JobPast, Spec, Wire};

/// A page ends before the result that would take it past this, unless that is its first.
const PAGE_BYTES: usize = 1 << 20;

/// The tables, open for writing.
pub struct Jobs<'t> {
    specs: Table<'t, (Id, u64), Protobuf>,
    tasks: Table<'t, (Id, u64), Protobuf>,
    unfinished: Table<'t, (Id, u64), (u64, u64)>,
    handed: Table<'t, (Id, u64), ContainerKey>,
    pub(super) results: Table<'t, (Id, u64), Protobuf>,
    bulk: Table<'t, (&'static str, Id, u64), u64>,
    bulk_totals: Table<'t, &'static str, u64>,
}

pub fn all_of(job: ApplicationId) -> RangeInclusive<(Id, u64)> {
    (key(job), 0)..=(key(job), u64::MAX)
}

pub fn encode<'a>(results: impl IntoIterator<Item = &'a v1::TaskResult>) -> Vec<u8> {
    results.into_iter().map(Message::encode_length_delimited_to_vec).collect::<Vec<_>>().concat()
}

pub fn decode(mut batch: &[u8]) -> impl Iterator<Item = Result<v1::TaskResult>> {
    std::iter::from_fn(move || {
        (!batch.is_empty()).then(|| Ok(v1::TaskResult::decode_length_delimited(&mut batch)?))
    })
}

/// The bytes that a task chose the size of.
pub fn bulk_of(result: &v1::TaskResult) -> usize {
    let Some(end) = &result.end else { return 0 };
    let output = end.stdout.iter().chain(&end.stderr).map(|output| output.data.len());
    output.sum::<usize>() + end.value.len() + end.results.len()
}

pub fn trimmed(mut result: v1::TaskResult) -> v1::TaskResult {
    result.trimmed |= bulk_of(&result) > 0;
    if let Some(end) = &mut result.end {
        end.stdout.iter_mut().chain(&mut end.stderr).for_each(|output| output.data = Vec::new());
        (end.value, end.results) = (Vec::new(), Vec::new());
    }
    result
}

/// The task whose last word this is, if it is one.
fn settles(result: &v1::TaskResult) -> Option<u64> {
    let is_final = !matches!(result.outcome(), TaskOutcome::Retried | TaskOutcome::Killed);
    Some(result.end.as_ref()?.id.as_ref()?.index).filter(|_| is_final)
}

impl<'t> Jobs<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            specs: transaction.open_table(SPECS)?,
            tasks: transaction.open_table(TASKS)?,
            unfinished: transaction.open_table(UNFINISHED)?,
            handed: transaction.open_table(HANDED)?,
            results: transaction.open_table(RESULTS)?,
            bulk: transaction.open_table(BULK)?,
            bulk_totals: transaction.open_table(BULK_TOTALS)?,
        })
    }

    pub fn past(&self, job: ApplicationId) -> Result<JobPast> {
        let mut past = JobPast::default();
        for entry in self.specs.range(all_of(job))? {
            past.specs.push(v1::ContainerSpec::decode(entry?.1.value())?.into());
        }
        for entry in self.tasks.range(all_of(job))? {
            past.tasks.push(v1::AddTasksRequest::decode(entry?.1.value())?);
        }
        for entry in self.results.range(all_of(job))? {
            for result in decode(entry?.1.value()) {
                past.results.push(trimmed(result?));
            }
        }
        for entry in self.handed.range(all_of(job))? {
            let (task, container) = entry?;
            past.handed.push((task.value().1, container_id(container.value())));
        }
        Ok(past)
    }

    pub fn add_specs(&mut self, job: ApplicationId, specs: &[Spec]) -> Result<()> {
        for (vertex, spec) in (0..).zip(specs) {
            self.specs.insert((key(job), vertex), &*spec.encode_to_vec())?;
        }
        Ok(())
    }

    pub fn add_tasks(&mut self, job: ApplicationId, added: &v1::AddTasksRequest) -> Result<()> {
        let (place, items) = ((key(job), added.first_index), added.tasks.len() as u64);
        self.tasks.insert(place, &*added.encode_to_vec())?;
        // A graph keeps its items to the end, since a task whose output is lost runs again.
        if items > 0 && self.specs.get((key(job), 0))?.is_none() {
            self.unfinished.insert(place, (items, items))?;
        }
        Ok(())
    }

    pub fn hand(&mut self, job: ApplicationId, to: ContainerId, indexes: &[u64]) -> Result<()> {
        for &index in indexes {
            self.handed.insert((key(job), index), container_key(to))?;
        }
        Ok(())
    }

    /// Returns how many bytes of output they hold.
    pub fn add_results(
        &mut self,
        job: ApplicationId,
        first: u64,
        results: &[Wire<v1::TaskResult>],
    ) -> Result<u64> {
        let results = || results.iter().map(|result| &**result);
        self.results.insert((key(job), first), &*encode(results()))?;
        let mut settled: Vec<_> = results().filter_map(settles).collect();
        settled.sort_unstable();
        self.settle(key(job), &settled)?;
        Ok(results().map(bulk_of).sum::<usize>() as u64)
    }

    /// Lets go of the items of each request whose tasks now all have their results, so that a job
    /// which is fed for weeks keeps no more than it still needs.
    fn settle(&mut self, job: Id, mut indexes: &[u64]) -> Result<()> {
        while let Some(&last) = indexes.last() {
            let found = self.unfinished.range((job, 0)..=(job, last))?.next_back().transpose()?;
            let Some((place, (items, left))) = found.map(|(key, it)| (key.value(), it.value()))
            else {
                break;
            };
            let (earlier, later) = indexes.split_at(indexes.partition_point(|&it| it < place.1));
            let settled = later.partition_point(|&index| index < place.1 + items) as u64;
            indexes = earlier;
            if settled < left {
                self.unfinished.insert(place, (items, left - settled))?;
                continue;
            }
            self.unfinished.remove(place)?;
            let added = self.tasks.get(place)?.map(|it| v1::AddTasksRequest::decode(it.value()));
            if let Some(mut added) = added.transpose()? {
                added.tasks.fill(v1::Task::default());
                self.tasks.insert(place, &*added.encode_to_vec())?;
            }
        }
        Ok(())
    }

    /// Counts a batch against its owner's quota, and trims their oldest until that holds.
    pub fn charge(
        &mut self,
        owner: &UserName,
        (job, first): (ApplicationId, u64),
        bytes: u64,
        quota: Bytes,
    ) -> Result<()> {
        let owner = owner.as_str();
        self.bulk.insert((owner, key(job), first), bytes)?;
        let mut total = count(&mut self.bulk_totals, owner, bytes as i64)?;
        while total > quota.0 {
            let oldest = self.bulk.range((owner, (0, 0), 0)..)?.next().transpose()?;
            let Some((job, first, bytes)) =
                oldest.map(|(key, bytes)| (key.value().1, key.value().2, bytes.value()))
            else {
                break;
            };
            self.bulk.remove((owner, job, first))?;
            let batch = self.results.get((job, first))?.map(|batch| batch.value().to_vec());
            let batch = batch.unwrap_or_default();
            let batch: Vec<_> = decode(&batch).map(|it| it.map(trimmed)).collect::<Result<_>>()?;
            self.results.insert((job, first), &*encode(&batch))?;
            total = count(&mut self.bulk_totals, owner, -(bytes as i64))?;
        }
        Ok(())
    }

    pub fn end(&mut self, job: ApplicationId) -> Result<()> {
        self.specs.retain_in(all_of(job), |_, _| false)?;
        self.tasks.retain_in(all_of(job), |_, _| false)?;
        self.unfinished.retain_in(all_of(job), |_, _| false)?;
        Ok(self.handed.retain_in(all_of(job), |_, _| false)?)
    }

    pub fn forget(&mut self, job: ApplicationId, owner: &UserName) -> Result<()> {
        self.results.retain_in(all_of(job), |_, _| false)?;
        let (owner, mut freed) = (owner.as_str(), 0);
        self.bulk.retain_in((owner, key(job), 0)..=(owner, key(job), u64::MAX), |_, bytes| {
            freed += bytes as i64;
            false
        })?;
        count(&mut self.bulk_totals, owner, -freed).map(drop)
    }
}

impl Store {
    /// A page of a job's results after the first `skip`, and whether more are stored.
    pub fn results(&self, job: ApplicationId, skip: u64) -> Result<(Vec<v1::TaskResult>, bool)> {
        let (table, job) = (self.snapshot()?.open_table(RESULTS)?, key(job));
        let holder = table.range((job, 0)..=(job, skip))?.next_back().transpose()?;
        let from = holder.map_or((job, 0), |(key, _)| key.value());
        let (mut page, mut bytes) = (Vec::new(), 0);
        for entry in table.range(from..=(job, u64::MAX))? {
            let (key, batch) = entry?;
            for result in decode(batch.value()).skip(skip.saturating_sub(key.value().1) as usize) {
                let result = result?;
                bytes += result.encoded_len();
                if bytes > PAGE_BYTES && !page.is_empty() {
                    return Ok((page, true));
                }
                page.push(result);
            }
        }
        Ok((page, false))
    }
}
