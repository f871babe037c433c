//! What a pool hears of the cluster, and of the partitions that its graphs have left on nodes.

use std::collections::BTreeSet;

use heddle_proto::{ApplicationId, NodeName, v1};

use super::{
    Pool, Survey,
    job::{Blame, Loss},
};

impl Pool {
    pub fn survey(&mut self, survey: Survey) {
        if std::mem::replace(&mut self.survey, survey).headroom != survey.headroom {
            self.stale.extend(&self.ramping);
        }
    }

    /// Its jobs that have edges.
    pub fn graphs(&self) -> &BTreeSet<ApplicationId> {
        &self.graphs
    }

    pub fn node_lost(&mut self, node: &NodeName) {
        for id in self.graphs.clone() {
            self.job(id).into_iter().for_each(|job| job.lose_all_on(node, Loss::Node));
        }
    }

    /// The nodes that are thought to hold a job's partitions, or to have held some.
    pub fn output_nodes(&self, id: ApplicationId) -> Vec<NodeName> {
        let vertices = self.jobs.get(&id).into_iter().flat_map(|job| &job.vertices);
        let nodes = vertices.flat_map(|vertex| vertex.outputs.nodes()).map(|(node, _)| node);
        nodes.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// The node holds nothing of the job.
    pub fn outputs_gone(&mut self, id: ApplicationId, node: &NodeName) {
        self.job(id).into_iter().for_each(|job| job.lose_all_on(node, Loss::Missing));
    }

    /// A consumer's node has tried for a while, so one report is enough.
    pub fn outputs_lost(&mut self, id: ApplicationId, lost: &v1::OutputsLost) {
        // To run them again where nobody can fetch from would be of no use.
        let (loss, blame) = match lost.certain {
            true => (Loss::Missing, Blame::Suspect),
            false => (Loss::Unreachable, Blame::Guilty),
        };
        let nodes = self.job(id).map(|job| job.lose(&lost.sites, loss)).unwrap_or_default();
        for node in nodes.into_iter().collect::<BTreeSet<_>>() {
            self.blame(id, &node, blame);
        }
    }
}
