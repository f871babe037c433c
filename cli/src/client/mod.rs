//! Calls to the scheduler that outlast a broken connection.

mod address;
mod records;
mod target;

use std::{
    cell::{Cell, RefCell},
    error::Error,
    fs::File,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

pub use address::Server;
use anyhow::Result;
use heddle_proto::{audit::Sealed, v1};
pub use records::{Source, open_record};
pub use target::Target;
use tonic::{Code, Response, Status};

use crate::{
    cluster::{Cluster, Need},
    console,
    link::{Link, Stub, refusal},
};

pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
const LOOK_AT_NODES: Duration = Duration::from_secs(5);
/// How long to keep calling a scheduler that has never answered us, and one that has.
const PATIENCE_AT_FIRST: Duration = Duration::from_secs(10);
const PATIENCE_MIDWAY: Duration = Duration::from_secs(600);

/// A call got no answer.
pub struct Break(anyhow::Error);

pub struct Client {
    socket: PathBuf,
    /// The local cluster, if that is the server, and our share of its visitors' lock.
    local: Option<(Cluster, File)>,
    link: RefCell<Option<Rc<Link>>>,
    answered: Cell<bool>,
}

impl Client {
    /// Starts the local cluster first, if that is the server and `need` is not met.
    pub async fn connect(server: &Server, need: Need) -> Result<Self> {
        let (socket, local, link) = if let Some(socket) = server.socket()? {
            let link = Link::dial(&socket).await?;
            (socket, None, Some(Rc::new(link)))
        } else {
            let cluster = Cluster::create()?;
            cluster.ensure(need).await?;
            let visit = cluster.visit()?;
            (cluster.socket(), Some((cluster, visit)), None)
        };
        Ok(Self { socket, local, link: link.into(), answered: false.into() })
    }

    /// Makes a call, and repeats it whenever the connection breaks: it must be safe to repeat.
    pub async fn call<T>(
        &self,
        rpc: impl AsyncFn(&mut Stub) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut broken_since = None;
        loop {
            let trouble = match self.attempt(&rpc).await {
                Ok(answer) => return answer,
                Err(Break(trouble)) => trouble,
            };
            if broken_since.is_none() && self.local.is_none() && console::is_watched() {
                console::note(format_args!("{trouble}; trying again"));
            }
            let patience = if self.answered.get() { PATIENCE_MIDWAY } else { PATIENCE_AT_FIRST };
            if broken_since.is_some_and(|since: Instant| since.elapsed() > patience) {
                return Err(trouble);
            }
            self.revive().await?;
            broken_since.get_or_insert_with(Instant::now);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Makes a call once. The inner result is the scheduler's answer.
    pub async fn attempt<T>(
        &self,
        rpc: impl AsyncFn(&mut Stub) -> Result<Response<T>, Status>,
    ) -> Result<Result<T>, Break> {
        let link = self.link().await.map_err(Break)?;
        match rpc(&mut link.stub()).await {
            Err(status) if is_break(&status) => {
                self.link.take();
                Err(Break(self.lost(&status)))
            }
            answer => {
                self.answered.set(true);
                Ok(answer.map(Response::into_inner).map_err(refusal))
            }
        }
    }

    pub async fn kill(&self, target: &str, reason: &str) -> Result<v1::Application> {
        let request = v1::KillRequest { target: target.into(), reason: reason.into() };
        let killed = self.call(async |stub| stub.kill(request.clone()).await).await?;
        Ok(killed.application.unwrap_or_default())
    }

    /// The application, if the scheduler still knows it, and the records of what has ended.
    pub async fn explain(&self, target: Target) -> Result<(Option<v1::Application>, Vec<Sealed>)> {
        let request = v1::ExplainRequest { target: target.to_string() };
        let known = self.call(async |stub| stub.explain(request.clone()).await).await?;
        let records = known.records.iter().map(|line| open_record(line));
        Ok((known.application, records.collect::<Result<_>>()?))
    }

    /// A target that means the same job in every call, as `last` may not.
    pub async fn pin(&self, target: Target) -> Result<String> {
        let application = if target == Target::Last { self.explain(target).await?.0 } else { None };
        Ok(application.map_or(target.to_string(), |application| application.id))
    }

    /// The error for a `status` that ended a stream.
    pub fn lost(&self, status: &Status) -> anyhow::Error {
        anyhow::anyhow!("lost the scheduler at {}: {}", self.socket.display(), status.message())
    }

    /// Never returns. A local node that dies breaks no connection of ours, so somebody must look.
    pub async fn keep_local_nodes_up<T>(&self) -> T {
        while let Some((cluster, _)) = &self.local {
            tokio::time::sleep(LOOK_AT_NODES).await;
            // If this fails, the scheduler will give the node up and we shall hear of that.
            let _ = cluster.revive().await;
        }
        std::future::pending().await
    }

    async fn link(&self) -> Result<Rc<Link>> {
        if let Some(link) = self.link.borrow().clone() {
            return Ok(link);
        }
        let link = Rc::new(Link::dial(&self.socket).await?);
        Ok(self.link.borrow_mut().insert(link).clone())
    }

    /// A command under way restarts a local cluster that died, but not one that was stopped.
    async fn revive(&self) -> Result<()> {
        match &self.local {
            None => Ok(()),
            Some((cluster, _)) if self.answered.get() => cluster.revive().await,
            Some((cluster, _)) => cluster.ensure(Need::Everything).await,
        }
    }
}

/// Only a status made on our own side, from a transport error, has a source.
pub fn is_break(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}
