//! One gRPC connection to a scheduler.

use std::path::Path;

use anyhow::{Context, Result};
use heddle_proto::{
    trust::{AUTHORIZATION, Address, DialError, Tls},
    v1::{
        administration_client::AdministrationClient, enrollment_client::EnrollmentClient,
        scheduler_client::SchedulerClient,
    },
};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

/// What the client of any of the scheduler's services is made from.
pub type Wire = InterceptedService<Channel, Bearer>;
pub type Stub = SchedulerClient<Wire>;
pub type Admin = AdministrationClient<Wire>;

const MAX_MESSAGE: usize = 64 << 20;

/// A Unix socket needs none.
#[derive(Clone, Default)]
pub struct Credentials {
    pub tls: Tls,
    pub bearer: Bearer,
}

/// Adds a token, if there is one, to each call.
#[derive(Clone, Default)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    pub fn new(token: &str) -> Result<Self> {
        let mut value: AsciiMetadataValue = format!("Bearer {}", token.trim())
            .parse()
            .ok()
            .context("the token is malformed: check that it was copied whole")?;
        value.set_sensitive(true);
        Ok(Self(Some(value)))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert(AUTHORIZATION, value.clone());
        }
        Ok(request)
    }
}

pub struct Link(Wire);

impl Link {
    /// To one of so many `schedulers`.
    pub async fn open(
        schedulers: usize,
        address: &Address,
        credentials: &Credentials,
    ) -> Result<Self, DialError> {
        // Every call may have to dial, and would otherwise carry room for a TLS handshake.
        let channel = Box::pin(address.dial_among(schedulers, &credentials.tls)).await?;
        Ok(Self(Wire::new(channel, credentials.bearer.clone())))
    }

    pub async fn dial(socket: &Path) -> Result<Self, DialError> {
        Self::open(1, &Address::Unix(socket.into()), &Credentials::default()).await
    }

    pub fn stub(&self) -> Stub {
        Stub::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    pub fn admin(&self) -> Admin {
        Admin::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    pub fn enrollment(&self) -> EnrollmentClient<Wire> {
        EnrollmentClient::new(self.0.clone())
    }
}

/// The scheduler's own words, without gRPC's wrapping.
#[derive(Debug, thiserror::Error)]
#[error("{words}")]
pub struct Refusal {
    pub code: tonic::Code,
    words: String,
}

pub fn refusal(status: Status) -> anyhow::Error {
    let words = Some(status.message()).filter(|words| !words.is_empty());
    Refusal { code: status.code(), words: words.unwrap_or(status.code().description()).into() }
        .into()
}
