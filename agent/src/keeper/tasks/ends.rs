//! The ends of tasks, kept until the scheduler has stored them, and sent in batches.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use heddle_proto::v1;
use prost::Message;
use serde_bytes::ByteBuf;

const MAX_BYTES: usize = 32 << 20;
/// How long an end may wait for company.
const LINGER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Ends {
    held: VecDeque<(u64, ByteBuf)>,
    bytes: usize,
    /// How many of the newest the present agent has not heard.
    unsent: usize,
    pub due: Option<Instant>,
}

impl Ends {
    /// Returns false if there should be no more.
    pub fn push(&mut self, end: &v1::TaskEnd) -> bool {
        let encoded = end.encode_to_vec();
        (self.bytes, self.unsent) = (self.bytes + encoded.len(), self.unsent + 1);
        self.held.push_back((end.number, encoded.into()));
        self.due.get_or_insert_with(|| Instant::now() + LINGER);
        self.bytes <= MAX_BYTES
    }

    pub fn accept(&mut self, through: u64) {
        while let Some((_, end)) = self.held.pop_front_if(|(number, _)| *number <= through) {
            self.bytes -= end.len();
        }
        self.unsent = self.unsent.min(self.held.len());
    }

    /// Once half of what it was given is done, more must be asked for.
    pub fn is_due(&self, queued: usize) -> bool {
        self.unsent > 0 && self.unsent >= queued || self.due.is_some_and(|at| at <= Instant::now())
    }

    pub fn postpone(&mut self, is_heard: bool) {
        self.due = is_heard.then(|| Instant::now() + LINGER);
    }

    pub fn repeat(&mut self) {
        self.unsent = self.held.len();
        self.due = (self.unsent > 0).then(Instant::now);
    }

    pub fn take_unsent(&mut self) -> Vec<ByteBuf> {
        let from = self.held.len() - std::mem::take(&mut self.unsent);
        self.due = None;
        self.held.range(from..).map(|(_, end)| end.clone()).collect()
    }
}
