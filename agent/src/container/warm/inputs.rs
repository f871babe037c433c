//! Brings a task's partitions to its container, before the keeper hears of the task. So its timeout
//! does not count the wait, and a recall or a kill only has to drop a future.
//!
//! They lie with the container's added files, and stay the agent's. Each vertex has one folder for
//! what is broadcast. A task that has partitions of its own gets another, with links to those.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Instant,
};

use heddle_proto::{
    ApplicationId, Bytes, Cause,
    v1::{self, EdgeKind},
};

use super::staging;
use crate::{
    container::{Node, seat::Seat},
    error::{Context, OsError},
    ipc::{
        journal::Plan,
        keeper::{Decision, Unstarted},
        tasks::{Inputs, Job},
    },
    shuffle::{Errand, Nest, Sites, Trouble, Want},
    threads::{in_background, lock},
};

/// Tasks are fetched for together while they need no more partitions than this in all.
const TOGETHER: u64 = 64;

pub struct Pantry<'a> {
    node: &'a Arc<Node>,
    plan: &'a Plan,
    /// By job and name.
    vertices: Mutex<HashMap<(ApplicationId, String), Arc<Vertex>>>,
    /// The folders of tasks that the keeper may have.
    lent: Mutex<Vec<Lent>>,
}

struct Vertex {
    owner: ApplicationId,
    /// One for each of its inputs.
    sources: Vec<Arc<Sites>>,
    shared: PathBuf,
    /// What is in that folder.
    broadcast: Vec<PathBuf>,
    size: Bytes,
}

struct Lent {
    task: v1::AttemptId,
    folder: PathBuf,
    is_recalled: bool,
}

/// What the task at `place` in its vertex needs that no other does.
fn own_wants(wire: &v1::Wiring, place: u64, nest: usize) -> impl Iterator<Item = Want> {
    wire.inputs.iter().enumerate().flat_map(move |(source, input)| {
        let (producers, partition) = match input.kind() {
            EdgeKind::ScatterGather => (0..input.tasks, place),
            EdgeKind::OneToOne => (place..place + 1, 0),
            _ => (0..0, 0),
        };
        producers.map(move |producer| Want { source, producer, partition, nest })
    })
}

fn shared_wants(wire: &v1::Wiring) -> impl Iterator<Item = Want> {
    let broadcast =
        wire.inputs.iter().enumerate().filter(|(_, it)| it.kind() == EdgeKind::Broadcast);
    broadcast.flat_map(|(source, input)| {
        (0..input.tasks).map(move |producer| Want { source, producer, partition: 0, nest: 0 })
    })
}

impl<'a> Pantry<'a> {
    pub fn new(node: &'a Arc<Node>, plan: &'a Plan) -> Self {
        Self { node, plan, vertices: Mutex::default(), lent: Mutex::default() }
    }

    /// How many of the tasks to fetch for in one go: the first, and then those that wait for nothing.
    pub fn serves_at_once(&self, assign: &v1::Assign) -> usize {
        let Some(wire) = assign.wiring.as_ref().filter(|wire| !wire.inputs.is_empty()) else {
            return usize::MAX;
        };
        let known = |job| lock(&self.vertices).get(&(job, assign.vertex.clone())).cloned();
        let Some(vertex) = assign.job.parse().ok().and_then(known) else { return 1 };
        let mut room = TOGETHER;
        let is_at_hand = |task: &&v1::AssignedTask| {
            own_wants(wire, task.index.saturating_sub(wire.first_index), 0).all(|want| {
                room = room.saturating_sub(1);
                room > 0 && vertex.sources.get(want.source).is_some_and(|it| it.has(want.producer))
            })
        };
        assign.tasks.iter().take_while(is_at_hand).count().max(1)
    }

    pub async fn serve(
        &self,
        seat: Seat,
        job: &Job,
        owner: ApplicationId,
        wire: &v1::Wiring,
        tasks: &[v1::AssignedTask],
    ) -> Result<Vec<Inputs>, Unstarted> {
        let (Self { node, plan, .. }, began) = (self, Instant::now());
        let top = staging::top(node, plan, seat);
        let known = lock(&self.vertices).get(&(job.id, job.vertex.clone())).cloned();
        let vertex = match known {
            Some(vertex) => vertex,
            None => self.begin(&top, job, owner, wire).await?,
        };
        if wire.inputs.is_empty() {
            return Ok(Vec::new());
        }
        let limit = node.config.containers.work_dir_limit.map(|it| it.saturating_sub(vertex.size));
        let nests: Vec<_> = tasks.iter().map(|_| Nest::new(&top, wire, limit)).collect();
        let places = tasks.iter().map(|task| task.index.saturating_sub(wire.first_index));
        let wants = places.enumerate().flat_map(|(nest, place)| own_wants(wire, place, nest));
        self.gather(job, owner, wire, &vertex.sources, &nests, wants.collect()).await?;
        if !vertex.broadcast.is_empty() && nests.iter().any(|nest| nest.is_made()) {
            let (vertex, nests) = (Arc::clone(&vertex), nests.clone());
            let link = move |_: &_| nests.iter().try_for_each(|nest| vertex.link_into(nest));
            node.on_disk(link).await.doing("link what was broadcast")?;
        }

        let (inside, took) = (staging::top_inside(node, plan, seat), began.elapsed());
        let lend = |(task, nest): (&v1::AssignedTask, Arc<Nest>)| {
            let own = nest.keep();
            let name = own.as_ref().unwrap_or(&vertex.shared).file_name().unwrap_or_default();
            let inputs = Inputs { path: inside.join(name), size: vertex.size + nest.size(), took };
            let task = super::reports::id((job.id, task.index, task.attempt));
            lock(&self.lent).extend(own.map(|folder| Lent { task, folder, is_recalled: false }));
            inputs
        };
        Ok(tasks.iter().zip(nests).map(lend).collect())
    }

