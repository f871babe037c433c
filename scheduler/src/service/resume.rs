//! What a job takes over from the one that it resumes.

use std::collections::BTreeSet;

use heddle_proto::{ApplicationId, Timestamp, v1};
use tonic::Status;

use super::{Result, Service, invalid, target::unknown};
use crate::cluster::{Application, FinalStatus, Heritage, Request};

impl Service {
    /// The caller holds `resuming` until the new job is durable, so that a job has one heir.
    pub(super) async fn inherit(&self, request: &Request, from: ApplicationId) -> Result<Heritage> {
        self.hub.settled().await?;
        let earlier = self.read(move |store| store.application(from)).await?;
        let earlier = earlier.ok_or_else(|| unknown(from))?;
        let origin = earlier.origin();
        let latest = self.read(move |store| store.latest_of(origin)).await?;
        check_heir(&earlier, latest.map(|it| it.id).filter(|id| *id != from), request)?;
        let window = self.hub.inspect(|cluster| cluster.config().reuse.resume_window);
        Ok(Heritage {
            from,
            origin,
            has_partitions: earlier.has_partitions(Timestamp::now(), window),
            results: self.read(move |store| store.heritage(from)).await?,
        })
    }
}

fn check_heir(
    earlier: &Application,
    resumed_by: Option<ApplicationId>,
    heir: &Request,
) -> Result<()> {
    let Application { id, request, .. } = earlier;
    if (&request.submitter, &request.user) != (&heir.submitter, &heir.user) {
        return Err(Status::permission_denied(format!(
            "only whoever submitted {id} may resume it, and as the same user"
        )));
    }
    let untimely = |why: &str| Err(Status::failed_precondition(format!("{id} {why}")));
    let Some((old, new)) = request.kind.graph().zip(heir.kind.graph()) else {
        return untimely("is no job of vertices, so it cannot be resumed");
    };
    match (earlier.final_status(), resumed_by) {
        (None, _) => untimely("has not ended: wait for it, or kill it"),
        (Some(FinalStatus::Succeeded), _) => untimely("succeeded, so nothing is left to resume"),
        (_, Some(heir)) => untimely(&format!("has been resumed as {heir}: resume that")),
        _ => difference(old, new).map_or(Ok(()), |difference| {
            Err(invalid(format!("{difference}, so this cannot resume {id}: submit it afresh")))
        }),
    }
}

fn difference(old: &v1::JobOptions, new: &v1::JobOptions) -> Option<String> {
    fn edges(options: &v1::JobOptions) -> BTreeSet<(&str, &str, i32)> {
        options.edges.iter().map(|edge| (&*edge.from, &*edge.to, edge.kind)).collect()
    }
    let mut pairs = old.vertices.iter().zip(&new.vertices);
    match pairs.find(|(old, new)| (&old.name, old.tasks) != (&new.name, new.tasks)) {
        Some((old, new)) if old.name == new.name => {
            Some(format!("vertex {}: it had {} tasks, and has {}", new.name, old.tasks, new.tasks))
        }
        Some((old, new)) => Some(format!("vertex {}: it stands where {} did", new.name, old.name)),
        None if old.vertices.len() != new.vertices.len() => Some("the vertices differ".into()),
        None => (edges(old) != edges(new)).then(|| "the edges differ".into()),
    }
}
