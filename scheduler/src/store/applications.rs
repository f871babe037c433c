//! Applications, live and ended, with their tokens.

use std::ops::Bound::{Excluded, Unbounded};

use heddle_proto::{ApplicationId, Timestamp, UserName, v1};
use prost::Message;
use redb::{ReadableTable, ReadableTableMetadata, Table, WriteTransaction};

use super::{
    Result, Store,
    tables::{APPLICATIONS, Cbor, ENDED, HEIRS, Id, LAST, LIVE, TOKENS, decode, encode, id, key},
};
use crate::{
    cluster::{Application, Spec},
    config,
};

/// The tables, open for writing.
pub struct Applications<'t> {
    all: Table<'t, Id, Cbor>,
    live: Table<'t, Id, &'static [u8]>,
    ended: Table<'t, (u64, Id), ()>,
    tokens: Table<'t, (&'static str, &'static str), Id>,
    last: Table<'t, &'static str, Id>,
    heirs: Table<'t, Id, Id>,
}

impl<'t> Applications<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            all: transaction.open_table(APPLICATIONS)?,
            live: transaction.open_table(LIVE)?,
            ended: transaction.open_table(ENDED)?,
            tokens: transaction.open_table(TOKENS)?,
            last: transaction.open_table(LAST)?,
            heirs: transaction.open_table(HEIRS)?,
        })
    }

    pub fn get(&self, id: ApplicationId) -> Result<Option<Application>> {
        decode(self.all.get(key(id))?)
    }

    pub fn live(&self) -> Result<Vec<(Application, Spec)>> {
        let mut live = Vec::new();
        for entry in self.live.iter()? {
            let (key, spec) = entry?;
            let spec = v1::ContainerSpec::decode(spec.value())?;
            live.extend(self.get(id(key.value()))?.map(|application| (application, spec.into())));
        }
        Ok(live)
    }

    pub fn add(&mut self, application: &Application, spec: &v1::ContainerSpec) -> Result<()> {
        let (key, request) = (key(application.id), &application.request);
        self.live.insert(key, &*spec.encode_to_vec())?;
        self.last.insert(request.submitter.as_str(), key)?;
        if let Some(token) = &request.token {
            self.tokens.insert((request.submitter.as_str(), token.as_str()), key)?;
        }
        if let Some(origin) = application.resumes {
            self.heirs.insert(self::key(origin), key)?;
        }
        self.update(application)
    }

    pub fn update(&mut self, application: &Application) -> Result<()> {
        let key = key(application.id);
        self.all.insert(key, &*encode(application)?)?;
        if let Some(end) = application.end {
            self.live.remove(key)?;
            self.ended.insert((end.at.0, key), ())?;
        }
        Ok(())
    }

    /// Forgets the application that ended longest ago, if it is due, and returns it.
    pub fn prune(
        &mut self,
        bounds: &config::Applications,
        now: Timestamp,
    ) -> Result<Option<Application>> {
        let cutoff = now - bounds.keep_ended.0;
        let oldest = self.ended.first()?.map(|(oldest, _)| oldest.value());
        let too_many = self.ended.len()? > bounds.max_ended;
        let Some((at, key)) = oldest.filter(|&(at, _)| too_many || at < cutoff.0) else {
            return Ok(None);
        };
        self.ended.remove((at, key))?;
        let application: Option<Application> = decode(self.all.remove(key)?)?;
        if let Some(Application { request, .. }) = &application
            && let Some(token) = &request.token
        {
            self.tokens.remove((request.submitter.as_str(), token.as_str()))?;
        }
        if let Some(origin) = application.as_ref().and_then(|it| it.resumes).map(self::key) {
            self.heirs.retain_in(origin..=origin, |_, heir| heir != key)?;
        }
        Ok(application)
    }
}

impl Store {
    pub fn application(&self, id: ApplicationId) -> Result<Option<Application>> {
        decode(self.snapshot()?.open_table(APPLICATIONS)?.get(key(id))?)
    }

    pub fn by_token(&self, submitter: &UserName, token: &str) -> Result<Option<ApplicationId>> {
        let tokens = self.snapshot()?.open_table(TOKENS)?;
        Ok(tokens.get((submitter.as_str(), token))?.map(|key| id(key.value())))
    }

    pub fn last(&self, submitter: &UserName) -> Result<Option<ApplicationId>> {
        Ok(self.snapshot()?.open_table(LAST)?.get(submitter.as_str())?.map(|key| id(key.value())))
    }

    /// Newest first.
    pub fn applications(
        &self,
        before: Option<ApplicationId>,
        limit: usize,
        keep: impl Fn(Application) -> Option<Application>,
    ) -> Result<Vec<Application>> {
        let all = self.snapshot()?.open_table(APPLICATIONS)?;
        let older = all.range((Unbounded, before.map(key).map_or(Unbounded, Excluded)))?;
        older
            .rev()
            .map(|entry| Ok(ciborium::from_reader(entry?.1.value())?))
            .filter_map(|read: Result<_>| read.map(&keep).transpose())
            .take(limit)
            .collect()
    }
}
