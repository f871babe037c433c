//! Plays the store's part, and checks what it is given.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::audit::Record;
use serde::{Serialize, de::DeserializeOwned};

use super::*;

#[derive(Default)]
pub struct Disk {
    pub applications: BTreeMap<ApplicationId, (Application, Spec)>,
    pub containers: BTreeMap<ContainerId, Container>,
    /// The first record to stand for each container.
    pub records: BTreeMap<ContainerId, Record>,
    /// The containers of which a node's own record has come.
    pub reported: BTreeSet<ContainerId>,
    pub jobs: BTreeMap<ApplicationId, JobPast>,
    /// Each task's one accepted result.
    pub accepted: BTreeMap<(ApplicationId, u64), v1::TaskOutcome>,
    drains: BTreeMap<NodeName, Drain>,
    heads: BTreeMap<Chain, Head>,
    starts: u32,
}

fn reread<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    ciborium::from_reader(&bytes[..]).unwrap()
}

impl Disk {
    pub fn live(&self) -> impl Iterator<Item = &Application> {
        self.applications.values().map(|(it, _)| it).filter(|it| it.end.is_none())
    }

    pub fn restart(&mut self) -> Past {
        self.starts += 1;
        let live = self.applications.values().filter(|(it, _)| it.end.is_none());
        let jobs = self.live().filter_map(|it| Some((it.id, self.jobs.get(&it.id)?.clone())));
        Past {
            start: self.starts.into(),
            epoch: self.starts - 1,
            live: live.map(reread).collect(),
            containers: self.containers.values().map(reread).collect(),
            drains: self.drains.clone().into_iter().collect(),
            jobs: jobs.collect(),
            heads: self.heads.clone(),
        }
    }

    /// For a caller with time to check that the write survives being stored.
    pub fn apply_reread(&mut self, write: &Write) {
        self.apply(reread(write));
    }

    pub fn apply(&mut self, write: Write) {
        match write {
            Write::Submitted(it, spec) => {
                assert!(self.applications.insert(it.id, (it, spec)).is_none())
            }
            Write::Changed(it) => {
                let has_containers = self.containers.values().any(|own| own.owner() == it.id);
                assert!(it.end.is_none() || !has_containers, "{} left containers behind", it.id);
                let (stored, _) = self.applications.get_mut(&it.id).unwrap();
                assert_eq!(stored.end, None, "{} changed after its end", it.id);
                *stored = it;
            }
            Write::Container(it) | Write::Noted(it) => {
                assert!(!self.records.contains_key(&it.id), "{} lives again", it.id);
                self.containers.insert(it.id, it);
            }
            Write::Unplaced(id) => assert!(self.containers.remove(&id).is_some()),
            Write::Record { author, sealed, ends } => {
                let id = sealed.record.container;
                if author.is_some() {
                    self.reported.insert(id);
                } else {
                    let head = self.heads.entry(sealed.link.chain).or_default();
                    assert_eq!(sealed.link.previous, head.hash, "the scheduler's chain is broken");
                    *head = sealed.head();
                }
                if ends {
                    self.containers.remove(&id);
                    let earlier = self.records.insert(id, sealed.record.clone());
                    assert!(earlier.is_none(), "{id} ended twice");
                }
            }
            Write::Drain(node, Some(drain)) => drop(self.drains.insert(node, drain)),
            Write::Drain(node, None) => drop(self.drains.remove(&node)),
            Write::Specs(job, specs) => self.jobs.entry(job).or_default().specs = specs,
            Write::Resumed { .. } => {}
            Write::Tasks(job, tasks) => {
                assert_eq!(tasks.first_index, self.tasks_of(job), "{job} has a gap or an overlap");
                self.jobs.entry(job).or_default().tasks.push(v1::AddTasksRequest::clone(&tasks));
            }
            Write::Results { job, first, results } => {
                assert_eq!(first, self.jobs.entry(job).or_default().results.len() as u64);
                results.iter().for_each(|result| self.accept(job, result));
            }
            Write::Handed { job, container, indexes } => {
                let handed = indexes.into_iter().map(|index| (index, container));
                self.jobs.entry(job).or_default().handed.extend(handed);
            }
        }
    }

    fn accept(&mut self, job: ApplicationId, result: &v1::TaskResult) {
        let index = result.end.as_ref().unwrap().id.as_ref().unwrap().index;
        use v1::TaskOutcome::{Killed, OutputLost, Retried, Succeeded};
        let stood = match result.outcome() {
            // A copy that was outrun ends after its task.
            Killed => self.accepted.get(&(job, index)).copied().filter(|it| *it != Succeeded),
            Retried => self.accepted.get(&(job, index)).copied(),
            OutputLost => {
                assert_eq!(self.accepted.remove(&(job, index)), Some(Succeeded));
                None
            }
            outcome => self.accepted.insert((job, index), outcome),
        };
        assert_eq!(stood, None, "task {index} of {job} had its result");
        self.jobs.entry(job).or_default().results.push(result.clone());
    }

    pub fn tasks_of(&self, job: ApplicationId) -> u64 {
        let batches = self.jobs.get(&job).into_iter().flat_map(|past| &past.tasks);
        batches.map(|it| it.tasks.len() as u64 + it.range.map_or(0, |range| range.count)).sum()
    }
}
