//! The scheduler's half of a node's stream: orders, and calls that wait for a reply.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use heddle_proto::{
    NodeName, text,
    v1::{self, NodeState, call, reply, scheduler_message::Kind},
};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout_at},
};

use super::{Result, Service, lock, outlet::Outlet};

/// Calls, which can wait, are not sent while so many messages do.
const MAX_QUEUED_CALLS: usize = 256;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

pub type Answer = Result<reply::Kind, CallError>;

pub struct Link {
    pub outlet: Outlet<v1::SchedulerMessage>,
    next_call: AtomicU64,
    calls: Mutex<HashMap<u64, oneshot::Sender<reply::Kind>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0} has been out of reach for too long")]
    Gone(NodeName),
    #[error("{0} answered: {1}")]
    Failed(NodeName, String),
}

impl CallError {
    pub fn wrong_reply(node: &NodeName) -> Self {
        Self::Failed(node.clone(), "a reply of the wrong kind".into())
    }
}

/// Forgets a call, also when its caller gives up on it.
struct Pending<'a>(&'a Link, u64);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        lock(&self.0.calls).remove(&self.1);
    }
}

impl Link {
    pub fn new(outlet: Outlet<v1::SchedulerMessage>) -> Self {
        Self { outlet, next_call: AtomicU64::new(1), calls: Mutex::default() }
    }

    pub fn send(&self, kind: Kind) {
        self.outlet.send(v1::SchedulerMessage { kind: Some(kind) });
    }

    pub fn answer(&self, v1::Reply { id, kind }: v1::Reply) {
        if let Some(caller) = lock(&self.calls).remove(&id) {
            let _ = caller.send(kind.unwrap_or_else(|| reply::Kind::Error("nothing".into())));
        }
    }

    /// `None` if the call should be made again shortly.
    async fn call(&self, kind: call::Kind) -> Option<reply::Kind> {
        if self.outlet.queued() >= MAX_QUEUED_CALLS {
            return None;
        }
        let pending = Pending(self, self.next_call.fetch_add(1, Relaxed));
        let (caller, reply) = oneshot::channel();
        lock(&self.calls).insert(pending.1, caller);
        self.send(Kind::Call(v1::Call { id: pending.1, kind: Some(kind) }));
        tokio::select! {
            reply = reply => reply.ok().filter(|reply| !matches!(reply, reply::Kind::Busy(_))),
            () = self.outlet.closed() => None,
        }
    }
}

impl Service {
    /// Asks until the node answers or is lost. Every call is safe to repeat.
    pub(super) async fn call(&self, node: &NodeName, kind: call::Kind) -> Answer {
        loop {
            match self.call_if_connected(node, &kind).await {
                Some(answer) => return answer,
                None => self.await_node(node).await?,
            }
        }
    }

    /// Asks until the node answers, but gives `None` as soon as it is away.
    pub(super) async fn call_if_connected(
        &self,
        node: &NodeName,
        kind: &call::Kind,
    ) -> Option<Answer> {
        loop {
            match self.open_link(node)?.call(kind.clone()).await {
                Some(reply::Kind::Error(error)) => {
                    return Some(Err(CallError::Failed(node.clone(), text::line(&error))));
                }
                Some(reply) => return Some(Ok(reply)),
                None => sleep(BUSY_PAUSE).await,
            }
        }
    }

    /// Waits until the node takes calls or is lost.
    pub(super) async fn await_node(&self, node: &NodeName) -> Result<(), CallError> {
        let mut news = self.hub.node_news.subscribe();
        let gone = || CallError::Gone(node.clone());
        while self.open_link(node).is_none() {
            match self.hub.inspect(|cluster| cluster.node_state(node)) {
                Some(NodeState::Lost | NodeState::Shutdown | NodeState::Decommissioned) => {
                    return Err(gone());
                }
                Some(_) => news.changed().await.map_err(|_| gone())?,
                // It may not have found the scheduler yet since that started.
                None => {
                    let patience = self.hub.inspect(|cluster| cluster.config().node_timeout);
                    let deadline = self.hub.started + patience.0;
                    let _ = timeout_at(deadline, news.changed()).await.map_err(|_| gone())?;
                }
            }
        }
        Ok(())
    }

    fn open_link(&self, node: &NodeName) -> Option<Arc<Link>> {
        self.hub.link(node).filter(|_| self.hub.inspect(|cluster| cluster.is_connected(node)))
    }
}
