//! Where live jobs' partitions are, as far as that is durable.
//!
//! Each vertex that produces any has one log, however many nodes and consumers read it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use heddle_proto::{
    ApplicationId,
    v1::{self, EdgeKind, TaskOutcome},
};
use tokio::sync::watch;

use super::lock;
use crate::cluster::Application;

/// Later news of a task replaces earlier.
pub type Log = Vec<v1::OutputSite>;

struct Producer {
    name: String,
    tasks: u64,
    log: watch::Sender<Log>,
}

/// Each job's producers, by the index of their first tasks.
#[derive(Default)]
pub struct Sites(Mutex<HashMap<ApplicationId, BTreeMap<u64, Vec<Producer>>>>);

impl Sites {
    pub fn open(&self, job: &Application) {
        let Some(options) = job.request.kind.graph() else { return };
        let with_data = options.edges.iter().filter(|edge| edge.kind() != EdgeKind::Order);
        let mut names: Vec<_> = with_data.map(|edge| &edge.from).collect();
        names.sort_unstable();
        let (mut producers, mut first) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for v1::Vertex { name, tasks, .. } in &options.vertices {
            if names.binary_search(&name).is_ok() {
                let (name, log) = (name.clone(), watch::Sender::default());
                // One without tasks shares its first index with the next.
                producers.entry(first).or_default().push(Producer { name, tasks: *tasks, log });
            }
            first += tasks;
        }
        if !producers.is_empty() {
            lock(&self.0).insert(job.id, producers);
        }
    }

    pub fn has(&self, job: ApplicationId) -> bool {
        lock(&self.0).contains_key(&job)
    }

    pub fn add<'a>(&self, job: ApplicationId, results: impl Iterator<Item = &'a v1::TaskResult>) {
        let jobs = lock(&self.0);
        let Some(producers) = jobs.get(&job) else { return };
        for site in results.filter_map(site_of) {
            if let Some((first, alike)) = producers.range(..=site.index).next_back()
                && let Some(producer) = alike.last().filter(|it| site.index - first < it.tasks)
            {
                producer.log.send_modify(|log| log.push(site));
            }
        }
    }

    /// Those who watch its logs see them close.
    pub fn close(&self, job: ApplicationId) {
        lock(&self.0).remove(&job);
    }

    pub fn watch(&self, job: ApplicationId, vertex: &str) -> Option<watch::Receiver<Log>> {
        let jobs = lock(&self.0);
        let producer = jobs.get(&job)?.values().flatten().find(|it| it.name == vertex)?;
        Some(producer.log.subscribe())
    }
}

fn site_of(result: &v1::TaskResult) -> Option<v1::OutputSite> {
    let node = match result.outcome() {
        TaskOutcome::Succeeded => result.node.clone(),
        TaskOutcome::OutputLost => String::new(),
        _ => return None,
    };
    let &v1::AttemptId { index, attempt, .. } = result.end.as_ref()?.id.as_ref()?;
    Some(v1::OutputSite { index, attempt, node })
}
