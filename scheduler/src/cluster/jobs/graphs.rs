//! What a job with vertices needs of the cluster: sizes, and news of the nodes that hold partitions.

use std::collections::BTreeSet;

use heddle_proto::{
    ApplicationId, ContainerId, NodeName,
    v1::{self, scheduler_message},
};

use crate::{
    cluster::{
        Application, Cluster, FinalStatus, Graph, Heritage, JobPast, Kind, Output, Refusal,
        Request, Spec, Write,
    },
    reuse::{Shape, TaskRefusal},
    rm::Size,
};

/// How many inherited results are stored together.
const BATCH: usize = 64;

/// A vertex that says nothing of where it should be goes where its job would.
fn place_of<'a>(vertex: &'a v1::Vertex, request: &'a Request) -> &'a v1::Place {
    vertex.place.as_ref().filter(|place| **place != v1::Place::default()).unwrap_or(&request.place)
}

impl Cluster {
    /// Refuses a vertex that could never run, and caps the memory of each.
    pub(in crate::cluster) fn admit_graph(
        &self,
        request: &mut Request,
        specs: &[Spec],
    ) -> Result<(), Refusal> {
        let Some(mut options) = request.kind.graph().cloned() else { return Ok(()) };
        let (mut tasks, most) = (0u64, self.config.reuse.max_tasks);
        for (vertex, spec) in options.vertices.iter_mut().zip(specs) {
            tasks = tasks.saturating_add(vertex.tasks);
            let (asked, place) =
                (Size::from_wire(spec.resources, &spec.counts), place_of(vertex, request));
            let capped = match tasks > most {
                true => Err(TaskRefusal::TooMany(most).into()),
                false => self.check_size(&request.queue, &asked, place).and_then(|()| {
                    self.cap(vertex.max_memory_bytes, &request.queue, &asked, place)
                }),
            };
            vertex.max_memory_bytes = capped.map_err(|refusal| refusal.of_vertex(&vertex.name))?;
        }
        request.kind = Kind::Job(options.into());
        Ok(())
    }

    /// Stores what a new job has besides its request, and starts it.
    pub(in crate::cluster) fn open_job(&mut self, id: ApplicationId, graph: Graph) {
        let Graph { specs, heritage } = graph;
        let (mut results, mut is_stale) = (Vec::new(), false);
        self.effects.writes.extend((!specs.is_empty()).then(|| Write::Specs(id, specs.clone())));
        if let Some(Heritage { from, results: inherited, has_partitions, .. }) = heritage {
            for (first, batch) in (0..).step_by(BATCH).zip(inherited.chunks(BATCH)) {
                let results = batch.iter().cloned().map(Into::into).collect();
                self.effects.writes.push(Write::Results { job: id, first, results });
            }
            self.effects.writes.push(Write::Resumed { job: id, from });
            (results, is_stale) = (inherited, !has_partitions);
        }
        self.take_on(id, JobPast { specs, results, ..JobPast::default() });
        if is_stale && let Some(pool) = self.pool(id) {
            pool.output_nodes(id).iter().for_each(|node| pool.outputs_gone(id, node));
        }
    }

    /// One for each vertex, or else one for the job as a whole.
    pub(super) fn shapes(&self, id: ApplicationId) -> Vec<Shape> {
        let Some(live) = self.applications.get(&id) else { return Vec::new() };
        let Application { request, size, .. } = &live.application;
        let shape = |spec: &Spec, asked, size, place: &v1::Place| {
            let racks = place.nodes.iter().filter_map(|node| Some(self.rack(&node.parse().ok()?)));
            let near = racks.filter(|rack| !rack.is_empty()).map(Into::into).collect();
            Shape {
                spec: spec.0.clone(),
                asked,
                size,
                place: place.clone(),
                near,
                unfit: Vec::new(),
            }
        };
        let Some(options) = request.kind.graph() else {
            return vec![shape(&live.spec, request.asked, *size, &request.place)];
        };
        let with_data = options.edges.iter().filter(|edge| edge.kind() != v1::EdgeKind::Order);
        let producers: BTreeSet<_> = with_data.map(|edge| &edge.from).collect();
        let unfit = if producers.is_empty() { Vec::new() } else { self.without_shuffle() };
        let shapes = options.vertices.iter().zip(&live.vertices).map(|(vertex, spec)| {
            let size = self.rm.size_for(&Size::from_wire(spec.resources, &spec.counts));
            let own = shape(spec, spec.resources.into(), size.resources, place_of(vertex, request));
            if producers.contains(&vertex.name) {
                Shape { unfit: unfit.clone(), ..own }
            } else {
                own
            }
        });
        shapes.collect()
    }

