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

    /// Lowers what a job's tasks may be raised to, so that none waits for what cannot be granted.
    pub(in crate::cluster) fn cap_memory(&self, request: &mut Request) -> Result<(), Refusal> {
        let Kind::Job(options) = &request.kind else { return Ok(()) };
        let cap @ Bytes(1..) = Bytes(options.max_memory_bytes) else { return Ok(()) };
        let Request { asked, counts, queue, place, .. } = &*request;
        let size =
            |memory| rm::Size::from_wire(Some(Resources { memory, ..*asked }.into()), counts);
        let first = if asked.memory.0 > 0 { asked.memory } else { self.size_for(request).memory };
        if cap < first {
            return Err(Refusal::Invalid(format!(
                "the cap of {cap} is below the {first} that tasks begin with: lower --mem"
            )));
        }
        let most = self.rm.most_memory(queue, &size(asked.memory), &place.label);
        let cap = cap.min(most.unwrap_or(cap));
        if let Err(refusal @ rm::Refusal::Forbidden(_)) = self.rm.check(queue, &size(cap), place) {
            return Err(refusal.into());
        }
        let options = v1::JobOptions { max_memory_bytes: cap.0, ..v1::JobOptions::clone(options) };
        request.kind = Kind::Job(options.into());
        Ok(())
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
