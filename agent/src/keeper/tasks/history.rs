//! What the record will say of a container's tasks.

use heddle_proto::{
    ApplicationId,
    audit::{Attempt, Dirt, TaskRun, Tasks},
    text,
};

/// At each end of the list.
const RUNS: usize = 1000;
const DIRTIERS: usize = 16;
/// How many of the things that a task left are named.
const NAMED: usize = 4;

#[derive(Default)]
pub struct History {
    pub tasks: Tasks,
}

impl History {
    pub fn ran(&mut self, job: ApplicationId, index: u64) {
        let Tasks { count, ran, .. } = &mut self.tasks;
        *count += 1;
        match ran.last_mut() {
            Some(run) if run.job == job && run.first.checked_add(run.count) == Some(index) => {
                run.count += 1;
            }
            _ => ran.push(TaskRun { job, first: index, count: 1 }),
        }
        if ran.len() > 2 * RUNS {
            ran.remove(RUNS);
        }
    }

    pub fn dirtied(&mut self, task: Attempt, left: String, retired: bool) {
        self.tasks.dirtied.truncate(DIRTIERS);
        self.tasks.dirtied.push(Dirt { task, left, retired });
    }
}

/// What one task left behind.
#[derive(Default)]
pub struct Left {
    named: Vec<String>,
    others: usize,
    /// Some of it cannot be cleaned away.
    pub is_lasting: bool,
}

impl Left {
    pub fn note(&mut self, thing: impl FnOnce() -> String) {
        if self.named.len() < NAMED {
            self.named.push(text::line(&text::shorten(&thing(), 200)));
        } else {
            self.others += 1;
        }
    }

    pub fn note_processes(&mut self, count: usize) {
        if count > 0 {
            self.note(|| processes(count));
        }
    }

    pub fn note_lasting(&mut self, thing: String) {
        self.named.insert(0, text::line(&text::shorten(&thing, 300)));
        self.is_lasting = true;
    }

    pub fn phrase(&self) -> Option<String> {
        let more = (self.others > 0).then(|| format!("{} more", self.others));
        match &self.named.iter().cloned().chain(more).collect::<Vec<_>>()[..] {
            [] => None,
            [only] => Some(only.clone()),
            [most @ .., last] => Some(format!("{} and {last}", most.join(", "))),
        }
    }
}

pub fn processes(count: usize) -> String {
    format!("{count} process{}", if count == 1 { "" } else { "es" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_keeps_both_of_its_ends() {
        let (mut history, job) = (History::default(), ApplicationId { cluster: 1, sequence: 1 });
        for index in (0..9000).filter(|index| index % 3 != 2) {
            history.ran(job, index);
            let attempt = Attempt { job, index, attempt: 1, item: None, vertex: None };
            history.dirtied(attempt, String::new(), false);
        }
        let Tasks { count, ran, dirtied, .. } = history.tasks;
        let firsts = [0, 999, 1000, 1999].map(|place| ran[place].first);
        assert_eq!((count, ran.len(), firsts), (6000, 2000, [0, 2997, 6000, 8997]));
        assert_eq!((dirtied.len(), dirtied[16].task.index), (17, 8998));
    }
}