    /// None if no node has one, so that a task is tried and its node says what is wrong.
    fn without_shuffle(&self) -> Vec<NodeName> {
        let open = self.nodes.iter().filter(|(_, node)| node.is_open()).map(|(name, _)| name);
        let (with, without): (Vec<_>, Vec<_>) =
            open.partition(|name| self.shuffle_address(name).is_some());
        without.into_iter().filter(|_| !with.is_empty()).cloned().collect()
    }

    /// A job from before a restart, or a resumed one, counts on nodes that may never come back.
    pub(super) fn look_for_outputs(&mut self, id: ApplicationId) {
        for name in self.pool(id).map(|pool| pool.output_nodes(id)).unwrap_or_default() {
            match self.nodes.get(&name).map(|node| node.is_member()) {
                Some(true) => {}
                Some(false) => self.pool(id).into_iter().for_each(|it| it.outputs_gone(id, &name)),
                None => self.listen_for(&name),
            }
        }
    }

    fn graph_jobs(&self) -> impl Iterator<Item = &Application> {
        let ids = self.jobs.pools.values().flat_map(|pool| pool.graphs());
        ids.filter_map(|id| self.application(*id))
    }

    /// The node is lost, or has left, and its partitions with it.
    pub(in crate::cluster) fn pool_node_lost(&mut self, name: &NodeName) {
        let pools = self.jobs.pools.iter().filter(|(_, pool)| !pool.graphs().is_empty());
        for owner in pools.map(|(owner, _)| *owner).collect::<Vec<_>>() {
            self.pool(owner).into_iter().for_each(|pool| pool.node_lost(name));
        }
    }

    /// A node that has just joined has data of these applications, and of no others.
    pub(in crate::cluster) fn take_holding(&mut self, name: &NodeName, held: &[ApplicationId]) {
        let jobs = self.graph_jobs().map(|job| (job.id, held.contains(&job.origin())));
        for (id, is_held) in jobs.collect::<Vec<_>>() {
            if !is_held {
                self.pool(id).into_iter().for_each(|pool| pool.outputs_gone(id, name));
            } else if let Some(live) = self.applications.get_mut(&id) {
                // Perhaps at an earlier scheduler's word.
                live.holders.insert(name.clone());
            }
        }
    }

    pub(in crate::cluster) fn take_loss(&mut self, name: &NodeName, lost: &v1::OutputsLost) {
        if let Ok(id) = lost.job.parse()
            && self.nodes_of(id).any(|node| node == name)
            && let Some(pool) = self.pool(id)
        {
            pool.outputs_lost(id, lost);
        }
    }

    /// The node of each container that holds some of a job's tasks.
    pub fn nodes_of(&self, id: ApplicationId) -> impl Iterator<Item = &NodeName> {
        self.job_containers(id).into_iter().filter_map(|id| Some(self.container(id)?.node()))
    }

    /// Where a node serves partitions.
    pub fn shuffle_address(&self, node: &NodeName) -> Option<&String> {
        self.nodes.get(node)?.offer.as_ref()?.services.get("shuffle")
    }

    /// Says whose partitions an assignment reads and writes, and notes who will then hold some.
    pub(super) fn complete(&mut self, container: ContainerId, assign: &mut v1::Assign) {
        let Some(wiring) = &mut assign.wiring else { return };
        let Some(live) = assign.job.parse().ok().and_then(|id| self.applications.get_mut(&id))
        else {
            return;
        };
        let node = self.containers.get(&container).map(|it| it.node().clone());
        wiring.owner = live.application.origin().to_string();
        live.holders.extend(node.filter(|_| wiring.inputs.len() + wiring.outputs.len() > 0));
    }

    /// A job that succeeded is never resumed, so its partitions can go now. Any node that misses
    /// this is told when it next says what it holds.
    pub(in crate::cluster) fn drop_partitions(
        &mut self,
        job: &Application,
        holders: impl IntoIterator<Item = NodeName>,
    ) {
        if job.final_status() != Some(FinalStatus::Succeeded) {
            return;
        }
        for node in holders {
            if self.is_connected(&node) {
                let ids = vec![job.origin().to_string()];
                let order = scheduler_message::Kind::Ended(v1::Applications { ids });
                self.effects.outputs.push(Output::Send(node, order.into()));
            }
        }
    }
}
