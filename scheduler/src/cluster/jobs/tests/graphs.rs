use heddle_proto::v1::EdgeKind;

use super::{rig::*, *};
use crate::cluster::tests::registration;

fn two_steps() -> v1::JobOptions {
    chain(EdgeKind::ScatterGather, &[vertex("a", 1), vertex("b", 1)])
}

#[test]
fn a_vertex_that_can_never_fit_is_refused_by_name() {
    let mut rig = Rig::new(&[("n", 2)]);
    let mut refusal = |options: v1::JobOptions, second| {
        let job = request("alice", SMALL, Kind::Job(options.into()));
        rig.try_submit(job, [SMALL, second].into_iter()).unwrap_err().to_string()
    };
    assert!(refusal(two_steps(), size(512, 1)).starts_with("vertex b: "));
    let endless = chain(EdgeKind::Order, &[vertex("a", 1), vertex("b", 100_000_000)]);
    assert!(refusal(endless, SMALL).starts_with("vertex b: a job may have"));
    assert!(rig.bench.shown.is_empty());
}

#[test]
fn vertices_keep_their_uploads_across_a_restart_and_until_the_end() {
    let mut rig = Rig::new(&[("n", 1)]);
    let job = request("alice", SMALL, Kind::Job(two_steps().into()));
    let job = rig.try_submit(job, [SMALL; 2].into_iter()).unwrap();
    rig.finish(0);
    rig.restart();
    assert!(rig.bench.cluster.needs_upload(&user("alice"), "7"));
    assert_eq!(rig.run(), "ab");
    assert_eq!(rig.bench.view(job).state(), ApplicationState::Finished);
    assert!(!rig.bench.cluster.needs_upload(&user("alice"), "7"));
}

/// The producer ran on `n`, and its consumer is on `m`.
fn awaiting_consumer() -> (Rig, ApplicationId) {
    let mut rig = Rig::new(&[("n", 1), ("m", 1)]);
    let session = rig.session("alice", Default::default());
    let on = |node: &str, vertex| {
        let place = Some(v1::Place { nodes: vec![node.into()], ..Default::default() });
        v1::Vertex { place, rack_fallback: Some(false), ..vertex }
    };
    let steps = [on("n", vertex("a", 1)), on("m", vertex("b", 1))];
    let job = rig.submit(session, chain(EdgeKind::Broadcast, &steps));
    rig.pass(50);
    rig.finish(0);
    rig.pass(50);
    assert_eq!((&*rig.started, &*rig.node_of(rig.busy[0].0)), ("ab", "m"));
    (rig, job)
}

fn losses(rig: &Rig, job: ApplicationId) -> usize {
    let results = &rig.bench.disk.jobs[&job].results;
    results.iter().filter(|it| it.outcome() == v1::TaskOutcome::OutputLost).count()
}

#[test]
fn only_a_node_that_holds_a_jobs_task_is_believed_about_its_partitions() {
    let (mut rig, job) = awaiting_consumer();
    let sites = vec![v1::OutputSite { index: 0, attempt: 1, node: "n".into() }];
    let lost = v1::OutputsLost { job: job.to_string(), sites, certain: true, ..Default::default() };
    for (node, expected) in [("n", 0), ("m", 1)] {
        rig.bench.report(node, Report::OutputsLost(lost.clone()));
        assert_eq!(losses(&rig, job), expected);
    }
}

#[test]
fn partitions_are_lost_with_a_node_that_returns_empty_or_never() {
    let (mut rig, job) = awaiting_consumer();
    for (held, expected) in [(vec![job], 0), (Vec::new(), 1)] {
        rig.bench.report("n", Report::Holding(held));
        assert_eq!(losses(&rig, job), expected);
    }

    // The new scheduler has only the stored results to tell it of `n`.
    let (mut rig, job) = awaiting_consumer();
    assert_eq!(rig.containers.len(), 1);
    rig.restart_without("n");
    assert_eq!(losses(&rig, job), 1);
}

#[test]
fn partitions_from_before_a_restart_go_as_soon_as_their_job_succeeds() {
    let (mut rig, job) = awaiting_consumer();
    rig.restart();
    rig.bench.report("n", Report::Holding(vec![job]));
    assert_eq!(rig.run(), "ab");
    assert_eq!(rig.bench.view(job).state(), ApplicationState::Finished);
    assert!(rig.relieved.contains(&"n".into()), "{:?}", rig.relieved);
}

/// Each sees room for a consumer beside its producer, until it sees the other's grant.
#[test]
fn two_ramps_that_count_on_the_same_room_do_not_hand_it_back_for_ever() {
    let mut rig = Rig::new(&[("large", 2)]);
    let (large, eager) = (size(256, 2), v1::Vertex { slow_start: Some(0.0), ..vertex("b", 1) });
    let blocker = Kind::Job(alone(vertex("x", 1)).into());
    rig.try_submit(request("carol", large, blocker), [large].into_iter()).unwrap();
    for user in ["alice", "bob"] {
        let job = Kind::Job(chain(EdgeKind::Broadcast, &[vertex("a", 1), eager.clone()]).into());
        rig.try_submit(request(user, large, job), [large, SMALL].into_iter()).unwrap();
    }
    ["k", "l", "m"].into_iter().for_each(|name| rig.bench.join(name, SMALL, &[]));
    rig.bench.report("m", Report::Holding(Vec::new()));
    assert_eq!(rig.bench.disk.records.len(), 2);
    rig.pass(2000);
    rig.finish(0);
    rig.pass(2000);
    assert_eq!(rig.started.matches('a').count(), 1, "{}", rig.started);
}

#[test]
fn producers_keep_off_a_node_that_could_not_serve_their_partitions() {
    let mut rig = Rig::new(&[("mute", 4)]);
    let services = [("shuffle".into(), "n:13562".into())].into();
    rig.bench.report("n", Report::Register(v1::Register { services, ..registration(SMALL) }));
    rig.bench.report("n", Report::Inventory(Vec::new()));
    let job = chain(EdgeKind::ScatterGather, &[vertex("a", 3), vertex("b", 1)]);
    let job = request("alice", SMALL, Kind::Job(job.into()));
    rig.try_submit(job, [SMALL; 2].into_iter()).unwrap();
    assert_eq!((rig.busy.len(), &*rig.node_of(rig.busy[0].0)), (1, "n"));
}

#[test]
fn a_large_graph_is_not_stored_again_for_each_of_its_containers() {
    let mut rig = Rig::new(&[("n", 1)]);
    let step = |n| v1::Vertex { tasks_per_container: 1, ..vertex(&format!("{n:064}"), 1) };
    let job = chain(EdgeKind::Order, &Vec::from_iter((0..40).map(step)));
    let job = request("alice", SMALL, Kind::Job(job.into()));
    let job = rig.try_submit(job, [SMALL; 40].into_iter()).unwrap();
    let mut stored = BTreeSet::new();
    while let Some(&(container, _)) = rig.busy.front() {
        let (row, _) = &rig.bench.disk.applications[&job];
        stored.insert(row.job.as_ref().map(|progress| progress.containers));
        rig.finish(0);
        if rig.containers.remove(&container).is_some() {
            rig.bench.finish("n", container);
            rig.obey();
        }
    }
    assert!((2..20).contains(&stored.len()), "{stored:?}");
    let progress = rig.bench.view(job).job.unwrap();
    assert_eq!((progress.succeeded, progress.containers, progress.edges.len()), (40, 40, 39));
}
