//! An application's way from its submission to its end.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use heddle_proto::{
    ApplicationId, Cause, ContainerId, NodeName,
    audit::{Decider, Sealed},
    v1,
};

use super::{
    Answer, Application, Chore, Cluster, End, FinalStatus, Graph, Kill, Kind, Outcome, Output,
    Refusal, Request, Spec, Verdict, Write, asks::Asks, sharing::Terms, timers::Timer,
};

pub struct Live {
    pub application: Application,
    pub spec: Spec,
    /// For a job with vertices, the spec of each, and the nodes that may hold its partitions.
    pub vertices: Vec<Spec>,
    pub holders: BTreeSet<NodeName>,
    pub containers: u32,
    /// How many launches and ends its stored row has yet to count.
    pub uncounted: usize,
    /// Those of its containers that were granted to another session.
    pub borrowed: BTreeSet<ContainerId>,
    /// Those of each ask that is outstanding.
    pub terms: BTreeMap<u32, Terms>,
    /// The asks of a master that has a stream open.
    pub master: Option<Asks>,
    /// What its master must know even if it was not listening at the time.
    pub warnings: BTreeMap<ContainerId, v1::PreemptionNotice>,
    /// That of its own container.
    pub record: Option<Arc<Sealed>>,
    /// Its outcome has been acted on, so it ends with its last container.
    pub is_closed: bool,
}

impl Live {
    pub fn own(&mut self, id: ContainerId) {
        self.containers += 1;
        self.borrowed.extend((id.application != self.application.id).then_some(id));
    }

    pub fn disown(&mut self, id: ContainerId) {
        self.containers -= 1;
        self.borrowed.remove(&id);
    }
}

impl Cluster {
    pub(super) fn submit(
        &mut self,
        mut request: Request,
        spec: Spec,
        graph: Graph,
    ) -> Result<(), Refusal> {
        self.check_live(&request.submitter)?;
        self.check_bulk(&request.submitter, graph.specs.iter().chain([&spec]))?;
        if request.kind.has_tasks() {
            self.admit_job(&mut request)?;
        }
        self.admit(&mut request)?;
        self.admit_graph(&mut request, &graph.specs)?;
        self.cap_memory(&mut request)?;
        let (id, size) = (self.id_for(&request)?, self.size_for(&request));
        self.counts.submitted += 1;
        self.effects.answer = Answer::Submitted(id);

        let mut application = Application::new(id, request, size, self.now);
        application.resumes = graph.heritage.as_ref().map(|heritage| heritage.origin);
        let kind = application.request.kind.clone();
        if kind == Kind::Container {
            let own = ContainerId { application: id, attempt: 1, epoch: self.epoch, number: 1 };
            application.container = Some(own);
        }
        self.effects.writes.push(Write::Submitted(application.clone(), spec.clone()));
        self.adopt(application, spec);
        self.show(id);
        match kind {
            Kind::Container => self.ask_for_own(id),
            Kind::Job(_) | Kind::Session(_) => self.open_job(id, graph),
            Kind::Master(_) => self.begin_attempt(id),
        }
        Ok(())
    }

    /// Enters a new or restored application in the books.
    pub(super) fn adopt(&mut self, application: Application, spec: Spec) {
        let (id, submitter) = (application.id, &application.request.submitter);
        self.count_in(submitter);
        self.hold(submitter, &spec);
        self.enrol(&application);
        let live = Live {
            terms: BTreeMap::new(),
            application,
            spec,
            vertices: Vec::new(),
            holders: BTreeSet::new(),
            containers: 0,
            uncounted: 0,
            borrowed: BTreeSet::new(),
            master: None,
            warnings: BTreeMap::new(),
            record: None,
            is_closed: false,
        };
        self.applications.insert(id, live);
        self.renew(id);
    }

    pub(super) fn renew(&mut self, id: ApplicationId) {
        if self.application(id).is_some_and(|application| application.request.leased) {
            self.timers.set(Timer::Lease(id), self.config.lease.0);
        }
    }

    pub(super) fn set_progress(&mut self, id: ApplicationId, progress: v1::JobProgress) {
        let Some(Live { application, .. }) = self.applications.get_mut(&id) else { return };
        application.begun |= progress.assigned + progress.attempts > 0;
        // Every other figure can be worked out again from the tasks and results.
        let launched =
            application.job.as_ref().map_or(0, |job| job.containers) != progress.containers;
        application.job = Some(progress.into());
        if launched { self.store_counts(id) } else { self.show(id) }
    }

