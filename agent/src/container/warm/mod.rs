//! The agent's part in a warm container: it makes tasks ready for the keeper, and stores the results
//! and partitions that are too large for that.

mod bulk;
mod inputs;
mod reports;
mod staging;
mod wiring;

use std::{ffi::OsString, future, os::unix::ffi::OsStringExt, sync::Arc};

use heddle_proto::{Span, text, v1};
pub use reports::{expire_reports, last_reports};
use tokio::sync::watch;

pub(super) use self::{
    reports::{beat, blame_first_task, report},
    staging::clear,
};
use super::{Node, program, registry::Inlet, resources, seat::Seat};
use crate::ipc::{
    journal::Plan,
    keeper::{Order, Program, Refusal, Unstarted},
    tasks::{Batch, Bulk, Inline, Job, News, Task},
};

pub struct Feeder<'a> {
    node: &'a Arc<Node>,
    plan: &'a Plan,
    seat: Option<Seat>,
    staging: staging::Staging<'a>,
    pantry: inputs::Pantry<'a>,
    /// What the keeper waits for, as the supervisor last heard.
    pub bulk: watch::Sender<Option<Bulk>>,
}

impl<'a> Feeder<'a> {
    pub fn new(node: &'a Arc<Node>, plan: &'a Plan, seat: Option<Seat>) -> Self {
        let (staging, bulk) = (staging::Staging::new(node, plan, seat), watch::Sender::default());
        Self { node, plan, seat, staging, pantry: inputs::Pantry::new(node, plan), bulk }
    }

    /// Passes on the keeper's news, and takes back the files of tasks that it no longer has.
    pub fn hear(&self, news: News) {
        if let Some((_, running)) = news.recalled {
            self.pantry.on_recalled(running.map(reports::id).as_ref());
        }
        report(self.node, self.plan.container, news, |task| {
            self.staging.release(task);
            self.pantry.release(task);
        });
    }

    /// Feeds the keeper for as long as `life` lasts, beginning with what the launch left over.
    pub async fn accompany<T>(
        &self,
        inlet: Option<Inlet>,
        rest: Option<v1::Assign>,
        life: impl Future<Output = T>,
    ) -> T {
        let Some(inlet) = inlet else { return life.await };
        let keeper = inlet.keeper.clone();
        let work = Box::pin(async {
            tokio::join!(self.feed(inlet, rest), self.deposit(&keeper));
            future::pending().await
        });
        tokio::select! {
            biased;
            end = life => end,
            never = work => never,
        }
    }

    async fn feed(&self, mut inlet: Inlet, mut rest: Option<v1::Assign>) -> Option<()> {
        loop {
            let pass_on = async {
                let mut assign = match rest.take() {
                    Some(rest) => rest,
                    None => *inlet.assigns.recv().await?,
                };
                loop {
                    let (accepted, batch) = (assign.accepted, self.next_batch(&mut assign).await);
                    inlet
                        .keeper
                        .send(Order::Assign { accepted, batch: batch.map(Box::new) })
                        .await
                        .ok()?;
                    if assign.tasks.is_empty() {
                        return Some(());
                    }
                }
            };
            tokio::select! {
                biased;
                recalled = inlet.recalls.changed() => recalled.ok()?,
                passed = pass_on => {
                    passed?;
                    continue;
                }
            }
            // Nothing is assigned until the answer comes, so all of this is older.
            rest = None;
            self.pantry.on_recall();
            while inlet.assigns.try_recv().is_ok() {}
            let session = *inlet.recalls.borrow_and_update();
            inlet.keeper.send(Order::Recall(session)).await.ok()?;
        }
    }

    /// What the keeper is born with. A recall does not wait for inputs, which may be long in coming.
    pub async fn first_batch(
        &self,
        assign: &mut v1::Assign,
        inlet: Option<&Inlet>,
    ) -> Option<Batch> {
        let mut recalls = inlet?.recalls.clone();
        let may_wait = assign.wiring.as_ref().is_some_and(|wiring| !wiring.inputs.is_empty());
        tokio::select! {
            biased;
            _ = recalls.changed(), if may_wait => None,
            batch = self.next_batch(assign) => batch,
        }
    }

