//! What the resource manager is told, and what it answers.

use std::{collections::BTreeMap, fmt};

use heddle_proto::{
    ApplicationId, ContainerId, NodeName, Resources, Timestamp, UserName, text, v1,
};
use serde::{Deserialize, Serialize};

/// Countable resources, such as `gpu`, by name.
pub type Counts = BTreeMap<String, u64>;

/// An amount of everything. In a request, memory or CPUs of 0 mean the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size {
    pub resources: Resources,
    pub counts: Counts,
}

/// What a node says of itself when it registers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSpec {
    pub capacity: Size,
    /// Empty means none.
    pub rack: String,
    pub labels: Vec<String>,
}

/// One node's books.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Room {
    /// Unknown until the node has registered with this run of the scheduler.
    pub capacity: Option<Size>,
    pub allocated: Size,
    pub containers: usize,
    pub open: bool,
}

/// Someone whom the queues' mappings and access lists judge.
#[derive(Clone, Copy, Debug)]
pub struct Who<'a> {
    pub user: &'a UserName,
    pub groups: &'a [String],
    pub administrator: bool,
}

/// An application, as far as sharing goes.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The id that its next grant gets. Later ones count up from it.
    pub next: ContainerId,
    /// A path that `admit` gave.
    pub queue: String,
    /// Whose share it uses.
    pub user: UserName,
    /// Larger is more urgent.
    pub priority: i32,
    pub submitted: Timestamp,
}

/// In the order in which they are taken back.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Role {
    /// Runs tasks, and can be handed back between them. It is busy until told otherwise.
    Warm,
    #[default]
    Plain,
    Master,
}

/// A wish for some containers that are all alike.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ask {
    /// As it was asked for, before defaults and rounding.
    pub size: Size,
    /// How many more are wanted. Each grant takes one off.
    pub count: u32,
    /// Smaller is more urgent, within the application.
    pub priority: u32,
    pub place: v1::Place,
    pub role: Role,
    /// Never these nodes, unless no other open one could hold the container.
    pub avoid: Vec<NodeName>,
}

/// A container that is on a node already.
#[derive(Clone, Debug, Default)]
pub struct Booking {
    pub size: Size,
    pub role: Role,
    pub tags: Vec<String>,
    /// Whom it counts against, if not the application that its id names.
    pub holder: Option<ApplicationId>,
}

/// Room that is now booked, until it is released.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub container: ContainerId,
    pub ask: u32,
    pub node: NodeName,
    pub size: Size,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Grant(Grant),
    /// Give this warm container no more tasks, and end it once it is between two. Said once.
    Reclaim {
        container: ContainerId,
        /// Whom its room is wanted for.
        asker: ApplicationId,
        reason: String,
    },
    /// It will be preempted at the deadline, if its room is still needed then.
    Warn {
        container: ContainerId,
        deadline: Timestamp,
        reason: String,
    },
    /// Kill it as preempted.
    Preempt {
        container: ContainerId,
        reason: String,
    },
    /// It has outlived its queue's lifetime. Said once.
    Expire {
        application: ApplicationId,
        reason: String,
    },
}

/// Why a submission or a request is not taken.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no queue '{}': choose from {known}", text::line(&text::shorten(.name, 100)))]
    NoQueue { name: String, known: String },
    #[error("{user} may not submit to queue {queue}")]
    Denied { user: UserName, queue: String },
    #[error("queue {0} is draining, and takes no more applications")]
    Draining(String),
    #[error("queue {queue} has {limit} applications, which is its limit; wait for some to end")]
    Full { queue: String, limit: u32 },
    #[error("queue {queue} may not use nodes labelled '{}'", text::line(.label))]
    Label { queue: String, label: String },
    /// The settings forbid it, whichever nodes there are.
    #[error("{0}")]
    Forbidden(String),
    /// None of the nodes known so far could hold it, even when empty.
    #[error("{0}")]
    TooLarge(String),
}

impl From<Resources> for Size {
    fn from(resources: Resources) -> Self {
        Self { resources, counts: Counts::new() }
    }
}

impl From<v1::Ask> for Ask {
    fn from(v1::Ask { count, resources, counts, priority, place, .. }: v1::Ask) -> Self {
        let (size, place) = (Size::from_wire(resources, &counts), place.unwrap_or_default());
        Self { size, count, priority, place, ..Self::default() }
    }
}

impl Size {
    /// From a message's two fields. Counts of 0 are left out.
    pub fn from_wire<'a>(
        resources: Option<v1::Resources>,
        counts: impl IntoIterator<Item = (&'a String, &'a u64)>,
    ) -> Self {
        let counts = counts.into_iter().filter(|&(_, &count)| count > 0);
        let counts = counts.map(|(name, &count)| (name.clone(), count)).collect();
        Self { resources: resources.into(), counts }
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.resources.fits_in(room.resources)
            && self.counts.iter().all(|(name, &count)| count <= room.count(name))
    }

    pub(super) fn count(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.resources)?;
        let mut counts = self.counts.iter();
        counts.try_for_each(|(name, count)| write!(f, " and {count} {}", text::line(name)))
    }
}