    /// It keeps an earlier outcome, but no container is left to end in its own time.
    pub(super) fn kill(&mut self, id: ApplicationId, kill: Kill) {
        let verdict = match kill {
            Kill::User { name, reason } => {
                let by = Decider::User { name: name.to_string() };
                Verdict { cause: Cause::UserRequest, by, rule: reason }
            }
            Kill::Lease(length) => Verdict::new(
                Cause::ApplicationFinished,
                format!("its client did not renew the lease for {length}"),
            ),
            Kill::Lifetime(rule) => Verdict::new(Cause::ApplicationFinished, rule),
        };
        let Some(live) = self.applications.get(&id) else { return };
        let Application { request, container, placement, .. } = &live.application;
        if request.kind == Kind::Container {
            let Some(own) = *container else { return };
            if placement.is_some() {
                return self.stop(own, verdict);
            }
            let size = self.size_for(request);
            let record = self.write_record(own, size, verdict);
            let live = self.applications.entry(id);
            live.and_modify(|live| (live.application.size, live.record) = (size, record));
            return self.end(id);
        }
        let diagnostics = match (&verdict.by, &*verdict.rule) {
            (Decider::User { name }, "") => format!("{name} killed it"),
            (Decider::User { name }, reason) => format!("{name} killed it: {reason}"),
            (_, rule) => rule.into(),
        };
        self.conclude(id, Outcome::new(FinalStatus::Killed, diagnostics));
        let owned = self.containers_of(id).map(|it| it.id);
        for container in owned.chain(self.job_containers(id)).collect::<Vec<_>>() {
            self.stop(container, verdict.clone());
        }
    }

    /// Decides how an application ends, unless that has been decided. It is acted on as a chore.
    pub(super) fn conclude(&mut self, id: ApplicationId, outcome: Outcome) {
        let live = self.applications.get_mut(&id);
        let Some(live) = live.filter(|live| live.application.outcome.is_none()) else { return };
        live.application.outcome = Some(outcome);
        self.store(id);
        self.chores.push_back(Chore::Close(id));
    }

    /// Ends all that an application has, but for a master that has given its verdict.
    pub(super) fn close(&mut self, id: ApplicationId) {
        let Some(application) = self.application(id) else { return };
        let by_master = application.outcome.as_ref().is_some_and(|outcome| outcome.by_master);
        let spared = application.container.filter(|_| by_master);
        if application.request.kind.has_tasks() {
            self.close_job(id);
        }
        self.withdraw_asks(id);
        let doomed = self.containers_of(id).filter(|it| it.stop.is_none() && Some(it.id) != spared);
        for (container, started) in
            doomed.map(|it| (it.id, it.program.is_some())).collect::<Vec<_>>()
        {
            let cause = if started { Cause::ApplicationFinished } else { Cause::Released };
            self.stop(container, Verdict::new(cause, "its application had ended"));
        }
        self.applications.entry(id).and_modify(|live| live.is_closed = true);
        self.end_if_empty(id);
    }

    pub(super) fn end_if_empty(&mut self, id: ApplicationId) {
        if self.applications.get(&id).is_some_and(|live| live.is_closed && live.containers == 0) {
            self.chores.push_back(Chore::End(id));
        }
    }

    /// The one way in which an application leaves the books. It has no container left.
    pub(super) fn end(&mut self, id: ApplicationId) {
        self.dismiss_master(id);
        self.rm.remove(id);
        let Some(Live { mut application, spec, vertices, holders, record, .. }) =
            self.applications.remove(&id)
        else {
            return;
        };
        let submitter = &application.request.submitter;
        vertices.iter().chain([&spec]).for_each(|spec| self.let_go(submitter, spec));
        self.count_out(submitter);
        self.timers.cancel(&Timer::Lease(id));
        self.timers.cancel(&Timer::Pool(id));
        let mut exit = record.as_ref().map(|it| (it.record.cause, it.record.exit_status));
        if let Some(attempt) = application.attempts.last_mut() {
            attempt.ended.get_or_insert_with(|| (self.now, "ended with its application".into()));
            exit = attempt.exit;
        }
        application.end = Some(End { at: self.now, exit });
        self.count_end(&application);
        self.drop_partitions(&application, holders);
        self.effects.writes.push(Write::Changed(application.clone()));
        self.effects.outputs.push(Output::Show(application, record));
    }
}
