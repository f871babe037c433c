//! The one layer that every call passes through.

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Instant,
};

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use tonic::{Code, Status, body::Body, service::Routes};
use tower::ServiceExt;

use super::{
    Access, Party, Result,
    acts::Witness,
    allow,
    body::{Metered, Watched},
    identity::{Connection, Identity},
    table::{self, Rule},
};
use crate::authority::Credential;

/// Expects each request to carry its `Arc<Connection>`.
#[derive(Clone)]
pub struct Guard {
    pub access: Arc<Access>,
    pub routes: Routes,
}

impl tower::Service<Request<Body>> for Guard {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let guard = self.clone();
        Box::pin(async move {
            let Some(connection) = request.extensions().get::<Arc<Connection>>().cloned() else {
                return Ok(Status::unauthenticated("the connection is unknown").into_http());
            };
            let method = request.uri().path().rsplit('/').next().unwrap_or_default();
            let mut witness = guard.access.witness(&connection.party, method);
            let response = guard.serve(request, &connection, &mut witness).await;
            let response = response.unwrap_or_else(Status::into_http);
            audit(&witness, response.headers());
            Ok(response)
        })
    }
}

impl Guard {
    async fn serve(
        self,
        request: Request<Body>,
        connection: &Connection,
        witness: &mut Witness,
    ) -> Result<Response<Body>> {
        let (access, (mut head, mut body)) = (self.access, request.into_parts());
        let listed = table::rule(head.uri.path());
        let rule = listed.unwrap_or(Rule::Known);
        let (identity, credential) =
            access.identify(connection, &head.headers, rule, witness).await?;
        if listed.is_none() {
            let version = env!("CARGO_PKG_VERSION");
            return Err(Status::unimplemented(format!(
                "this scheduler, version {version}, has no such call"
            )));
        }
        allow(identity.meets(rule), || {
            format!(
                "{} is for {} only, and you are {}",
                witness.method,
                rule.audience(),
                witness.caller
            )
        })?;

        let limits = access.policy().limits;
        let party = match &identity {
            Identity::Client(caller) if !caller.is_administrator => {
                Some(Party::User(caller.name.clone()))
            }
            _ => None,
        };
        let seat = party.map(|party| {
            access.seats.take(party, limits.max_calls).ok_or_else(|| {
                let most = limits.max_calls;
                let refusal = format!(
                    "you have {most} calls open, which is limits.max_calls: wait for some to end"
                );
                witness.refused(&refusal);
                Status::resource_exhausted(refusal)
            })
        });
        let seat = seat.transpose()?;
        // A large request keeps its turn until it has been dealt with, not just until it is read.
        let turn = Arc::new(Mutex::default());
        if let Some(seat) = &seat {
            body = Body::new(Metered::new(body, seat.0.turns.clone(), &turn));
            let delay = seat.delay(limits.calls_per_second, Instant::now());
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        }
        let is_use = matches!(identity, Identity::Client(_)) && rule != Rule::Known;
        let held = (seat, is_use.then(|| access.activity.clone()));
        match identity {
            Identity::Client(mut caller) => {
                caller.credential.clone_from(&credential);
                head.extensions.insert(caller);
            }
            Identity::Node(node) => drop(head.extensions.insert(node)),
            Identity::Joiner(joiner) => drop(head.extensions.insert(joiner)),
        }

        // Both directions are cut, since a peer that reads nothing could still write.
        let lapse = || Box::pin(lapse(access.clone(), credential.clone()));
        let request = Request::from_parts(head, Body::new(Watched::request(body, lapse())));
        let mut lapse = lapse();
        let Ok(response) = tokio::select! {
            biased;
            lapsed = &mut lapse => return Err(lapsed),
            response = self.routes.oneshot(request) => response,
        };
        let witness = witness.clone();
        let at_end = move |trailers: &HeaderMap| {
            let _until_now = &held;
            audit(&witness, trailers);
        };
        Ok(response.map(|body| Body::new(Watched::response(body, lapse, at_end))))
    }
}

async fn lapse(access: Arc<Access>, credential: Option<Credential>) -> Status {
    match credential {
        Some(credential) => {
            Status::unauthenticated(access.authority.lapse(&credential).await.to_string())
        }
        None => pending().await,
    }
}

fn audit(witness: &Witness, headers: &HeaderMap) {
    if let Some(status) = Status::from_header_map(headers)
        && matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated)
    {
        witness.refused(status.message());
    }
}
