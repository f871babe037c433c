//! What a pool knows of one of its containers.

use std::{collections::VecDeque, time::Duration};

use heddle_proto::{ApplicationId, NodeName, Resources, v1};

use super::{job::Attempt, matching::RequestId};

pub struct Warm {
    pub node: NodeName,
    pub size: Resources,
    pub launched: bool,
    /// 0 means no limit.
    pub max_tasks: u32,
    /// How many of its tasks are known to have ended.
    pub ran: u64,
    /// Every end up to this number has been accepted.
    pub accepted: u64,
    /// How many bytes of ends have come since it was last told that.
    pub unacknowledged: usize,
    /// The request that it was last matched with.
    pub request: Option<RequestId>,
    /// Its tasks that have no result, in the order that it runs them.
    pub queue: VecDeque<Handed>,
    pub link: Link,
    pub life: Life,
    /// It was launched before the scheduler restarted, and has not said what it holds.
    pub unheard: bool,
    /// The resource manager has been told that it is idle.
    pub idle: bool,
    /// A look at its queue is due.
    pub watched: bool,
}

pub struct Handed {
    pub job: ApplicationId,
    pub attempt: Attempt,
    /// The size of its task's body.
    pub bytes: usize,
    pub at: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Open,
    /// Its node is not connected.
    Away,
    /// It owes the answer to a recall.
    Recalled,
}

#[derive(PartialEq)]
pub enum Life {
    Usable,
    /// It is to be released for this reason as soon as it holds no task.
    Wanted(String),
    /// It has been told to stop.
    Stopped,
    /// It ends by itself, having run as many tasks as it may.
    Spent,
    /// It ends with this task, whose result waits for the record.
    Failed(Box<v1::TaskEnd>),
}

impl Warm {
    pub fn new(node: NodeName, size: Resources) -> Self {
        Self {
            node,
            size,
            launched: false,
            max_tasks: 0,
            ran: 0,
            accepted: 0,
            unacknowledged: 0,
            request: None,
            queue: VecDeque::new(),
            link: Link::Open,
            life: Life::Usable,
            unheard: false,
            idle: false,
            watched: false,
        }
    }

    /// How many more tasks it may be given.
    pub fn allowance(&self) -> u64 {
        match u64::from(self.max_tasks) {
            0 => u64::MAX,
            most => most.saturating_sub(self.ran).saturating_sub(self.queue.len() as u64),
        }
    }

    pub fn is_ending(&self) -> bool {
        !matches!(self.life, Life::Usable | Life::Wanted(_))
    }

    pub fn position(&self, job: ApplicationId, index: u64, number: u32) -> Option<usize> {
        let key = |it: &Handed| (it.attempt.index, it.attempt.number, it.job);
        self.queue.iter().position(|handed| key(handed) == (index, number, job))
    }

    /// `name` says which task of which job.
    pub fn activity(&self, name: impl Fn(ApplicationId, u64) -> String) -> String {
        let doing = match (self.queue.front(), self.queue.len()) {
            _ if self.is_ending() => "ending".into(),
            _ if self.unheard || self.link == Link::Away => "not heard from".into(),
            (None, _) => "idle".into(),
            (Some(Handed { job, attempt, .. }), held) => {
                let behind =
                    if held > 1 { format!(", with {} queued", held - 1) } else { "".into() };
                format!("on {}{behind}", name(*job, attempt.index))
            }
        };
        format!("has run {} task{}; {doing}", self.ran, if self.ran == 1 { "" } else { "s" })
    }
}
