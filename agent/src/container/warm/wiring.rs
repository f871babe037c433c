//! Joins a vertex's tasks to the rest of their job: what they are told, and what they are brought.

use std::{collections::BTreeSet, os::unix::ffi::OsStrExt};

use heddle_proto::{
    Cause,
    v1::{self, EdgeKind},
};

use super::Feeder;
use crate::{
    dirs,
    ipc::{
        keeper::{Decision, Refusal, Unstarted},
        tasks::{Inputs, Job, Wiring},
    },
    parcel::{MAX_PARTITIONS, Outlet},
    shuffle,
};

impl Feeder<'_> {
    /// Returns each task's inputs, once they are all here, or none if the vertex has none.
    pub(super) async fn connect(
        &self,
        job: &mut Job,
        wire: &v1::Wiring,
        tasks: &[v1::AssignedTask],
    ) -> Result<Vec<Inputs>, Unstarted> {
        let (Self { node, plan, .. }, seat) = (self, self.staging.seat()?);
        let others = wire.inputs.iter().chain(&wire.outputs).map(|it| &it.vertex);
        if !others.chain([&job.vertex]).all(|name| shuffle::is_vertex(name)) {
            return Err(Refusal::setup("a vertex has a name that is unfit for a folder").into());
        }
        let work =
            node.disks.local[seat.local.0].path().join(dirs::work(&plan.user, plan.container));
        let wiring = Wiring {
            first_index: wire.first_index,
            tasks: wire.tasks,
            owner: wire.owner.parse().unwrap_or(job.id),
            outlets: wire.outputs.iter().map(outlet).collect::<Result<_, _>>()?,
            outputs: work.join(dirs::OUTPUTS),
        };
        if !job.program.command.is_empty() {
            variables(&job.vertex, &wiring).iter().for_each(|variable| job.program.fix(variable));
        }
        let (owner, writes) = (wiring.owner, !wiring.outlets.is_empty());
        job.wiring = Some(wiring);

        if writes && let Some(fault) = node.services.faults().get(shuffle::NAME) {
            return Err(Refusal::node(format!("its node cannot serve partitions: {fault}")).into());
        }
        if writes && let Err(rule) = node.shuffle.check_room(owner) {
            return Err(Decision::by_agent(Cause::DiskLimit, rule).into());
        }
        if !writes && wire.inputs.is_empty() {
            return Ok(Vec::new());
        }
        self.pantry.serve(seat, job, owner, wire, tasks).await
    }
}

fn outlet(wire: &v1::Wire) -> Result<Outlet, Refusal> {
    let scattered = (wire.kind() == EdgeKind::ScatterGather).then_some(wire.tasks);
    if scattered > Some(MAX_PARTITIONS) {
        let limit = format!("a scatter-gather edge leads to at most {MAX_PARTITIONS} tasks");
        return Err(Refusal::setup(limit));
    }
    Ok(Outlet { consumer: wire.vertex.clone(), scattered })
}

/// Each `NAME=value` that all of a vertex's tasks share.
fn variables(vertex: &str, wiring: &Wiring) -> Vec<Vec<u8>> {
    let mut all =
        vec![format!("HEDDLE_VERTEX={vertex}"), format!("HEDDLE_TASK_COUNT={}", wiring.tasks)];
    let mut counts = BTreeSet::new();
    for Outlet { consumer, scattered } in &wiring.outlets {
        let name = consumer.to_ascii_uppercase().replace('-', "_");
        all.extend(scattered.map(|count| format!("HEDDLE_PARTITIONS_{name}={count}")));
        counts.extend(*scattered);
    }
    let agreed = counts.first().filter(|_| counts.len() == 1);
    all.extend(agreed.map(|count| format!("HEDDLE_PARTITIONS={count}")));
    let outputs = [b"HEDDLE_OUTPUTS=", wiring.outputs.as_os_str().as_bytes()].concat();
    let outputs = (!wiring.outlets.is_empty()).then_some(outputs);
    all.into_iter().map(String::into_bytes).chain(outputs).collect()
}

#[cfg(test)]
mod tests {
    use heddle_proto::ApplicationId;

    use super::*;

    fn told(outlets: &[(&str, Option<u64>)]) -> String {
        let outlet = |&(name, scattered): &(&str, _)| Outlet { consumer: name.into(), scattered };
        let (owner, outlets) =
            (ApplicationId { cluster: 1, sequence: 1 }, outlets.iter().map(outlet));
        let wiring = Wiring {
            first_index: 9,
            tasks: 4,
            owner,
            outlets: outlets.collect(),
            outputs: "/o".into(),
        };
        String::from_utf8(variables("v", &wiring).join(&b' ')).unwrap().replace("HEDDLE_", "")
    }

    #[test]
    fn the_number_of_partitions_has_a_short_name_only_where_edges_agree() {
        assert_eq!(told(&[]), "VERTEX=v TASK_COUNT=4");
        assert_eq!(
            told(&[("by-day", Some(3)), ("all", None)]),
            "VERTEX=v TASK_COUNT=4 PARTITIONS_BY_DAY=3 PARTITIONS=3 OUTPUTS=/o"
        );
        assert_eq!(
            told(&[("a", Some(3)), ("b", Some(2))]),
            "VERTEX=v TASK_COUNT=4 PARTITIONS_A=3 PARTITIONS_B=2 OUTPUTS=/o"
        );
    }
}
