//! Takes a stream of bytes in, whole or not at all.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    pin::pin,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::{Stream, TryStreamExt};
use heddle_proto::{Bytes, ContainerId, Timestamp, UserName};
use sha2::{Digest, Sha256};

use super::{Depot, DepotError, Result, directory::Directory, stopping};
use crate::{
    config::Allowance,
    store::{Blob, Kind, Part, Thing},
    sync::lock,
};

/// The longest part of a log, and the most that compressing it could make of that.
const MAX_LOG_PART: Bytes = Bytes::mib(8);
const MAX_LOG_BLOB: Bytes = Bytes::mib(9);

/// What some bytes are.
#[derive(Clone)]
pub struct Label {
    thing: Thing,
    owner: UserName,
    name: Vec<u8>,
    offset: u64,
    /// An upload's size, or a part of a log's before compression.
    length: Option<u64>,
}

impl Label {
    pub fn upload(owner: UserName, sha256: String, size: u64) -> Self {
        let thing = Thing::Upload { submitter: owner.clone(), sha256 };
        Self { thing, owner, name: Vec::new(), offset: 0, length: Some(size) }
    }

    pub fn results(owner: UserName, thing: Thing) -> Self {
        Self { thing, owner, name: Vec::new(), offset: 0, length: None }
    }

    pub fn log(
        owner: UserName,
        container: ContainerId,
        name: Vec<u8>,
        offset: u64,
        length: u64,
    ) -> Self {
        Self { thing: Thing::Logs(container), owner, name, offset, length: Some(length) }
    }

    /// The size that its blob will have, where that is known beforehand.
    fn size(&self) -> Option<u64> {
        self.length.filter(|_| self.thing.kind() == Kind::Uploads)
    }

    /// Checks the bytes so far.
    fn check(&self, size: u64) -> Result<(), String> {
        match (self.thing.kind(), self.length) {
            (Kind::Uploads, Some(announced)) if size > announced => {
                Err(format!("the upload is longer than the {announced} bytes that were announced"))
            }
            (Kind::Logs, Some(length)) if length > MAX_LOG_PART.0 || size > MAX_LOG_BLOB.0 => {
                Err(format!("a part of a log is at most {MAX_LOG_PART}"))
            }
            _ => Ok(()),
        }
    }

    fn check_whole(&self, Spool { size, hasher, .. }: &Spool) -> Result<(), String> {
        let (Thing::Upload { sha256, .. }, Some(hasher)) = (&self.thing, hasher) else {
            return Ok(());
        };
        let (announced, found) =
            (self.size().unwrap_or(0), format!("{:x}", hasher.clone().finalize()));
        if *size != announced {
            return Err(format!("the upload has {size} bytes, and {announced} were announced"));
        }
        if found != *sha256 {
            return Err(format!("the upload's SHA-256 is {found}, and {sha256} was announced"));
        }
        Ok(())
    }
}

/// The blobs that are being written, with whose they are and how large.
pub struct Arrivals {
    pub run: u64,
    next: AtomicU64,
    open: Mutex<BTreeMap<u64, (Kind, UserName, u64)>>,
}

impl Arrivals {
    pub fn new(run: u64) -> Self {
        Self { run, next: AtomicU64::new(1), open: Mutex::default() }
    }

    pub fn has(&self, blob: Blob) -> bool {
        blob.run == self.run && self.open().contains_key(&blob.number)
    }

    /// Notes a blob's size, and returns that of all its owner's arrivals of the kind.
    fn grow(&self, blob: Blob, label: &Label, size: u64) -> Bytes {
        let (mut open, kind) = (self.open(), label.thing.kind());
        open.insert(blob.number, (kind, label.owner.clone(), size));
        let peers = open.values().filter(|peer| peer.0 == kind && peer.1 == label.owner);
        peers.map(|peer| Bytes(peer.2)).sum()
    }

    fn open(&self) -> MutexGuard<'_, BTreeMap<u64, (Kind, UserName, u64)>> {
        lock(&self.open)
    }
}

/// A blob that is being written.
struct Spool {
    file: File,
    size: u64,
    hasher: Option<Sha256>,
}

impl Depot {
    /// Returns once the bytes are durable. An error among them is the sender's reason to stop.
    pub async fn put(
        self: &Arc<Self>,
        label: Label,
        chunks: impl Stream<Item = Result<Vec<u8>, String>> + Send + 'static,
    ) -> Result<()> {
        let (depot, number) = (self.clone(), self.arrivals.next.fetch_add(1, Relaxed));
        let local = Blob { archived: false, run: self.arrivals.run, number };
        // In a task of its own, so that a caller who goes away leaves nothing half done.
        let putting = tokio::spawn(async move {
            let mut unwanted = vec![local];
            let outcome = depot.take_in(local, label, chunks, &mut unwanted).await;
            depot.arrivals.open().remove(&number);
            depot.discard(unwanted).await;
            outcome
        });
        putting.await.map_err(stopping)?
    }

