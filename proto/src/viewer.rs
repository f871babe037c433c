//! What the scheduler's web listener hands to the pages that it serves.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use axum::{
    Extension,
    extract::{FromRequestParts, rejection::ExtensionRejection},
    http::{Request, Response, request::Parts},
};
use tonic::body::Body;
use tower::{Service, util::BoxCloneSyncService};

use crate::v1::{administration_client::AdministrationClient, scheduler_client::SchedulerClient};

type Channel = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// A channel to the scheduler, on which every call is made as whoever sent an HTTP request, and
/// judged like any other. For one who showed no credential, every call is `UNAUTHENTICATED`.
#[derive(Clone)]
pub struct Viewer {
    channel: Channel,
    origin: String,
}

impl Viewer {
    pub fn new<S>(service: S, origin: String) -> Self
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
        S: Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        Self { channel: Channel::new(service), origin }
    }

    /// Where the request was sent, such as `http://127.0.0.1:8088`.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn scheduler(&self) -> SchedulerClient<Self> {
        // The answers come from this process, which has bounded them.
        SchedulerClient::new(self.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn administration(&self) -> AdministrationClient<Self> {
        AdministrationClient::new(self.clone()).max_decoding_message_size(usize::MAX)
    }
}

impl Service<Request<Body>> for Viewer {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = <Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), Infallible>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.channel.call(request)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Viewer {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        Ok(Extension::<Self>::from_request_parts(parts, state).await?.0)
    }
}
