//! Where the partitions of a job's tasks are, and what is run again when they are lost.

use std::{collections::BTreeMap, sync::Arc};

use heddle_proto::{NodeName, v1};

use super::{
    Job,
    blame::MAX_LOSSES,
    task::{TaskState, Tries},
};

/// One entry for each task that has succeeded, however many read it.
#[derive(Default)]
pub struct Outputs {
    by_task: BTreeMap<u64, Output>,
    /// How many bytes each node holds.
    by_node: BTreeMap<Arc<NodeName>, u64>,
    /// Those that are lost, but that no task needs so far.
    gone: BTreeMap<u64, Loss>,
}

pub struct Output {
    pub node: Arc<NodeName>,
    pub bytes: u64,
    attempt: u32,
    /// In case the task runs again.
    pub tries: Tries,
}

#[derive(Clone, Copy)]
pub enum Loss {
    Node,
    /// The node has not got it whole.
    Missing,
    /// The node does not answer those who ask for it.
    Unreachable,
}

impl Outputs {
    pub fn get(&self, index: u64) -> Option<&Output> {
        self.by_task.get(&index)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&NodeName, u64)> {
        self.by_node.iter().map(|(node, bytes)| (&**node, *bytes))
    }

    pub fn add(&mut self, id: &v1::AttemptId, node: NodeName, bytes: u64, tries: Tries) {
        let entry = self.by_node.entry(node.into());
        let node = entry.key().clone();
        let sum = entry.or_default();
        *sum = sum.saturating_add(bytes);
        self.by_task.insert(id.index, Output { node, bytes, attempt: id.attempt, tries });
    }

    pub fn remove(&mut self, index: u64) -> Option<Output> {
        self.gone.remove(&index);
        let output = self.by_task.remove(&index)?;
        self.by_node
            .entry(output.node.clone())
            .and_modify(|it| *it = it.saturating_sub(output.bytes));
        Some(output)
    }
}

impl Loss {
    fn cause(self) -> &'static str {
        match self {
            Self::Node => "node_lost",
            Self::Missing => "output_missing",
            Self::Unreachable => "output_unreachable",
        }
    }
}

impl Job {
    pub fn lose_all_on(&mut self, node: &NodeName, loss: Loss) {
        let all = self.vertices.iter_mut().map(|vertex| &mut vertex.outputs);
        for Outputs { by_task, gone, .. } in all.filter(|it| it.by_node.contains_key(node)) {
            let there = by_task.iter().filter(|(_, output)| *output.node == *node);
            gone.extend(there.map(|(index, _)| (*index, loss)));
        }
        self.rerun_what_is_needed();
    }

    /// Returns the nodes that should have had them. News of an earlier attempt changes nothing.
    pub fn lose(&mut self, sites: &[v1::OutputSite], loss: Loss) -> Vec<Arc<NodeName>> {
        let mut nodes = Vec::new();
        for site in sites {
            let Some(at) = self.vertex_of(site.index) else { continue };
            let Outputs { by_task, gone, .. } = &mut self.vertices[at].outputs;
            if let Some(output) = by_task.get(&site.index).filter(|it| it.attempt == site.attempt) {
                gone.insert(site.index, loss);
                nodes.push(output.node.clone());
            }
        }
        self.rerun_what_is_needed();
        nodes
    }

    /// Goes backwards, because a task that runs again needs its own inputs again.
    fn rerun_what_is_needed(&mut self) {
        for at in (0..self.vertices.len()).rev() {
            let gone = self.vertices[at].outputs.gone.iter().map(|(index, loss)| (*index, *loss));
            let needed: Vec<_> = gone.filter(|(index, _)| self.is_needed(at, *index)).collect();
            needed.into_iter().for_each(|(index, loss)| self.rerun(at, index, loss));
        }
    }

    fn is_needed(&self, at: usize, index: u64) -> bool {
        self.vertices[at].sinks.iter().filter(|link| link.has_data()).any(|link| {
            let consumers = &self.vertices[link.vertex];
            match link.is_paired() {
                true => consumers.state_of(self.partner(at, index, link)) != TaskState::Over,
                false => !consumers.is_done(),
            }
        })
    }

    fn rerun(&mut self, at: usize, index: u64, loss: Loss) {
        let Some(output) = self.vertices[at].outputs.get(index) else { return };
        let result = v1::TaskResult {
            outcome: v1::TaskOutcome::OutputLost.into(),
            end: Some(self.bare_end(index, output.attempt)),
            node: output.node.to_string(),
            cause: loss.cause().into(),
            ..Default::default()
        };
        if output.tries.losses >= MAX_LOSSES {
            let task = self.name_task(at, index);
            self.doom.get_or_insert(format!("{task} or its output was lost {MAX_LOSSES} times"));
        }
        self.accept(result);
    }
}
