//! Keeps the matcher, and through it the resource manager, told of what jobs want.

use std::{mem::take, time::Duration};

use heddle_proto::{ApplicationId, NodeName, Resources, v1};

use super::{
    Action, Pool, Timer,
    job::{Blame, Demand, Hints, Job, Lane, Turn},
    matching::{Request, RequestId},
};

/// How long a job avoids nodes after the last time that one of them failed it.
const AVOID: Duration = Duration::from_secs(30);

impl Pool {
    pub(super) fn demand(&self, job: &Job) -> Vec<Demand> {
        let kept = |at: usize| {
            let recalled = self.recalls.iter().filter(|(_, of)| **of == (job.plan.id, at));
            recalled.filter(|(id, _)| !job.vertices[at].engaged.contains_key(id)).count() as u64
        };
        job.demand(self.survey.headroom, (&self.matcher.settings, self.now), kept)
    }

    pub(super) fn update_requests(&mut self, id: ApplicationId) -> Option<()> {
        self.jobs.get_mut(&id)?.advance();
        let demands = self.demand(&self.jobs[&id]);
        match demands.iter().any(|demand| demand.is_ramped) {
            true => self.ramping.insert(id),
            false => self.ramping.remove(&id),
        };
        for &(lane, _) in demands.iter().flat_map(|demand| &demand.lanes) {
            let job = &self.jobs[&id];
            let hints = job.hints(lane);
            if job.requests.get(&lane).is_none_or(|(_, told)| *told != hints) {
                self.put_request(id, lane, hints);
            }
        }
        let job = self.jobs.get_mut(&id)?;
        let mut obsolete = Vec::new();
        for (&lane, &(request, _)) in &job.requests {
            let Demand { lanes, is_blocked, .. } = &demands[lane.vertex];
            let count = lanes.iter().find(|(own, _)| *own == lane).map_or(0, |(_, count)| *count);
            self.matcher.block(request, *is_blocked);
            self.matcher.want(request, count as u32);
            obsolete.extend((count == 0 && matches!(lane.turn, Turn::Copy(_))).then_some(lane));
        }
        for (vertex, demand) in job.vertices.iter_mut().zip(&demands) {
            let since = vertex.hungry_since.unwrap_or(self.now);
            vertex.hungry_since = (!demand.lanes.is_empty()).then_some(since);
        }
        obsolete.into_iter().for_each(|lane| _ = self.withdraw(id, lane));
        self.plan_review(id)
    }

    /// Adds the request for a lane, or revises it.
    fn put_request(&mut self, id: ApplicationId, lane: Lane, hints: Hints) -> Option<()> {
        let siblings = match lane.turn {
            Turn::Copy(index) => self.holder_of(id, lane.vertex, index),
            Turn::First | Turn::Retry => None,
        };
        let siblings = siblings.map(|(container, _)| self.containers[&container].node.clone());
        let job = self.jobs.get_mut(&id)?;
        let (request, told) = job.requests.entry(lane).or_insert_with(|| {
            self.next_request = self.next_request.wrapping_add(1);
            self.lanes.insert(RequestId(self.next_request), (id, lane));
            (RequestId(self.next_request), Hints::default())
        });
        told.clone_from(&hints);
        self.matcher.put(*request, job.request(lane, hints, siblings.into_iter().collect()));
        Some(())
    }

    pub(super) fn revise_requests(&mut self, id: ApplicationId) {
        let requests = self.jobs.get(&id).map(|job| job.requests.clone()).unwrap_or_default();
        requests.into_iter().for_each(|(lane, (_, hints))| _ = self.put_request(id, lane, hints));
    }

    pub(super) fn withdraw(&mut self, id: ApplicationId, lane: Lane) -> Option<()> {
        let job = self.jobs.get_mut(&id)?;
        let (request, _) = job.requests.remove(&lane)?;
        self.lanes.remove(&request);
        let (priority, asked) = (self.matcher.ask_priority(request), self.matcher.remove(request)?);
        let (ask, avoid) = describe(job, lane, &asked);
        self.actions.push(Action::Ask(v1::Ask { id: request.0, priority, ..ask }, avoid));
        Some(())
    }

    pub(super) fn ask(&mut self, id: RequestId, count: u32) {
        if let (Some((job, lane)), Some(request)) = (self.lanes.get(&id), self.matcher.request(id))
        {
            let (ask, avoid) = describe(&self.jobs[job], *lane, request);
            let priority = self.matcher.ask_priority(id);
            self.actions.push(Action::Ask(v1::Ask { id: id.0, count, priority, ..ask }, avoid));
        }
    }

    /// Steers a job away from a node, if that has failed it enough.
    pub(super) fn blame(&mut self, id: ApplicationId, node: &NodeName, blame: Blame) {
        let Some(distrust) = self.jobs.get_mut(&id).map(|job| &mut job.distrust) else { return };
        if distrust.blame(node, blame, self.matcher.settings.node_failures, self.survey.nodes) {
            self.timers.remove(&(distrust.pardon, Timer::Pardon(id)));
            distrust.pardon = self.now + AVOID;
            self.timers.insert((distrust.pardon, Timer::Pardon(id)));
            self.revise_requests(id);
        }
    }

    pub(super) fn pardon(&mut self, id: ApplicationId) {
        if self.jobs.get_mut(&id).is_some_and(|job| !take(&mut job.distrust.avoided).is_empty()) {
            self.revise_requests(id);
        }
    }
}

/// What is asked for a request, and the nodes to keep it from.
fn describe(job: &Job, lane: Lane, request: &Request) -> (v1::Ask, Vec<NodeName>) {
    let shape = &job.vertices[lane.vertex].shape;
    let size = Resources { memory: lane.memory.unwrap_or(shape.asked.memory), ..shape.asked };
    let mut place = request.place.clone();
    place.nodes.extend(request.holders.iter().map(NodeName::to_string));
    let ask = v1::Ask {
        resources: Some(size.into()),
        counts: shape.spec.counts.clone(),
        place: Some(place),
        ..Default::default()
    };
    (ask, [&request.avoid[..], &request.siblings].concat())
}