    /// For the first of a vertex's tasks in this container.
    async fn begin(
        &self,
        top: &Path,
        job: &Job,
        owner: ApplicationId,
        wire: &v1::Wiring,
    ) -> Result<Arc<Vertex>, Unstarted> {
        let node = self.node;
        let is_over = |_: &_, vertex: &mut Arc<Vertex>| !node.shuffle.holds(vertex.owner);
        let over =
            lock(&self.vertices).extract_if(is_over).map(|(_, it)| it.shared.clone()).collect();
        remove(over);

        let shared = top.join(format!("inputs.{}.{}", job.id, job.vertex));
        let start = {
            let (node, secret) = (Arc::clone(node), wire.secret.clone());
            let (top, shared) = (top.to_owned(), shared.clone());
            move |_: &_| {
                node.services.start_application(owner, &secret)?;
                staging::claim(&top).map(|()| shared.exists())
            }
        };
        // It appears whole, so one that an earlier agent made is kept.
        let is_fetched = node.on_disk(start).await.doing("make room for partitions")?;
        let sources: Vec<_> = wire.inputs.iter().map(|it| node.shuffle.sites(job.id, it)).collect();
        let nest = Nest::new(top, wire, node.config.containers.work_dir_limit);
        if !is_fetched {
            let nests = std::slice::from_ref(&nest);
            self.gather(job, owner, wire, &sources, nests, shared_wants(wire).collect()).await?;
        }
        let mut vertex = Vertex { owner, sources, shared, broadcast: Vec::new(), size: Bytes(0) };
        let settle = move |_: &_| {
            if !is_fetched {
                nest.move_to(&vertex.shared)?;
            }
            vertex.take_stock().map(|()| Arc::new(vertex))
        };
        let vertex = node.on_disk(settle).await.doing("prepare $HEDDLE_INPUTS")?;
        lock(&self.vertices).insert((job.id, job.vertex.clone()), Arc::clone(&vertex));
        Ok(vertex)
    }

    async fn gather(
        &self,
        job: &Job,
        owner: ApplicationId,
        wire: &v1::Wiring,
        sources: &[Arc<Sites>],
        nests: &[Arc<Nest>],
        wants: Vec<Want>,
    ) -> Result<(), Unstarted> {
        let errand = Errand {
            job: job.id,
            owner,
            secret: wire.secret.clone(),
            consumer: job.vertex.clone(),
            sources: sources.to_vec(),
            nests: nests.to_vec(),
        };
        self.node.shuffle.gather(errand, wants).await.map_err(|trouble| match trouble {
            Trouble::TooLarge => {
                let limit = self.node.config.containers.work_dir_limit.unwrap_or_default();
                let rule =
                    format!("its inputs passed the node's limit of {limit} on a work directory");
                Decision::by_agent(Cause::DiskLimit, rule).into()
            }
            Trouble::Disk(error) => {
                self.node.health.check_soon();
                OsError::new("store its inputs", error).into()
            }
        })
    }

    /// For a task that has ended.
    pub fn release(&self, task: &v1::AttemptId) {
        self.take_back(|lent| lent.task == *task);
    }

    /// The keeper may start any of its tasks until it hears of the recall, so they keep their
    /// folders until it answers.
    pub fn on_recall(&self) {
        lock(&self.lent).iter_mut().for_each(|lent| lent.is_recalled = true);
    }

    pub fn on_recalled(&self, running: Option<&v1::AttemptId>) {
        self.take_back(|lent| lent.is_recalled && Some(&lent.task) != running);
    }

    fn take_back(&self, is_done: impl Fn(&Lent) -> bool) {
        remove(lock(&self.lent).extract_if(.., |it| is_done(it)).map(|it| it.folder).collect());
    }
}

fn remove(folders: Vec<PathBuf>) {
    if !folders.is_empty() {
        in_background(|| folders.into_iter().for_each(|it| _ = fs::remove_dir_all(it)));
    }
}

impl Vertex {
    fn take_stock(&mut self) -> io::Result<()> {
        for folder in fs::read_dir(&self.shared)? {
            let folder = folder?;
            for file in fs::read_dir(folder.path())? {
                let file = file?;
                self.size = self.size + Bytes(file.metadata()?.len());
                self.broadcast.push(Path::new(&folder.file_name()).join(file.file_name()));
            }
        }
        Ok(())
    }

    fn link_into(&self, nest: &Nest) -> io::Result<()> {
        let mut files = self.broadcast.iter().filter(|_| nest.is_made());
        files.try_for_each(|file| fs::hard_link(self.shared.join(file), nest.path().join(file)))
    }
}
