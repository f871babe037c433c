//! Watches over a live container: it hears the probes, the keeper and the scheduler, and decides.

mod decide;

use std::{
    fs, future, io, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use heddle_proto::{Cause, audit::Spared, v1};

use super::{
    Node, Stage,
    live_use::Sighting,
    registry::Inbox,
    verdict::{Ending, KeeperFate},
    warm::{self, Feeder},
};
use crate::{
    cgroup::Cgroup,
    dirs,
    ipc::{
        AsyncChannel, Channel,
        executor::CgroupId,
        journal::{Journal, Plan},
        keeper::{Decision, Order, Outcome, Phase, Report, Status, VERSION},
        tasks::{News, Session},
    },
    monitor::{Thresholds, Watch},
};

pub type KeeperChannel = Channel<Order, Report>;

pub struct Supervisor<'a> {
    node: &'a Arc<Node>,
    plan: &'a Plan,
    cgroup: Option<CgroupId>,
    first_connection: Option<KeeperChannel>,
    watch: Watch,
    /// The first decision to end the container, and whether its grace is over.
    kill: Option<(Decision, bool)>,
    spared: Option<Spared>,
    /// A recall whose answer has not come.
    recall: Option<Session>,
    /// Set for a launch, until its keeper has been heard.
    pub starting_since: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        node: &'a Arc<Node>,
        plan: &'a Plan,
        cgroup: Option<CgroupId>,
        keeper: Option<KeeperChannel>,
        journal: Journal,
    ) -> Self {
        let thresholds = Thresholds {
            warning: plan.settings.warning.map(|warning| warning.at_bytes),
            limit: plan.limits.memory,
            ceiling: plan.settings.ceiling_bytes,
            virtual_limit: plan.settings.virtual_limit_bytes,
            count_error: node.traces.as_ref().map(|traces| traces.count_error).unwrap_or_default(),
        };
        if let Some(cgroup) = cgroup {
            node.registry.route_wakes(plan.container, cgroup);
        }
        Self {
            node,
            plan,
            cgroup,
            first_connection: keeper,
            watch: Watch::new(thresholds, Instant::now()),
            kill: journal.decision.map(|decision| (decision, false)),
            spared: journal.spared,
            recall: None,
            starting_since: None,
        }
    }

    /// Returns when the container is empty.
    pub async fn run(mut self, inbox: &mut Inbox, feeder: &Feeder<'_>) -> Ending {
        let mut connection = self.first_connection.take();
        let saw_keeper = connection.is_some();
        while let Some(channel) = connection {
            match self.converse(channel, inbox, feeder).await {
                Ok(outcome) => return Ending { spared: self.spared, ..Ending::reported(outcome) },
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::error!(container = %self.plan.container, "cannot understand its keeper: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Err(_) => {}
            }
            connection = self.reconnect().await;
        }
        Box::pin(self.without_keeper(saw_keeper)).await
    }

    /// `None` only if the keeper is gone.
    async fn reconnect(&self) -> Option<KeeperChannel> {
        loop {
            match Channel::connect(&self.node.state.at(dirs::keeper_socket(self.plan.container))) {
                Ok(channel) => return Some(channel),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound
                    ) =>
                {
                    return None;
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn converse(
        &mut self,
        channel: KeeperChannel,
        inbox: &mut Inbox,
        feeder: &Feeder<'_>,
    ) -> io::Result<Outcome> {
        let keeper = AsyncChannel::new(channel)?;
        self.watch.forget_question();
        // A kill that was begun is finished, and a wake that came before we listened is not missed.
        let mut order = self.kill_order().or(self.recall.map(Order::Recall));
        inbox.wake.notify_one();
        loop {
            // If the keeper has gone, its last words are still there to be read.
            if let Some(order) = order {
                let _ = keeper.send_any(&order).await;
            }
            order = tokio::select! {
                biased;
                report = keeper.receive() => match report? {
                    Report::Ended(outcome) => return Ok(*outcome),
                    Report::Status(mut status) => {
                        let bulk = status.bulk.take();
                        feeder.bulk.send_if_modified(|known| mem::replace(known, bulk) != *known);
                        self.on_status(status)?
                    }
                    Report::Tasks(news) => {
                        self.recall.take_if(|asked| news.recalled.is_some_and(|(it, _)| it == *asked));
                        self.watch.next_task(Instant::now());
                        feeder.hear(news);
                        None
                    }
                    Report::Beat(beat) => {
                        warm::beat(self.node, self.plan.container, beat);
                        None
                    }
                    Report::Reading(reading) => self.watch.on_reading(reading, Instant::now()).and_then(|finding| self.on_finding(finding)),
                    Report::Output(size) => {
                        inbox.progress.send_modify(|progress| progress.output = size);
                        None
                    }
                    Report::Glance(glance) => {
                        inbox.progress.send_modify(|it| it.sighting = Some(Sighting::after(it.sighting, glance)));
                        None
                    }
                    Report::Input(input) => {
                        inbox.progress.send_modify(|progress| progress.input = input);
                        None
                    }
                },
                () = inbox.wake.notified() => self.read_meter(),
                Some(decision) = inbox.stop.recv() => self.decide(decision, false),
                () = at(self.watch.next_reading()) => self.read_meter().or_else(|| self.measure()),
                Some(order) = inbox.orders.recv() => {
                    if let Order::Recall(session) = order {
                        self.recall = Some(session);
                    }
                    Some(order)
                }
            };
        }
    }

    fn on_status(&mut self, status: Status) -> io::Result<Option<Order>> {
        if status.version > VERSION {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("it speaks version {}, which needs a newer agent", status.version),
            ));
        }
        self.starting_since.take().map(|began| self.node.finish_stage(Stage::Start, began));
        let (state, stuck) = match status.phase {
            Phase::Running => (v1::ContainerState::Running, Vec::new()),
            Phase::Killing => (v1::ContainerState::Killing, Vec::new()),
            Phase::Stuck(processes) => (v1::ContainerState::Stuck, processes),
        };
        self.node.registry.update(self.plan.container, |public| {
            (public.state, public.started_micros, public.pid) =
                (state.into(), status.started.0, status.pid);
            let stuck = stuck.into_iter().map(|process| v1::StuckProcess {
                pid: process.pid,
                command: process.command.join(" "),
                state: process.state.into(),
            });
            public.stuck = stuck.collect();
        });
        let rule = || {
            format!(
                "its output passed the node's log limit of {}",
                self.plan.settings.log_limit_bytes
            )
        };
        Ok(status
            .log_full
            .then(rule)
            .and_then(|rule| self.decide(Decision::by_agent(Cause::LogLimit, rule), false)))
    }

    /// The keeper left its outcome in the journal, or else it died and took the container with it.
    async fn without_keeper(self, saw_keeper: bool) -> Ending {
        let container = self.plan.container;
        let cgroup =
            self.node.containers_cgroup.as_ref().map(|parent| parent.join(container.to_string()));
        let read = move |state: &heddle_proto::daemon::Dir| {
            let bytes = fs::read(state.at(dirs::journal(container))).unwrap_or_default();
            let journal = Journal::parse(&bytes);
            let cgroup = cgroup.filter(|_| journal.outcome.is_none());
            if let Some(Ok(cgroup)) = cgroup.as_deref().map(Cgroup::open) {
                cgroup.await_empty(Duration::from_secs(2));
            }
            journal
        };
        let Journal { outcome, ends, .. } = self.node.on_disk(read).await;
        warm::report(self.node, container, News { ends, recalled: None }, |_| {});
        if let Some(outcome) = outcome {
            return Ending { spared: self.spared, ..Ending::reported(outcome) };
        }
        let observed = self
            .node
            .traces
            .as_ref()
            .zip(self.cgroup)
            .and_then(|(traces, cgroup)| traces.observed(cgroup));
        let outcome = Outcome {
            decision: self.kill.map(|(decision, _)| decision),
            observed,
            ..Outcome::default()
        };
        Ending {
            outcome,
            spared: self.spared,
            keeper: if saw_keeper { KeeperFate::Died } else { KeeperFate::Missing },
        }
    }
}

/// A time that has come is not left to the timer, which would round it up to a millisecond.
async fn at(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => future::pending().await,
    }
}
