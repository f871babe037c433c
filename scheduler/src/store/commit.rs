//! Turns what the scheduler has decided into rows, and the rows back into a past.

use std::collections::BTreeMap;

use heddle_proto::{
    ContainerId, NodeName, Timestamp,
    audit::{Chain, Sealed},
};
use redb::{ReadableTable, Table, WriteTransaction};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    PRUNE_STEP, Result, Store,
    applications::Applications,
    jobs::Jobs,
    journal::Entry,
    records::Records,
    tables::{CONTAINERS, Cbor, ContainerKey, SHELVES, container_key, encode},
};
use crate::{
    Config,
    cluster::{Container, Past, Write},
};

const DRAINS: &str = "drains";

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    Core(Write),
    /// `None` removes the entry.
    Shelve {
        shelf: String,
        key: String,
        value: Option<ByteBuf>,
    },
}

impl Change {
    /// What it makes of a container's row. `None` removes that.
    fn container(&self) -> Option<(ContainerId, Option<&Container>)> {
        match self {
            Self::Core(Write::Container(it) | Write::Noted(it)) => Some((it.id, Some(it))),
            Self::Core(Write::Unplaced(id)) => Some((*id, None)),
            Self::Core(Write::Record { sealed, ends: true, .. }) => {
                Some((sealed.record.container, None))
            }
            _ => None,
        }
    }
}

/// Every table that a commit may touch, open for writing.
pub struct Books<'t> {
    applications: Applications<'t>,
    containers: Table<'t, ContainerKey, Cbor>,
    jobs: Jobs<'t>,
    records: Records<'t>,
    shelves: Table<'t, (&'static str, &'static str), &'static [u8]>,
}

impl Store {
    /// Makes `changes` durable, all or none, and applies retention. Returns whether there may be
    /// more that is due for removal.
    pub(super) fn commit(&self, changes: &[Change], now: Timestamp) -> Result<bool> {
        let transaction = self.database.begin_write()?;
        let pruned = Books::open(&transaction)?.apply(changes, &self.config, now)?;
        if pruned > 0 || !changes.is_empty() {
            self.conclude(transaction, Entry::Commit { at: now.0, changes })?;
        }
        Ok(pruned >= changes.len() + PRUNE_STEP)
    }
}

impl<'t> Books<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            applications: Applications::open(transaction)?,
            containers: transaction.open_table(CONTAINERS)?,
            jobs: Jobs::open(transaction)?,
            records: Records::open(transaction)?,
            shelves: transaction.open_table(SHELVES)?,
        })
    }

    pub fn past(&self) -> Result<Past> {
        let mut past = Past { live: self.applications.live()?, ..Past::default() };
        for chain in Chain::BOTH {
            past.heads.insert(chain, self.records.head(None, chain)?);
        }
        for (application, _) in past.live.iter().filter(|(it, _)| it.request.kind.has_tasks()) {
            past.jobs.insert(application.id, self.jobs.past(application.id)?);
        }
        for entry in self.containers.iter()? {
            past.containers.push(ciborium::from_reader(entry?.1.value())?);
        }
        for entry in self.shelves.range((DRAINS, "")..(DRAINS, "\u{10ffff}"))? {
            past.drains.push(ciborium::from_reader(entry?.1.value())?);
        }
        Ok(past)
    }

    /// Returns how much retention removed.
    pub fn apply(&mut self, changes: &[Change], config: &Config, now: Timestamp) -> Result<usize> {
        for change in changes {
            match change {
                Change::Core(write) => self.write(write, config, now)?,
                Change::Shelve { shelf, key, value } => {
                    self.shelve(shelf, key, value.as_ref().map(|value| &value[..]))?;
                }
            }
        }
        // In order, since grants go round the applications, and each one's page would be read and
        // written again for every grant.
        let mut rows = BTreeMap::new();
        rows.extend(changes.iter().filter_map(Change::container));
        for (id, container) in rows {
            match container {
                Some(it) => self.containers.insert(container_key(id), &*encode(it)?)?,
                None => self.containers.remove(container_key(id))?,
            };
        }
        self.prune(config, now, changes.len() + PRUNE_STEP)
    }

    fn write(&mut self, write: &Write, config: &Config, now: Timestamp) -> Result<()> {
        match write {
            Write::Submitted(application, spec) => self.applications.add(application, spec),
            Write::Changed(application) => {
                if application.end.is_some() && application.request.kind.has_tasks() {
                    self.jobs.end(application.id)?;
                }
                self.applications.update(application)
            }
            Write::Container(_) | Write::Noted(_) | Write::Unplaced(_) => Ok(()),
            Write::Record { author, sealed, ends } => {
                self.take_record(author.as_ref(), sealed, *ends, now)
            }
            Write::Drain(node, drain) => {
                let entry = drain.as_ref().map(|drain| encode(&(node, drain))).transpose()?;
                self.shelve(DRAINS, node.as_str(), entry.as_deref())
            }
            Write::Specs(job, specs) => self.jobs.add_specs(*job, specs),
            Write::Resumed { job, from } => {
                let Some(application) = self.applications.get(*job)? else { return Ok(()) };
                let account = (&application.request.submitter, config.depot.results.quota);
                self.jobs.fill_in((*job, *from), account)
            }
            Write::Tasks(job, tasks) => self.jobs.add_tasks(*job, tasks),
            Write::Handed { job, container, indexes } => self.jobs.hand(*job, *container, indexes),
            Write::Results { job, first, results } => {
                let bulk = self.jobs.add_results(*job, *first, results)?;
                if bulk > 0
                    && let Some(application) = self.applications.get(*job)?
                {
                    let (owner, quota) =
                        (&application.request.submitter, config.depot.results.quota);
                    self.jobs.charge(owner, (*job, *first), bulk, quota)?;
                }
                Ok(())
            }
        }
    }

    fn take_record(
        &mut self,
        author: Option<&NodeName>,
        sealed: &Sealed,
        ends: bool,
        now: Timestamp,
    ) -> Result<()> {
        let container = sealed.record.container;
        if ends {
            return self.records.add(author, sealed, true, now).map(drop);
        }
        // Where even the application is forgotten, nobody else could know better.
        let application = self.applications.get(container.application)?;
        let stands = self.records.add(author, sealed, application.is_none(), now)?;
        // A lost node has come back with the truth.
        if let Some(mut application) = application.filter(|_| stands)
            && application.correct(&sealed.record)
        {
            self.applications.update(&application)?;
        }
        Ok(())
    }

    fn shelve(&mut self, shelf: &str, key: &str, value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => self.shelves.insert((shelf, key), value)?,
            None => self.shelves.remove((shelf, key))?,
        };
        Ok(())
    }

    /// Removes about `most` of the oldest applications and records, and says how many.
    fn prune(&mut self, config: &Config, now: Timestamp, most: usize) -> Result<usize> {
        let mut pruned = 0;
        while pruned < most
            && let Some(application) = self.applications.prune(&config.applications, now)?
        {
            if application.request.kind.has_tasks() {
                self.jobs.forget(application.id, &application.request.submitter)?;
            }
            pruned += 1;
        }
        Ok(pruned + self.records.prune(&config.audit, now, most)?)
    }
}
