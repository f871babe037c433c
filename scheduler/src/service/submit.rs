//! Accepts a submission once, however often it is sent.

use std::hash::{BuildHasher, RandomState};

use heddle_proto::{
    ApplicationId, UserName,
    v1::{self, submit_request},
};
use tokio::sync::{Mutex, MutexGuard};
use tonic::Status;

use super::{Result, Service, checks, invalid, optional, stopping};
use crate::{
    access::Caller,
    cluster::{Answer, Event, Graph, Kind, Request, uploads_in},
    depot::Claim,
};

enum Outcome {
    Accepted(ApplicationId),
    /// The uploads that must be made first.
    Lacks(Vec<String>),
}

/// Lets one submission of a token finish before the next looks that token up.
pub struct TokenLocks {
    hasher: RandomState,
    stripes: Vec<Mutex<()>>,
}

impl Default for TokenLocks {
    fn default() -> Self {
        Self { hasher: RandomState::new(), stripes: (0..1024).map(|_| Mutex::new(())).collect() }
    }
}

impl TokenLocks {
    async fn lock(&self, token: &str) -> MutexGuard<'_, ()> {
        self.stripes[self.hasher.hash_one(token) as usize % self.stripes.len()].lock().await
    }
}

impl Service {
    pub(super) async fn accept(
        &self,
        caller: &Caller,
        wire: v1::SubmitRequest,
    ) -> Result<v1::SubmitResponse> {
        checks::labels(&wire).map_err(invalid)?;
        let (mut vertices, mut resumed) = (Vec::new(), None);
        let kind = match wire.kind {
            None => Kind::Container,
            Some(submit_request::Kind::Job(mut options)) => {
                vertices = checks::graph(&mut options).map_err(invalid)?;
                if !options.resume.is_empty() {
                    resumed = Some(self.resolve(caller, &options.resume).await?.0);
                }
                Kind::Job(options.into())
            }
            Some(submit_request::Kind::Session(options)) => Kind::Session(options.into()),
            Some(submit_request::Kind::Master(options)) => Kind::Master(options.into()),
        };
        let runs_nothing =
            matches!(kind, Kind::Session(_)) || kind.master().is_some_and(|it| it.unmanaged);
        let specs = match runs_nothing {
            _ if !vertices.is_empty() => vertices,
            true => vec![Default::default()],
            false => vec![checks::spec(wire.spec).map_err(invalid)?],
        };
        // A graph is listed with the name and size of its first vertex.
        let (spec, user) = (&specs[0], caller.run_as(&wire.user)?);
        let request = Request {
            submitter: caller.name.clone(),
            token: Some(wire.token).filter(|token| !token.is_empty()),
            reserved: optional(&wire.reserved_id)?,
            groups: self.access.groups_of(&user).await?,
            user,
            by_administrator: caller.is_administrator(),
            view_acl: wire.view_acl,
            modify_acl: wire.modify_acl,
            name: if wire.name.is_empty() { program_name(spec) } else { wire.name },
            software: wire.r#type,
            tags: wire.tags,
            queue: wire.queue,
            priority: wire.priority,
            place: wire.place.unwrap_or_default().into(),
            asked: spec.resources.into(),
            counts: spec.counts.clone(),
            leased: wire.leased,
            kind,
        };
        // In a task of its own, so that a client that goes away cannot free the token too early.
        let outcome = tokio::spawn(self.clone().accept_once(request, specs, resumed));
        let id = match outcome.await.map_err(stopping)?? {
            Outcome::Accepted(id) => id,
            Outcome::Lacks(missing_uploads) => {
                return Ok(v1::SubmitResponse { missing_uploads, ..Default::default() });
            }
        };
        // However long the disk took, the client gets a whole lease.
        self.hub.tell(Event::Renew(id));
        let lease = self.hub.inspect(|cluster| cluster.config().lease);
        let lease_micros = if wire.leased { lease.as_micros() } else { 0 };
        Ok(v1::SubmitResponse { application: id.to_string(), lease_micros, ..Default::default() })
    }

    /// `specs` are the vertices', or else the application's one.
    async fn accept_once(
        self,
        request: Request,
        mut specs: Vec<v1::ContainerSpec>,
        resumed: Option<ApplicationId>,
    ) -> Result<Outcome> {
        let _turn;
        if let Some(token) = request.token.clone() {
            _turn = self.tokens.lock(&token).await;
            let submitter = request.submitter.clone();
            if let Some(id) = self.read(move |store| store.by_token(&submitter, &token)).await? {
                return Ok(Outcome::Accepted(id));
            }
        }
        let is_graph = request.kind.graph().is_some();
        if is_graph && specs.iter().any(|spec| !spec.outputs.is_empty()) {
            self.depot.prepare_results(request.user.clone()).await.map_err(|error| {
                Status::failed_precondition(format!("the job's output could not be kept: {error}"))
            })?;
        }
        let mut heritage = None;
        let _only_heir;
        if let Some(from) = resumed {
            _only_heir = self.resuming.lock().await;
            heritage = Some(self.inherit(&request, from).await?);
        }
        let named: Vec<_> = specs.iter().flat_map(|spec| spec.local_resources.clone()).collect();
        let claim = self.claim(&request.submitter, &named).await?;
        if !claim.missing.is_empty() {
            return Ok(Outcome::Lacks(claim.missing));
        }
        let event = if is_graph {
            let specs = specs.into_iter().map(Into::into).collect();
            Event::SubmitGraph(request, Graph { specs, heritage })
        } else {
            Event::Submit(request, specs.swap_remove(0).into())
        };
        let Answer::Submitted(id) = self.hub.ask(event)? else {
            return Err(Status::internal("the submission was given no id"));
        };
        drop(claim);
        self.hub.settled().await?;
        Ok(Outcome::Accepted(id))
    }

    pub(super) fn reserve(&self, caller: Caller) -> Result<v1::ReserveApplicationResponse> {
        let Answer::Reserved(id) = self.hub.ask(Event::Reserve(caller.name))? else {
            return Err(Status::internal("no id was reserved"));
        };
        let maximum = Some(self.hub.inspect(|cluster| cluster.rm().largest()).into());
        Ok(v1::ReserveApplicationResponse { application: id.to_string(), maximum })
    }

    /// Keeps the uploads that `resources` name, until the core has been told to.
    pub(super) async fn claim(
        &self,
        submitter: &UserName,
        resources: &[v1::LocalResource],
    ) -> Result<Claim<'_>> {
        let uploads = uploads_in(resources).map(String::from).collect();
        Ok(self.depot.claim(submitter.clone(), uploads).await?)
    }
}

fn program_name(spec: &v1::ContainerSpec) -> String {
    let program =
        spec.command.first().map(|word| String::from_utf8_lossy(word)).unwrap_or_default();
    let name = program.rsplit('/').find(|part| !part.is_empty()).unwrap_or(&program);
    name[..name.floor_char_boundary(checks::MAX_NAME)].to_owned()
}
