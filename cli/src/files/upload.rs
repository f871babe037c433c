//! Plain paths reach the scheduler by content, and only if it lacks them.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use heddle_proto::{
    Timestamp,
    v1::{self, upload_request::Kind},
};
use sha2::{Digest, Sha256};
use tokio::{sync::watch, task::spawn_blocking};
use tokio_stream::StreamExt;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use tonic::{Response, Status};

use super::{content::Content, memo::Memo};
use crate::{
    client::Client,
    link::Stub,
    progress::{Bar, Counted, Counter},
};

/// An upload may expire, or be pushed out by the next, before the job is submitted.
const ROUNDS: usize = 3;

pub struct Upload {
    pub content: Arc<Content>,
    pub header: v1::UploadHeader,
}

fn bar(doing: &str, path: &Path, total: u64) -> Bar {
    let name = path.file_name().unwrap_or(path.as_os_str());
    Bar::new(&format!("{doing} {}", name.display()), total)
}

impl Upload {
    /// Finds its digest, and sends nothing yet.
    pub async fn prepare(path: &Path) -> Result<Self> {
        let (scanned, memo) = (Timestamp::now(), Memo::of(path));
        let content = Arc::new(Content::scan(path)?);
        if let Some(header) = memo.as_ref().and_then(|memo| memo.recall(&content)) {
            return Ok(Self { content, header });
        }
        let mut bar = bar("reading", path, content.rough_size);
        let (source, size) = (Arc::clone(&content), bar.done.clone());
        let digest = spawn_blocking(move || {
            let mut digest = Sha256::new();
            let to = BufWriter::with_capacity(v1::MAX_PIECE, Counted(&mut digest, size));
            let read = source.write_to(to);
            source.ensure_unchanged().and(read).map(|()| digest.finalize())
        });
        let sha256 = format!("{:x}", bar.during(digest).await??);
        let header = v1::UploadHeader { sha256, size_bytes: bar.done.get() };
        memo.inspect(|memo| memo.remember(&content, scanned, &header));
        Ok(Self { content, header })
    }

    /// The scheduler checks the digest, so what has changed meanwhile is never stored.
    async fn send(&self, client: &Client) -> Result<()> {
        let path = &self.content.path;
        let mut bar = bar("uploading", path, self.header.size_bytes);
        let sent = bar.done.clone();
        let outcome = bar.during(client.call(async |stub| self.stream(stub, &sent).await)).await;
        if outcome.is_err() {
            Memo::of(path).inspect(Memo::forget);
            self.content.ensure_unchanged()?;
        }
        outcome.map(drop).with_context(|| format!("cannot upload {}", path.display()))
    }

    async fn stream(
        &self,
        stub: &mut Stub,
        sent: &Counter,
    ) -> Result<Response<v1::UploadResponse>, Status> {
        sent.set(0);
        let (writer, reader) = tokio::io::duplex(2 * v1::MAX_PIECE);
        let (content, to) = (Arc::clone(&self.content), SyncIoBridge::new(writer));
        let to = BufWriter::with_capacity(v1::MAX_PIECE, Counted(to, sent.clone()));
        let source = spawn_blocking(move || content.write_to(to));
        let chunks = ReaderStream::with_capacity(reader, v1::MAX_PIECE)
            .map_while(Result::ok)
            .map(|data| Kind::Chunk(v1::Chunk { data: data[..].into() }));
        let kinds = tokio_stream::once(Kind::Header(self.header.clone())).chain(chunks);
        let answer = stub.upload(kinds.map(|kind| v1::UploadRequest { kind: Some(kind) })).await;
        match source.await {
            Ok(Err(error)) if answer.is_err() && !is_hangup(&error) => {
                Err(Status::aborted(format!("{error:#}")))
            }
            _ => answer,
        }
    }
}

/// The call ended first, and knows better why.
fn is_hangup(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// All that one submission may need.
#[derive(Default)]
pub struct Uploads {
    pub(super) all: Vec<Upload>,
    under_way: watch::Sender<bool>,
}

impl Uploads {
    pub fn join(&mut self, more: Self) {
        self.all.extend(more.all);
    }

    pub async fn submit(
        &self,
        client: &Client,
        request: &v1::SubmitRequest,
    ) -> Result<v1::SubmitResponse> {
        let mut request = request.clone();
        if request.user.is_empty() {
            request.user = client.default_user();
        }
        let submit = async || client.call(async |stub| stub.submit(request.clone()).await).await;
        self.provide(client, submit, |answer| &answer.missing_uploads).await
    }

    /// Makes a call that names them. The call comes first, because the scheduler often has them all.
    pub async fn provide<T>(
        &self,
        client: &Client,
        call: impl AsyncFn() -> Result<T>,
        missing: fn(&T) -> &[String],
    ) -> Result<T> {
        for round in 1..=ROUNDS {
            self.under_way.send_replace(false);
            let answer = call().await?;
            if missing(&answer).is_empty() {
                return Ok(answer);
            }
            self.under_way.send_replace(true);
            let missing: BTreeSet<_> = missing(&answer).iter().collect();
            for sha256 in missing.into_iter().filter(|_| round < ROUNDS) {
                let upload = self.all.iter().find(|upload| upload.header.sha256 == *sha256);
                upload
                    .with_context(|| format!("you have no upload {sha256}"))?
                    .send(client)
                    .await?;
            }
        }
        bail!(
            "the scheduler does not keep all of this job's uploads at once: its quota is too small"
        )
    }

    /// Returns at a moment when they are being sent, and so no job exists.
    pub async fn under_way(&self) {
        let _ = self.under_way.subscribe().wait_for(|&under_way| under_way).await;
    }
}
