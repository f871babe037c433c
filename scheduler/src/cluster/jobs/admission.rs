//! Which jobs, sessions and tasks are taken.

use heddle_proto::{ApplicationId, Bytes, Resources, UserName, text, v1};
use prost::Message;

use crate::{
    cluster::{Application, Cluster, Kind, Refusal, Request},
    rm,
};

/// How many times `max_waiting_size` one submitter's jobs may hold together.
const BACKLOGS_PER_SUBMITTER: f64 = 16.0;
/// Any job may have this many bytes waiting, which spares most calls the sum.
const SMALL_BACKLOG: u64 = 64 << 10;

impl Cluster {
    pub(in crate::cluster) fn admit_job(&self, request: &mut Request) -> Result<(), Refusal> {
        let Kind::Job(options) = &request.kind else {
            let taken =
                self.session_of(request, &request.name).filter(|_| !request.name.is_empty());
            return taken.map_or(Ok(()), |Application { id, .. }| {
                let name = text::line(&request.name);
                Err(Refusal::Untimely(format!(
                    "{id} is already named '{name}': use it, or stop it"
                )))
            });
        };
        let mut options = v1::JobOptions::clone(options);
        if !options.session.is_empty() {
            let session = self.session_of(request, &options.session).ok_or_else(|| {
                let (user, name) =
                    (&request.user, text::line(&text::shorten(&options.session, 100)));
                Refusal::Unknown(format!(
                    "you have no session '{name}' that runs as {user}: see `heddle session list`"
                ))
            })?;
            options.session = session.id.to_string();
            request.queue = session.request.queue.clone();
            if *request.place == v1::Place::default() {
                request.place = session.request.place.clone();
            }
        }
        request.kind = Kind::Job(options.into());
        Ok(())
    }

    pub(in crate::cluster) fn cap_memory(&self, request: &mut Request) -> Result<(), Refusal> {
        let Kind::Job(options) = &request.kind else { return Ok(()) };
        if options.vertices.is_empty() {
            let (cap, Request { queue, place, .. }) = (options.max_memory_bytes, &*request);
            let max_memory_bytes = self.cap(cap, queue, &request.size(), place)?;
            let options = v1::JobOptions { max_memory_bytes, ..v1::JobOptions::clone(options) };
            request.kind = Kind::Job(options.into());
        }
        Ok(())
    }

    /// Lowers what tasks may be raised to, so that none waits for what cannot be granted.
    pub(super) fn cap(
        &self,
        cap: u64,
        queue: &str,
        asked: &rm::Size,
        place: &v1::Place,
    ) -> Result<u64, Refusal> {
        let cap @ Bytes(1..) = Bytes(cap) else { return Ok(0) };
        let first = match asked.resources.memory {
            Bytes(0) => self.rm.size_for(asked).resources.memory,
            named => named,
        };
        if cap < first {
            return Err(Refusal::Invalid(format!(
                "the cap of {cap} is below the {first} that tasks begin with: lower --mem"
            )));
        }
        let memory = cap.min(self.rm.most_memory(queue, asked, &place.label).unwrap_or(cap));
        let raised =
            rm::Size { resources: Resources { memory, ..asked.resources }, ..asked.clone() };
        match self.rm.check(queue, &raised, place) {
            Err(refusal @ rm::Refusal::Forbidden(_)) => Err(refusal.into()),
            _ => Ok(memory.0),
        }
    }

    /// A session of the same submitter and user, by its id or name.
    fn session_of(&self, request: &Request, name: &str) -> Option<&Application> {
        let id = name.parse().ok();
        self.jobs.pools.keys().filter_map(|id| self.application(*id)).find(|session| {
            let Request { submitter, user, kind, .. } = &*session.request;
            matches!(kind, Kind::Session(_))
                && (submitter, user) == (&request.submitter, &request.user)
                && (Some(session.id) == id || session.request.name == name)
        })
    }

    /// Bounds the tasks that wait in all of one submitter's jobs.
    pub(super) fn check_waiting(
        &self,
        id: ApplicationId,
        submitter: &UserName,
        tasks: &v1::AddTasksRequest,
    ) -> Result<(), Refusal> {
        let own = self.jobs.pools.get(&self.owner(id)).map_or(0, |it| it.waiting_size(Some(id)).0);
        if tasks.tasks.is_empty() || own + tasks.encoded_len() as u64 <= SMALL_BACKLOG {
            return Ok(());
        }
        let is_theirs =
            |id| self.application(id).is_some_and(|it| it.request.submitter == *submitter);
        let theirs = self.jobs.pools.iter().filter(|(id, _)| is_theirs(**id));
        let most = self.config.reuse.max_waiting_size.times(BACKLOGS_PER_SUBMITTER);
        if theirs.map(|(_, pool)| pool.waiting_size(None).0).sum::<u64>() <= most.0 {
            return Ok(());
        }
        Err(Refusal::Full(format!(
            "your jobs have over {most} of waiting tasks: wait for some to run"
        )))
    }
}
