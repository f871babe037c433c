//! Which jobs, sessions and tasks are taken.

use heddle_proto::{ApplicationId, Bytes, Resources, UserName, text, v1};
use prost::Message;

use crate::{
    cluster::{Application, Cluster, Kind, Refusal, Request, Spec},
    rm,
};

/// How many times `max_waiting_size` one submitter's jobs may hold together.
const BACKLOGS_PER_SUBMITTER: f64 = 16.0;
/// Any job may have this many bytes waiting, which spares most calls the sum.
const SMALL_BACKLOG: u64 = 64 << 10;

impl Cluster {
    pub(in crate::cluster) fn admit_job(
        &self,
        request: &mut Request,
        _: &Spec,
    ) -> Result<(), Refusal> {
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
        if let largest @ 1.. = self.rm.largest().memory.0 {
            options.max_memory_bytes = options.max_memory_bytes.min(largest);
        }
        let raised = Resources { memory: Bytes(options.max_memory_bytes), ..request.asked };
        if options.max_memory_bytes > 0
            && let Err(refusal @ rm::Refusal::Forbidden(_)) =
                self.rm.check(&request.queue, &raised.into(), &request.place)
        {
            return Err(refusal.into());
        }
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
