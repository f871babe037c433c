//! The `Enrollment` service, and the upkeep of what it rests on.

use std::time::Duration;

use heddle_proto::{
    ContainerId, NodeName, Timestamp, UserName,
    v1::{self, NodeState, enrollment_server::Enrollment, scheduler_message::Kind},
};
use tonic::{Request, Response, Status};

use super::{Reply, Service, hub::Hub, invalid, optional};
use crate::{
    access::{self, Joiner, Roster},
    authority::{AuthorityError, Occupancy, Refusal, Shelves},
};

const UPKEEP_PACE: Duration = Duration::from_secs(1);
const TURNS_TO_TIDY: u64 = 60;

#[tonic::async_trait]
impl Enrollment for Service {
    async fn enroll(&self, request: Request<v1::EnrollRequest>) -> Reply<v1::EnrollResponse> {
        let Joiner { name: own, gateway, credential, witness } = access::joiner(&request)?;
        let v1::EnrollRequest { node, request_pem } = request.into_inner();
        let name = optional::<NodeName>(&node)?.or(own.clone());
        let name = name.ok_or_else(|| invalid("name the node"))?;
        if let Some(own) = own.as_ref().filter(|&own| *own != name) {
            return Err(Status::permission_denied(format!("{own} may not speak for {name}")));
        }
        let (authority, occupancy) = (&self.access.authority, self.occupancy(&name));
        let enrolled =
            authority.enroll((name, gateway), &request_pem, &credential, occupancy, &*self.hub);
        let (certificate_pem, certificate) = enrolled.inspect_err(|error| {
            if matches!(error, AuthorityError::Refused(Refusal::Taken(_))) {
                witness.refused(&error.to_string());
            }
        })?;
        let detail = format!("certified {} with serial {}", certificate.holder, certificate.serial);
        // A node could otherwise push every other act out, by renewing again and again.
        if own.is_some() {
            tracing::info!(detail, "renewed")
        } else {
            witness.record(&detail)
        }
        self.hub.settled().await?;
        let authority_pem = authority.material()?.authority_pem.clone();
        Ok(Response::new(v1::EnrollResponse { certificate_pem, authority_pem }))
    }
}

impl Service {
    fn occupancy(&self, node: &NodeName) -> Occupancy {
        use NodeState::{Decommissioned, Lost, Shutdown};
        match self.hub.inspect(|cluster| cluster.node_state(node)) {
            _ if self.hub.link(node).is_some() => Occupancy::Present,
            Some(Lost | Shutdown | Decommissioned) => Occupancy::Vacant,
            None if self.hub.started.elapsed() > self.config.node_timeout.0 => Occupancy::Vacant,
            None => Occupancy::Unknown,
            Some(_) => Occupancy::Present,
        }
    }

    /// Rolls the keys, renews the scheduler's certificate, and writes withheld refusals.
    pub(super) async fn keep_authority<T>(&self) -> T {
        let (authority, mut turn, mut complaint) = (&self.access.authority, 0, None);
        loop {
            if authority.keys.roll(Timestamp::now(), &*self.hub) {
                // One that is still joining has the new key already, as the next of the old ones.
                for (node, link) in self.hub.links() {
                    if self.hub.inspect(|cluster| cluster.is_connected(&node)) {
                        link.send(Kind::Keys(authority.keys.public()));
                    }
                }
            }
            let trouble = authority.certificates.as_ref().and_then(|files| files.refresh().err());
            let trouble = trouble.map(|error| error.to_string());
            if let (None, Some(trouble)) = (&complaint, &trouble) {
                tracing::error!("the old certificates stay: {trouble}");
            }
            (complaint, turn) = (trouble, turn + 1);
            if turn % TURNS_TO_TIDY == 0 {
                self.access.tidy();
            }
            tokio::time::sleep(UPKEEP_PACE.min(self.config.authority.lifetime.0 / 6)).await;
        }
    }
}

impl From<AuthorityError> for Status {
    fn from(error: AuthorityError) -> Self {
        let status: fn(String) -> Self = match error {
            AuthorityError::Request(_) => Self::invalid_argument,
            AuthorityError::CannotIssue => Self::failed_precondition,
            AuthorityError::Refused(Refusal::Taken(_)) => Self::already_exists,
            AuthorityError::Refused(Refusal::Banned(_)) => Self::permission_denied,
            AuthorityError::Refused(Refusal::Full) => Self::resource_exhausted,
            _ => Self::internal,
        };
        status(error.to_string())
    }
}

impl Shelves for Hub {
    fn put(&self, shelf: &'static str, key: String, value: Option<Vec<u8>>) {
        self.shelve(shelf, key, value);
    }
}

impl Roster for Hub {
    fn find(&self, container: ContainerId) -> Option<(NodeName, UserName)> {
        self.inspect(|cluster| {
            let user = &cluster.application(cluster.owner_of(container))?.request.user;
            Some((cluster.container(container)?.node().clone(), user.clone()))
        })
    }
}
