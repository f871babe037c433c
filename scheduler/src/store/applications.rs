//! Applications, live and ended, with their tokens.

use std::ops::Bound::{Excluded, Unbounded};

use heddle_proto::{ApplicationId, Timestamp, v1};
use prost::Message;
use redb::{ReadableTable, ReadableTableMetadata, Table, WriteTransaction};

use super::{
    Result, Store,
    tables::{APPLICATIONS, ENDED, Id, Json, LAST, LIVE, TOKENS, decode, id, key},
};
use crate::{cluster::Application, config};

/// The tables, open for writing.
pub struct Applications<'t> {
    all: Table<'t, Id, Json>,
    live: Table<'t, Id, &'static [u8]>,
    ended: Table<'t, (u64, Id), ()>,
    tokens: Table<'t, (u32, &'static str), Id>,
    last: Table<'t, u32, Id>,
}

impl<'t> Applications<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            all: transaction.open_table(APPLICATIONS)?,
            live: transaction.open_table(LIVE)?,
            ended: transaction.open_table(ENDED)?,
            tokens: transaction.open_table(TOKENS)?,
            last: transaction.open_table(LAST)?,
        })
    }

    pub fn get(&self, id: ApplicationId) -> Result<Option<Application>> {
        decode(self.all.get(key(id))?)
    }

    pub fn live(&self) -> Result<Vec<(Application, v1::ContainerSpec)>> {
        let mut live = Vec::new();
        for entry in self.live.iter()? {
            let (key, spec) = entry?;
            let spec = v1::ContainerSpec::decode(spec.value())?;
            live.extend(self.get(id(key.value()))?.map(|application| (application, spec)));
        }
        Ok(live)
    }

    pub fn add(&mut self, application: &Application, spec: &v1::ContainerSpec) -> Result<()> {
        let (key, request) = (key(application.id()), &application.request);
        self.live.insert(key, &*spec.encode_to_vec())?;
        self.last.insert(request.submitter, key)?;
        if let Some(token) = &request.token {
            self.tokens.insert((request.submitter, token.as_str()), key)?;
        }
        self.update(application)
    }

    pub fn update(&mut self, application: &Application) -> Result<()> {
        let key = key(application.id());
        self.all.insert(key, &*serde_json::to_vec(application)?)?;
        if let Some(end) = application.end {
            self.live.remove(key)?;
            self.ended.insert((end.at.0, key), ())?;
        }
        Ok(())
    }

    /// Forgets up to `most` of the longest ended, and says how many.
    pub fn prune(
        &mut self,
        bounds: &config::Applications,
        now: Timestamp,
        most: usize,
    ) -> Result<usize> {
        let cutoff = now - bounds.keep_ended.0;
        for pruned in 0..most {
            let oldest = self.ended.first()?.map(|(oldest, _)| oldest.value());
            let too_many = self.ended.len()? > bounds.max_ended;
            let Some((at, key)) = oldest.filter(|&(at, _)| too_many || at < cutoff.0) else {
                return Ok(pruned);
            };
            self.ended.remove((at, key))?;
            if let Some(Application { request, .. }) = decode(self.all.remove(key)?)?
                && let Some(token) = &request.token
            {
                self.tokens.remove((request.submitter, token.as_str()))?;
            }
        }
        Ok(most)
    }
}

impl Store {
    pub fn application(&self, id: ApplicationId) -> Result<Option<Application>> {
        decode(self.snapshot()?.open_table(APPLICATIONS)?.get(key(id))?)
    }

    pub fn by_token(&self, submitter: u32, token: &str) -> Result<Option<ApplicationId>> {
        let tokens = self.snapshot()?.open_table(TOKENS)?;
        Ok(tokens.get((submitter, token))?.map(|key| id(key.value())))
    }

    pub fn last(&self, submitter: u32) -> Result<Option<ApplicationId>> {
        Ok(self.snapshot()?.open_table(LAST)?.get(submitter)?.map(|key| id(key.value())))
    }

    /// Newest first.
    pub fn applications(
        &self,
        before: Option<ApplicationId>,
        limit: usize,
        wanted: impl Fn(&Application) -> bool,
    ) -> Result<Vec<Application>> {
        let all = self.snapshot()?.open_table(APPLICATIONS)?;
        let older = all.range((Unbounded, before.map(key).map_or(Unbounded, Excluded)))?;
        older
            .rev()
            .map(|entry| Ok(serde_json::from_slice(entry?.1.value())?))
            .filter(|read| read.as_ref().map_or(true, &wanted))
            .take(limit)
            .collect()
    }
}