    /// Tries the way that a job's results will take, before any of its tasks runs.
    pub async fn prepare_results(self: &Arc<Self>, owner: UserName) -> Result<()> {
        let (kind, Allowance { quota, .. }) = self.allowance(Kind::Results);
        if quota.0 == 0 {
            return Err(DepotError::Quota { owner, kind, quota });
        }
        let (number, reserve) = (self.arrivals.next.fetch_add(1, Relaxed), self.settings.reserve);
        let local = Blob { archived: false, run: self.arrivals.run, number };
        let (mut trial, archived) = (vec![local], Blob { archived: true, ..local });
        self.arrivals.open().insert(number, (Kind::Results, owner, 0));
        let outcome = async {
            let begin =
                move |it: &Directory| it.create(local).and_then(|_| it.has_room(0, reserve));
            self.local.run(begin).await?.map_err(DepotError::Reserve)?;
            if let Some(archive) = self.archive.as_ref().filter(|_| self.shares_all) {
                archive.put(&self.local, archived).await?;
                trial.push(archived);
            }
            Ok(())
        };
        let outcome = outcome.await;
        self.arrivals.open().remove(&number);
        self.discard(trial).await;
        outcome
    }

    /// Whatever the outcome, `unwanted` is left with the blobs that are to be deleted.
    async fn take_in(
        self: &Arc<Self>,
        mut blob: Blob,
        label: Label,
        chunks: impl Stream<Item = Result<Vec<u8>, String>>,
        unwanted: &mut Vec<Blob>,
    ) -> Result<()> {
        let Spool { file, size, .. } = self.spool(blob, &label, chunks).await?;
        match self.archive.as_ref().filter(|_| self.shares_all || label.thing.kind() == Kind::Logs)
        {
            Some(archive) => {
                blob.archived = true;
                // What a failure leaves there is swept later: the archive may be out of reach.
                archive.put(&self.local, blob).await?;
                unwanted.push(blob);
            }
            None => self.local.run(move |local| local.seal(&file)).await?,
        }
        let (full, quota) = (self.over_quota(&label), self.allowance(label.thing.kind()).1.quota);
        let Label { thing, owner, name, offset, length } = label;
        let part = Part { name, offset, length: length.unwrap_or(size), blob, size };
        // A commit that fails may yet turn out to have been made, so the blob stays then.
        unwanted.retain(|&other| other != blob);
        let _turn = self.turn.lock().await;
        let added = self.blocking(move |depot| {
            Ok(depot.store.add_part(
                (&thing, &owner, &part),
                quota,
                &depot.in_use,
                Timestamp::now(),
            )?)
        });
        let Some(freed) = added.await? else {
            unwanted.push(blob);
            return Err(full);
        };
        unwanted.extend(freed);
        Ok(())
    }

    async fn spool(
        &self,
        blob: Blob,
        label: &Label,
        chunks: impl Stream<Item = Result<Vec<u8>, String>>,
    ) -> Result<Spool> {
        let (announced, reserve) = (label.size().unwrap_or(0), self.settings.reserve);
        self.admit(blob, label, 0)?;
        let begin =
            move |local: &Directory| Ok((local.create(blob)?, local.has_room(announced, reserve)?));
        let (file, room) = self.local.run(begin).await?;
        room.map_err(DepotError::Reserve)?;
        let hasher = (label.thing.kind() == Kind::Uploads).then(Sha256::new);
        let (mut spool, mut chunks) = (Spool { file, size: 0, hasher }, pin!(chunks));
        while let Some(chunk) = chunks.try_next().await.map_err(DepotError::Refused)? {
            spool.size += chunk.len() as u64;
            self.admit(blob, label, spool.size)?;
            let append = move |local: &Directory| {
                let room = local.has_room(chunk.len() as u64, reserve)?;
                if room.is_ok() {
                    spool.hasher.iter_mut().for_each(|hasher| hasher.update(&chunk));
                    spool.file.write_all(&chunk)?;
                }
                Ok(room.map(|()| spool))
            };
            spool = self.local.run(append).await?.map_err(DepotError::Reserve)?;
        }
        label.check_whole(&spool).map_err(DepotError::Refused)?;
        Ok(spool)
    }

    /// Nothing old is removed for what may never be finished, so what a user has on its way in
    /// is held to the quota by itself.
    fn admit(&self, blob: Blob, label: &Label, size: u64) -> Result<()> {
        label.check(size).map_err(DepotError::Refused)?;
        let (_, Allowance { quota, .. }) = self.allowance(label.thing.kind());
        let arriving = self.arrivals.grow(blob, label, size);
        let fits = arriving <= quota && label.size().unwrap_or(0) <= quota.0;
        if fits { Ok(()) } else { Err(self.over_quota(label)) }
    }

    fn over_quota(&self, label: &Label) -> DepotError {
        let (kind, Allowance { quota, .. }) = self.allowance(label.thing.kind());
        DepotError::Quota { owner: label.owner.clone(), kind, quota }
    }
}
