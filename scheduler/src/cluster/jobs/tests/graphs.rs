use heddle_proto::v1::EdgeKind;

use super::{rig::*, *};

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
