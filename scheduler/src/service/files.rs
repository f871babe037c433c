//! Files on their way into the depot and out of it: uploads, results, and parts of logs.

use futures_util::{StreamExt, stream};
use heddle_proto::{
    ContainerId, UserName,
    audit::Results,
    text,
    v1::{self, deposit_request::Kind as Deposit, upload_request::Kind as Upload},
};
use tonic::{Code, Status, Streaming};

use super::{Feed, Result, Service, checks::is_sha256, invalid, logs, target::Subject};
use crate::{
    access::{Caller, NodeCaller},
    cluster::Cluster,
    depot::{DepotError, Label, Reader},
    store::{StoreError, Thing},
};

impl From<DepotError> for Status {
    fn from(error: DepotError) -> Self {
        let code = match error {
            DepotError::Quota { .. } | DepotError::Reserve(_) => Code::ResourceExhausted,
            DepotError::Refused(_) => Code::InvalidArgument,
            DepotError::Damaged(_) => Code::DataLoss,
            DepotError::Stopping | DepotError::Store(StoreError::Deposed) => Code::Unavailable,
            _ => Code::Internal,
        };
        Self::new(code, text::line(&error.to_string()))
    }
}

/// Whether live work names it, or may still be writing it.
pub fn is_in_use(cluster: &Cluster, thing: &Thing) -> bool {
    match thing {
        Thing::Upload { submitter, sha256 } => cluster.needs_upload(submitter, sha256),
        Thing::Results(container) | Thing::Logs(container) => {
            let application = cluster.application(container.application);
            let is_own = application.is_some_and(|it| it.container == Some(*container));
            is_own || cluster.container(*container).is_some()
        }
        Thing::TaskResults(..) => false,
    }
}

/// The first message comes even if no bytes are left, since it gives the size.
pub async fn feed_results(mut reader: Reader, feed: Feed<v1::FetchResultsResponse>) -> Result<()> {
    loop {
        let data;
        (data, reader) = reader.next().await?;
        feed.send(v1::FetchResultsResponse { size_bytes: reader.end, data }).await?;
        if reader.is_done() {
            return Ok(());
        }
    }
}

impl Service {
    pub(super) async fn take_upload(
        &self,
        caller: &Caller,
        mut messages: Streaming<v1::UploadRequest>,
    ) -> Result<()> {
        let Some(Upload::Header(header)) = messages.message().await?.and_then(|it| it.kind) else {
            return Err(invalid("an upload begins with its header"));
        };
        if !is_sha256(&header.sha256) {
            return Err(invalid("an upload's SHA-256 is 64 digits of lower-case hex"));
        }
        let label = Label::upload(caller.name.clone(), header.sha256, header.size_bytes);
        let chunks = messages.map(|message| match message.map(|message| message.kind) {
            Ok(Some(Upload::Chunk(chunk))) => Ok(chunk.data),
            Ok(_) => Err("only chunks may follow an upload's header".into()),
            Err(status) => Err(status.message().into()),
        });
        Ok(self.depot.put(label, chunks).await?)
    }

    pub(super) async fn take_deposit(
        &self,
        caller: &NodeCaller,
        mut messages: Streaming<v1::DepositRequest>,
    ) -> Result<()> {
        let label = match messages.message().await?.and_then(|it| it.kind) {
            Some(Deposit::Results(container)) => {
                let (container, user) = self.admit_deposit(caller, &container).await?;
                Label::results(user, Thing::Results(container))
            }
            Some(Deposit::TaskResults(v1::TaskResults { container, number })) => {
                let (container, user) = self.admit_deposit(caller, &container).await?;
                Label::results(user, Thing::TaskResults(container, number))
            }
            Some(Deposit::Log(v1::LogPart { container, name, offset, length, .. })) => {
                logs::check_name(&name).map_err(invalid)?;
                let (container, user) = self.admit_deposit(caller, &container).await?;
                Label::log(user, container, name, offset, length)
            }
            _ => return Err(invalid("a deposit begins with its header")),
        };
        let chunks = stream::try_unfold(messages, |mut messages| async {
            match messages.message().await.map(|message| message?.kind) {
                Ok(Some(Deposit::Chunk(chunk))) => Ok(Some((chunk.data, messages))),
                Ok(Some(Deposit::End(true))) => Ok(None),
                _ => Err("the deposit broke off before its end".to_owned()),
            }
        });
        Ok(self.depot.put(label, chunks).await?)
    }

