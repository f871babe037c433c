//! The keeper's connection to whichever agent is running, if any. It never blocks.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
};

use nix::poll::{PollFd, PollFlags, poll};

use crate::ipc::{
    Channel, Listener,
    journal::Entry,
    keeper::{Order, Outcome, Report},
};

pub struct Link<'a> {
    listener: &'a Listener,
    agent: Option<Channel<Report, Order>>,
}

impl<'a> Link<'a> {
    pub fn new(listener: &'a Listener) -> Self {
        Self { listener, agent: None }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.listener.0.as_fd()].into_iter().chain(self.agent.as_ref().map(AsFd::as_fd))
    }

    /// Whether a new connection has replaced the last.
    pub fn accept(&mut self) -> bool {
        self.listener.accept().map(|agent| self.agent = Some(agent)).is_ok()
    }

    pub fn receive(&mut self) -> Option<Order> {
        match self.agent.as_ref()?.receive() {
            Ok((order, _)) => return Some(order),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => self.agent = None,
        }
        None
    }

    /// An agent that cannot keep up is cut off. It connects again, and is told how things stand.
    pub fn send(&mut self, report: &Report) {
        self.agent.take_if(|agent| agent.send(report, &[]).is_err());
    }

    /// Tells the agent, and leaves the outcome in the journal in case it is not there to hear.
    /// If the disk will not take it, we stay to repeat it until the agent removes the journal.
    pub fn deliver(mut self, outcome: Outcome, journal: &File) {
        let report = Report::Ended(Box::new(outcome.clone()));
        self.accept();
        self.send(&report);
        if Entry::Ended(Box::new(outcome)).append_to(journal).is_ok() {
            return;
        }
        while journal.metadata().is_ok_and(|journal| journal.nlink() > 0) {
            let _ = poll(&mut [PollFd::new(self.listener.0.as_fd(), PollFlags::POLLIN)], 1000u16);
            if self.accept() {
                self.send(&report);
            }
        }
    }
}
