//! A warm container's tasks on their way in, and their ends on the way out.

use std::{collections::VecDeque, sync::Arc};

use heddle_proto::{Cause, ContainerId, v1};
use prost::Message;
use serde_bytes::ByteBuf;
use tokio::sync::{mpsc, watch};

use super::{Event, Registry};
use crate::ipc::{
    keeper::{Decision, Order},
    tasks::Session,
};

/// How many orders for tasks may wait for one container's files.
const MAX_ASSIGNS: usize = 1024;
/// A report stops growing here.
const REPORT_BYTES: usize = 1 << 20;

pub struct Traffic {
    assigns: mpsc::Sender<Box<v1::Assign>>,
    recalls: watch::Sender<Session>,
    /// The keeper bounds these, since it holds them too.
    pub unaccepted: VecDeque<v1::TaskEnd>,
    /// The number of the last end that was heard or accepted.
    known: u64,
}

/// The container's own end of that.
pub struct Inlet {
    pub assigns: mpsc::Receiver<Box<v1::Assign>>,
    pub recalls: watch::Receiver<Session>,
    pub keeper: mpsc::Sender<Order>,
}

impl Traffic {
    pub fn open(keeper: mpsc::Sender<Order>) -> (Self, Inlet) {
        let (assigns, recalls) = (mpsc::channel(MAX_ASSIGNS), watch::channel(Session::default()));
        let inlet = Inlet { assigns: assigns.1, recalls: recalls.1, keeper };
        let unaccepted = VecDeque::new();
        (Self { assigns: assigns.0, recalls: recalls.0, unaccepted, known: 0 }, inlet)
    }
}

impl Registry {
    fn with_traffic<T>(
        &self,
        container: ContainerId,
        action: impl FnOnce(&mut Traffic, Session) -> T,
    ) -> Option<T> {
        let table = &mut *self.table();
        Some(action(table.entries.get_mut(&container)?.tasks.as_mut()?, table.session))
    }

    pub fn assign(&self, assign: v1::Assign) {
        let Ok(container) = assign.container.parse() else { return };
        let is_taken = self.with_traffic(container, |traffic, _| {
            traffic.known = traffic.known.max(assign.accepted);
            while traffic.unaccepted.pop_front_if(|end| end.number <= assign.accepted).is_some() {}
            traffic.assigns.try_send(Box::new(assign)).is_ok()
        });
        if is_taken == Some(false) {
            let rule = "it was given more tasks than it can hold";
            self.stop(container, Decision::by_agent(Cause::Released, rule.into()));
        }
    }

    pub fn recall(&self, container: &str) {
        let Ok(container) = container.parse() else { return };
        self.with_traffic(container, |traffic, session| traffic.recalls.send_replace(session));
    }

    /// Passes on the ends that are new, and then the answer to a recall of the present stream's.
    pub(in crate::container) fn report(
        &self,
        container: ContainerId,
        mut ends: Vec<v1::TaskEnd>,
        answer: Option<(Session, Option<v1::AttemptId>)>,
    ) {
        self.with_traffic(container, |traffic, session| {
            ends.retain(|end| end.number > traffic.known);
            traffic.known = ends.last().map_or(traffic.known, |end| end.number);
            traffic.unaccepted.extend(ends.iter().cloned());
            let mut reports = split(container, ends);
            if let Some((_, running)) = answer.filter(|(asked, _)| *asked == session) {
                let ends = reports.pop().unwrap_or_default().ends;
                let container = container.to_string();
                reports.push(v1::TaskReport {
                    container,
                    ends,
                    recalled: true,
                    running,
                    beat: None,
                });
            }
            reports.into_iter().for_each(|it| drop(self.events.send(Event::Tasks(Arc::new(it)))));
        });
    }

    pub(in crate::container) fn beat(&self, container: ContainerId, beat: v1::TaskBeat) {
        let (container, beat) = (container.to_string(), Some(beat));
        let report = v1::TaskReport { container, beat, ..Default::default() };
        let _ = self.events.send(Event::Tasks(Arc::new(report)));
    }

    pub(in crate::container) fn has_unaccepted(&self, container: ContainerId) -> bool {
        self.with_traffic(container, |traffic, _| !traffic.unaccepted.is_empty()) == Some(true)
    }

    /// Encoded, for the journal.
    pub(in crate::container) fn unaccepted(&self, container: ContainerId) -> Vec<ByteBuf> {
        let encode = |end: &v1::TaskEnd| end.encode_to_vec().into();
        self.with_traffic(container, |traffic, _| traffic.unaccepted.iter().map(encode).collect())
            .unwrap_or_default()
    }
}

/// As many reports as it takes for each to fit a message.
pub fn split(
    container: ContainerId,
    ends: impl IntoIterator<Item = v1::TaskEnd>,
) -> Vec<v1::TaskReport> {
    let (mut reports, mut size) = (Vec::<v1::TaskReport>::new(), 0);
    for end in ends {
        size += end.encoded_len();
        match reports.last_mut().filter(|_| size <= REPORT_BYTES) {
            Some(report) => report.ends.push(end),
            None => {
                size = end.encoded_len();
                let (container, ends) = (container.to_string(), vec![end]);
                reports.push(v1::TaskReport { container, ends, ..Default::default() });
            }
        }
    }
    reports
}
