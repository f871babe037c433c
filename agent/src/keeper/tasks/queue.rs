//! The tasks that wait their turn, and the command that each stands for.

use std::{
    collections::{HashSet, VecDeque},
    os::unix::ffi::OsStrExt,
    rc::Rc,
};

use serde_bytes::ByteBuf;

use crate::ipc::{
    keeper::Program,
    tasks::{Batch, Job, Task, TaskId},
};

const MAX_BYTES: usize = 64 << 20;
/// More than the kernel passes to a program, so a command that is filled this far cannot start.
const MAX_FILLED: usize = 6 << 20;
/// How many started tasks are remembered, against an order that comes twice.
const MEMORY: usize = 16_384;

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<(Rc<Job>, Task)>,
    bytes: usize,
    started: VecDeque<TaskId>,
    /// Both of those.
    known: HashSet<TaskId>,
}

fn id(job: &Job, task: &Task) -> TaskId {
    (job.id, task.index, task.attempt)
}

fn weight(task: &Task) -> usize {
    256 + task.item.len() + task.inline.iter().map(|file| file.data.len()).sum::<usize>()
}

impl Queue {
    /// Returns false if it is now too long.
    pub fn add(&mut self, batch: Batch) -> bool {
        let job = Rc::new(batch.job);
        for task in batch.tasks {
            if self.known.insert(id(&job, &task)) {
                self.bytes += weight(&task);
                self.waiting.push_back((Rc::clone(&job), task));
            }
        }
        self.bytes <= MAX_BYTES
    }

    pub fn next(&mut self) -> Option<(Rc<Job>, Task)> {
        let (job, task) = self.waiting.pop_front()?;
        self.bytes -= weight(&task);
        self.started.push_back(id(&job, &task));
        if self.started.len() > MEMORY {
            self.started.pop_front().map(|oldest| self.known.remove(&oldest));
        }
        Some((job, task))
    }

    /// What is dropped may be given again.
    pub fn clear(&mut self) {
        for (job, task) in self.waiting.drain(..) {
            self.known.remove(&id(&job, &task));
        }
        self.bytes = 0;
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }
}

pub fn command(job: &Job, task: &Task, fixed: &[ByteBuf]) -> Program {
    let mut inserted = 0;
    let fill = |word: &ByteBuf| {
        let (mut filled, mut from) = (Vec::new(), 0);
        for at in memchr::memmem::find_iter(word, b"{}").filter(|_| job.takes_item) {
            if inserted > MAX_FILLED {
                break;
            }
            inserted += task.item.len();
            filled.extend(word[from..at].iter().chain(task.item.iter()));
            from = at + 2;
        }
        filled.extend(&word[from..]);
        ByteBuf::from(filled)
    };
    let own = [
        format!("HEDDLE_JOB={}", job.id).into_bytes(),
        format!("HEDDLE_TASK_INDEX={}", job.place_of(task)).into_bytes(),
        format!("HEDDLE_ATTEMPT={}", task.attempt).into_bytes(),
        [b"HEDDLE_ITEM=", &task.item[..]].concat(),
    ];
    let Program { command, environment } = &job.program;
    let (command, environment) = (command.iter().map(fill).collect(), environment.clone());
    let mut program = Program { command, environment };
    fixed.iter().for_each(|variable| program.fix(variable));
    own.iter().for_each(|variable| program.fix(variable));
    if let Some(inputs) = &task.inputs {
        program.fix(&[b"HEDDLE_INPUTS=", inputs.path.as_os_str().as_bytes()].concat());
    }
    program
}

#[cfg(test)]
mod tests {
    use heddle_proto::ApplicationId;

    use super::*;

    fn batch(indexes: &[u64]) -> Batch {
        let command = ["a{}b{}", "{", "{}"].map(ByteBuf::from).into();
        let job = Job {
            id: ApplicationId { cluster: 1, sequence: 1 },
            vertex: String::new(),
            program: Program { command, environment: Vec::new() },
            takes_item: true,
            shown: Vec::new(),
            timeout: None,
            outputs: Vec::new(),
            secrets: Vec::new(),
            names: Vec::new(),
            added: Vec::new(),
            session: None,
            silence: None,
            wiring: None,
        };
        let task = |&index| {
            let item = ByteBuf::from("x {}");
            Task {
                index,
                attempt: 1,
                item,
                inline: vec![],
                added: vec![],
                setback: None,
                inputs: None,
            }
        };
        Batch { job, tasks: indexes.iter().map(task).collect() }
    }

    #[test]
    fn a_task_is_taken_once_unless_it_was_dropped() {
        let mut queue = Queue::default();
        assert!(queue.add(batch(&[0, 1])) && queue.add(batch(&[0, 1, 2])));
        assert_eq!((queue.next().unwrap().1.index, queue.len()), (0, 2));
        queue.clear();
        queue.add(batch(&[0, 2]));
        assert_eq!((queue.next().unwrap().1.index, queue.len()), (2, 0));
    }

    #[test]
    fn the_item_fills_every_place_and_is_not_read_again() {
        let Batch { job, tasks } = batch(&[0]);
        let expected = ["ax {}bx {}", "{", "x {}"].map(ByteBuf::from);
        assert_eq!(command(&job, &tasks[0], &[]).command, expected);
    }

    #[test]
    fn many_places_for_a_large_item_exhaust_nothing() {
        let Batch { mut job, mut tasks } = batch(&[0]);
        job.program.command = vec![ByteBuf::from("{}".repeat(10)); 100];
        (job.outputs, tasks[0].item) = (vec!["{}".repeat(500)], vec![b'a'; 64 << 10].into());
        let size: usize = command(&job, &tasks[0], &[]).command.iter().map(|it| it.len()).sum();
        assert!((MAX_FILLED..2 * MAX_FILLED).contains(&size), "{size}");
        assert!((4096..64 << 10).contains(&job.globs(&tasks[0])[0].len()));
    }
}