    /// Takes the first task, and as many more as will not keep it waiting.
    async fn next_batch(&self, assign: &mut v1::Assign) -> Option<Batch> {
        let fetches = |it: &v1::AssignedTask| {
            it.task.as_ref().is_some_and(|it| !it.local_resources.is_empty())
        };
        let count = 1 + assign.tasks.get(1..)?.iter().take_while(|it| !fetches(it)).count();
        let count = count.min(self.pantry.serves_at_once(assign));
        let assigned: Vec<_> = assign.tasks.drain(..count).collect();
        let (id, spec) = assign.job.parse().ok().zip(assign.spec.as_ref())?;
        let mut job = Job {
            id,
            vertex: assign.vertex.clone(),
            program: Program::default(),
            takes_item: !spec.shell,
            shown: text::words(&spec.command, 4096),
            timeout: spec.timeout_micros.map(Span::from_micros),
            outputs: spec.outputs.clone(),
            secrets: spec.secrets.iter().cloned().map(Into::into).collect(),
            names: spec
                .local_resources
                .iter()
                .map(|it| OsString::from_vec(it.name.clone()))
                .collect(),
            added: Vec::new(),
            session: assign.session.parse().ok(),
            silence: (assign.silence_micros > 0).then(|| Span::from_micros(assign.silence_micros)),
            wiring: None,
        };
        let mut inputs = Vec::new().into_iter();
        let mut setback = self.complete(&mut job, spec).await.err();
        if let (None, Some(wire)) = (&setback, &assign.wiring) {
            match Box::pin(self.connect(&mut job, wire, &assigned)).await {
                Ok(fetched) => inputs = fetched.into_iter(),
                Err(fault) => setback = Some(fault),
            }
        }
        let mut tasks = Vec::with_capacity(count);
        for v1::AssignedTask { index, attempt, task } in assigned {
            let v1::Task { item, files, local_resources, argument } = task.unwrap_or_default();
            let item = if argument.is_empty() { item } else { argument };
            let names = files.iter().map(|it| &it.name);
            let named =
                resources::check_names(names.chain(local_resources.iter().map(|it| &it.name)));
            let attempt_id = v1::AttemptId { job: assign.job.clone(), index, attempt };
            let added = match (&setback, named) {
                (Some(setback), _) => Err(setback.clone()),
                (_, Err(fault)) => Err(fault.into()),
                _ if local_resources.is_empty() => Ok(Vec::new()),
                _ => Box::pin(self.staging.for_task(&attempt_id, &local_resources, spec)).await,
            };
            let inline = files.into_iter().map(|v1::InlineFile { name, data, executable }| {
                Inline { name: OsString::from_vec(name), data: data.into(), executable }
            });
            let setback = added.as_ref().err().cloned().map(Box::new);
            let (inline, added) = (inline.collect(), added.unwrap_or_default());
            let inputs = inputs.next().map(Box::new);
            tasks.push(Task { index, attempt, item: item.into(), inline, added, setback, inputs });
        }
        Some(Batch { job, tasks })
    }

    async fn complete(&self, job: &mut Job, spec: &v1::ContainerSpec) -> Result<(), Unstarted> {
        let Some(warm) = &self.plan.warm else { return Ok(()) };
        if !warm.has_worker {
            let seat = self.staging.seat()?;
            job.program = program::of(self.node, self.plan, seat, spec).map_err(Refusal::setup)?;
        }
        let is_lacking =
            |it: &&v1::LocalResource| !warm.born_with.iter().any(|own| **own == it.name);
        for resource in spec.local_resources.iter().filter(is_lacking) {
            job.added.push(Box::pin(self.staging.for_job(resource, spec)).await?);
        }
        Ok(())
    }
}
