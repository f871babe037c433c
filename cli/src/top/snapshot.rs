//! The cluster at one moment, as far as the caller may see it.

use std::collections::HashMap;

use heddle_proto::{Timestamp, v1};
use tonic::{Response, Status};

use crate::link::Stub;

/// Of applications, and of containers.
pub const MOST: u32 = 5000;

/// Each is empty if any will do.
pub struct Scope {
    pub user: String,
    pub queue: String,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub at: Timestamp,
    pub queues: Vec<v1::Queue>,
    pub applications: Vec<v1::Application>,
    pub containers: Vec<v1::LiveContainer>,
    /// Listed or not.
    pub container_count: u64,
}

impl Snapshot {
    pub async fn take(stub: &mut Stub, scope: &Scope) -> Result<Response<Self>, Status> {
        let (user, queue) = (scope.user.clone(), scope.queue.clone());
        let applications = v1::ListApplicationsRequest {
            user: user.clone(),
            queue: queue.clone(),
            limit: MOST,
            ..Default::default()
        };
        let containers = v1::ListContainersRequest {
            user,
            queue,
            limit: MOST,
            measure: true,
            ..Default::default()
        };
        let v1::ListContainersResponse { containers, total } =
            stub.list_containers(containers).await?.into_inner();
        Ok(Response::new(Self {
            applications: stub.list_applications(applications).await?.into_inner().applications,
            queues: stub.list_queues(v1::ListQueuesRequest {}).await?.into_inner().queues,
            at: Timestamp::now(),
            containers,
            container_count: total,
        }))
    }

    /// The sums over each application's containers that were measured, by its id.
    pub fn use_by_application(&self) -> HashMap<&str, v1::Measurement> {
        let mut sums = HashMap::<_, v1::Measurement>::new();
        for container in &self.containers {
            let Some(used) = container.measurement else { continue };
            let sum = sums.entry(container.application.as_str()).or_default();
            sum.memory_bytes = sum.memory_bytes.saturating_add(used.memory_bytes);
            let rates = sum.millicpus.into_iter().chain(used.millicpus);
            sum.millicpus = rates.reduce(u64::saturating_add);
        }
        sums
    }
}