    /// Only a container's own node speaks for it, also after it has ended. Says whose it is.
    async fn admit_deposit(
        &self,
        caller: &NodeCaller,
        id: &str,
    ) -> Result<(ContainerId, UserName)> {
        let id: ContainerId = id.parse().map_err(invalid)?;
        let mut known = self.hub.inspect(|cluster| {
            let user = cluster.application(cluster.owner_of(id))?.request.user.clone();
            Some((cluster.container(id)?.node().clone(), user))
        });
        if known.is_none() {
            let sealed = self.records(id.application, Some(id)).await?.pop();
            known = sealed.and_then(|sealed| Some((sealed.record.node?, sealed.record.user)));
        }
        let unknown = || Status::not_found(format!("the scheduler does not know {id}"));
        let (node, user) = known.ok_or_else(unknown)?;
        caller.check_is(&node).map(|()| (id, user))
    }

    /// An upload that turns out to be damaged is dropped, so that it fails only this once.
    pub(super) async fn feed_upload(self, upload: Thing, feed: Feed<v1::Chunk>) -> Result<()> {
        let gone = |why| Status::data_loss(format!("{why}: submit the job again"));
        let reader = match self.depot.open(&upload, b"", 0).await {
            Err(DepotError::Damaged(_)) => None,
            opened => opened?,
        };
        let mut reader = reader.ok_or_else(|| gone("the scheduler no longer has it".into()))?;
        while !reader.is_done() {
            let data;
            (data, reader) = match reader.next().await {
                Err(damage @ DepotError::Damaged(_)) => {
                    tracing::warn!(?upload, %damage, "dropped an upload");
                    self.depot.forget(upload).await?;
                    return Err(gone(damage.to_string()));
                }
                read => read?,
            };
            feed.send(v1::Chunk { data }).await?;
        }
        Ok(())
    }

    pub(super) async fn open_task_results(
        &self,
        container: ContainerId,
        number: u64,
        offset: u64,
    ) -> Result<Reader> {
        let reader = self.depot.open(&Thing::TaskResults(container, number), b"", offset).await?;
        reader.filter(|reader| offset <= reader.end).ok_or_else(|| {
            Status::not_found(format!(
                "task {number} of {container} has no results there, or they have expired"
            ))
        })
    }

    pub(super) async fn open_results(&self, subject: &Subject, offset: u64) -> Result<Reader> {
        let id = subject.container.application;
        let lacks = |why: &str| Status::not_found(format!("there are no results of {id}: {why}"));
        if !subject.has_ended {
            return Err(Status::failed_precondition(format!(
                "{id} has not ended yet: see `heddle wait`"
            )));
        }
        let results = subject.record.as_ref().map(|record| &record.results);
        if let Some(Results::Failed { reason }) = results {
            return Err(lacks(&text::line(reason)));
        }
        match (self.depot.open(&Thing::Results(subject.container), b"", offset).await?, results) {
            (Some(reader), _) if offset <= reader.end => Ok(reader),
            (Some(reader), _) => {
                Err(Status::out_of_range(format!("the results end at byte {}", reader.end)))
            }
            (None, Some(Results::Stored { files: 0, .. })) => {
                Err(lacks("its --output matched nothing"))
            }
            (None, Some(Results::Stored { .. }) | None) => {
                Err(lacks("they have expired, or made room for newer ones"))
            }
            (None, _) => Err(lacks("it had no --output, or never got as far as leaving any")),
        }
    }
}
