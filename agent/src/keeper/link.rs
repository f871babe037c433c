//! The keeper's connection to whichever agent is running, if any. It never blocks.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, poll};
use rustix::net::{Shutdown, shutdown};

use crate::ipc::{
    Channel, Listener,
    journal::Entry,
    keeper::{Order, Outcome, Report},
    tasks::News,
};

pub struct Link<'a> {
    listener: &'a Listener,
    agent: Option<Channel<Report, Order>>,
}

impl<'a> Link<'a> {
    pub fn new(listener: &'a Listener) -> Self {
        Self { listener, agent: listener.accept().ok() }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.listener.0.as_fd()].into_iter().chain(self.agent.as_ref().map(AsFd::as_fd))
    }

    /// Whether a new connection has replaced the last.
    pub fn accept(&mut self) -> bool {
        self.listener.accept().map(|agent| self.agent = Some(agent)).is_ok()
    }

    pub fn receive(&mut self) -> Option<Order> {
        match self.agent.as_ref()?.receive_any() {
            Ok(order) => return Some(order),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => self.agent = None,
        }
        None
    }

    pub fn is_connected(&self) -> bool {
        self.agent.is_some()
    }

    /// Whether the agent has read most of what it was sent.
    pub fn has_room(&self) -> bool {
        self.agent.as_ref().is_some_and(|it| it.wait(PollFlags::POLLOUT, Some(Duration::ZERO)))
    }

    /// An agent that cannot keep up hears no more, though its orders still count. It connects
    /// again, and is told how things stand.
    pub fn send(&mut self, report: &Report) {
        if let Some(agent) = self.agent.as_ref().filter(|agent| agent.send_any(report).is_err()) {
            let _ = shutdown(agent, Shutdown::Write);
        }
    }

    /// Tells the agent, and leaves the outcome in the journal in case it is not there to hear.
    /// While the disk will not take it, we stay to repeat it, unless the agent removes the journal.
    pub fn deliver(mut self, outcome: Outcome, news: News, journal: &File) {
        let has_ends = !news.ends.is_empty();
        let (ends, ended) =
            (Entry::Ends(news.ends.clone()), Entry::Ended(Box::new(outcome.clone())));
        let note_ends = || !has_ends || ends.append_to(journal).is_ok();
        // They must be on disk by the time that the record is.
        let mut ends_noted = note_ends();
        let reports = [Report::Tasks(news), Report::Ended(Box::new(outcome))];
        let reports = &reports[usize::from(!has_ends)..];
        self.accept();
        reports.iter().for_each(|report| self.send(report));
        while !(ends_noted && ended.append_to(journal).is_ok())
            && journal.metadata().is_ok_and(|journal| journal.nlink() > 0)
        {
            let _ = poll(&mut [PollFd::new(self.listener.0.as_fd(), PollFlags::POLLIN)], 1000u16);
            if self.accept() {
                reports.iter().for_each(|report| self.send(report));
            }
            ends_noted = ends_noted || note_ends();
        }
    }
}
