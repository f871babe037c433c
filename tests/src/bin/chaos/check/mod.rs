//! The checker: a pure function from evidence to complaints.

mod daemons;
mod jobs;
mod records;

use std::fmt;

use crate::evidence::Evidence;

/// What is demanded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    JobsEnd,
    OneResult,
    RightResult,
    OneRecord,
    RightRecord,
    ChainsVerify,
    NoFalseKill,
    NoProcess,
    NoCgroup,
    NoMount,
    NoDescriptor,
    NoDirectory,
    NoCrash,
    WholeAgain,
    FlatMemory,
}

impl Rule {
    pub const ALL: [(Self, &str); 15] = [
        (Self::JobsEnd, "every acknowledged job ended"),
        (Self::OneResult, "each task has one accepted result, of an attempt that ran"),
        (Self::RightResult, "each client got the right exit code, output and files"),
        (Self::OneRecord, "every container has one record"),
        (Self::RightRecord, "every record is correct"),
        (Self::ChainsVerify, "the chains verify"),
        (Self::NoFalseKill, "no container within its limit was killed for memory"),
        (Self::NoProcess, "no process leaked"),
        (Self::NoCgroup, "no cgroup leaked"),
        (Self::NoMount, "no mount leaked"),
        (Self::NoDescriptor, "no descriptor leaked"),
        (Self::NoDirectory, "no directory leaked"),
        (Self::NoCrash, "no daemon crashed"),
        (Self::WholeAgain, "the leader, the standby and every node are back at work"),
        (Self::FlatMemory, "the daemons' memory is flat"),
    ];
}

pub struct Complaint {
    pub rule: Rule,
    pub text: String,
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{:?}: {}", self.rule, self.text.replace('\n', " ")))
    }
}

#[derive(Default)]
struct Complaints(Vec<Complaint>);

impl Complaints {
    fn add(&mut self, rule: Rule, text: String) {
        self.0.push(Complaint { rule, text });
    }
}

pub fn check(evidence: &Evidence) -> Vec<Complaint> {
    let mut complaints = Complaints::default();
    jobs::check(evidence, &mut complaints);
    records::check(evidence, &mut complaints);
    daemons::check(evidence, &mut complaints);
    complaints.0
}
