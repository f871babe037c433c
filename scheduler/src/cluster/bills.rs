//! What applications have held, and how many there have been.

use heddle_proto::{
    ApplicationId, Resources, Timestamp,
    v1::{self, ApplicationState},
};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Application, Cluster, Container};

/// A graph's row is written for its counts once in as many changes as it has times this many bytes.
const BYTES_PER_COUNT: usize = 1024;

/// The sizes of started containers, times how long they were held. A stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bill {
    /// When the first was granted.
    pub since: Option<Timestamp>,
    pub mib_seconds: f64,
    pub cpu_seconds: f64,
}

impl Bill {
    pub fn add(&mut self, container: &Container, until: Timestamp) {
        self.enter(container, until, 1.0);
    }

    /// For the part of a recycled container's life that others have been billed for.
    pub fn deduct(&mut self, container: &Container, until: Timestamp) {
        self.enter(container, until, -1.0);
    }

    fn enter(&mut self, container: &Container, until: Timestamp, sign: f64) {
        if container.program.is_none() {
            return;
        }
        let (Container { size, .. }, granted) = (container, container.placement.allocated);
        let seconds = sign * until.since(granted).as_secs_f64();
        self.since = Some(self.since.map_or(granted, |since| since.min(granted)));
        self.mib_seconds += seconds * size.memory.0 as f64 / f64::from(1 << 20);
        self.cpu_seconds += seconds * size.cpus.0 as f64 / 1000.0;
    }
}

impl Cluster {
    /// What an application holds now, and its bill with that included.
    pub(super) fn account_of(&self, application: &Application) -> (Resources, Bill) {
        // A copy that is behind has yet to be billed for containers that are no longer here.
        let latest = self.application(application.id).unwrap_or(application);
        let (mut held, mut bill) = (Resources::default(), latest.bill);
        for container in self.containers_of(application.id) {
            held = held + container.size;
            bill.add(container, self.now);
        }
        (held, bill)
    }

    /// One of its containers has been launched, or has ended. A row holds its whole graph, so a
    /// large one is not written for each, and a crash may lose it a few.
    pub(super) fn store_counts(&mut self, id: ApplicationId) {
        let Some(live) = self.applications.get_mut(&id) else { return };
        let bytes = live.application.request.kind.graph().map_or(0, Message::encoded_len);
        live.uncounted = (live.uncounted + 1) % (1 + bytes / BYTES_PER_COUNT);
        if live.uncounted == 0 { self.store(id) } else { self.show(id) }
    }

    pub(super) fn count_end(&mut self, application: &Application) {
        *match application.state() {
            ApplicationState::Finished => &mut self.counts.finished,
            ApplicationState::Killed => &mut self.counts.killed,
            _ => &mut self.counts.failed,
        } += 1;
    }

    pub fn counts(&self) -> v1::ApplicationCounts {
        let runs = |it: &&Application| it.state() == ApplicationState::Running;
        let running = self.live_applications().filter(runs).count() as u64;
        let accepted = self.applications.len() as u64 - running;
        v1::ApplicationCounts { accepted, running, ..self.counts }
    }

    /// When this run of the scheduler began, as its applications' ids have it.
    pub fn started(&self) -> Timestamp {
        Timestamp(self.next_application.cluster * 1000)
    }
}
