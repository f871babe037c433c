use heddle_proto::v1::{Recycling, SessionOptions};

use super::{rig::*, *};

fn recycling(recycling: Recycling) -> SessionOptions {
    SessionOptions { recycling: recycling.into(), ..Default::default() }
}

fn held<const N: usize>(rig: &Rig, sessions: [ApplicationId; N]) -> [u32; N] {
    rig.bench.cluster.rm().audit().unwrap();
    sessions.map(|id| rig.bench.view(id).containers)
}

#[test]
fn an_idle_container_moves_only_to_a_session_of_its_own_user_that_recycles() {
    use Recycling::{Fifo, Unspecified};
    for (lender, user, taker, launches) in [
        (Fifo, "alice", Fifo, 1),
        (Fifo, "bob", Fifo, 2),
        (Fifo, "alice", Unspecified, 2),
        (Unspecified, "alice", Fifo, 2),
    ] {
        let mut rig = Rig::new(&[("n", 2)]);
        for (user, setting) in [("alice", lender), (user, taker)] {
            let session = rig.session(user, recycling(setting));
            rig.submit(session, alone(vertex("a", 1)));
            rig.run();
        }
        assert_eq!((&*rig.started, rig.launches), ("aa", launches));
    }
}

#[test]
fn a_container_stays_where_it_is_needed_or_would_be_seen_by_others() {
    let fifo = recycling(Recycling::Fifo);
    let launches = |lender, view_acl: &[&str], asked| {
        let mut rig = Rig::new(&[("n", 2)]);
        let lender = rig.session("alice", lender);
        rig.submit(lender, alone(vertex("a", 1)));
        rig.run();
        let view_acl = view_acl.iter().map(|it| it.to_string()).collect();
        let taker = Request { view_acl, ..request("alice", SMALL, Kind::Session(fifo.into())) };
        let session = rig.bench.submit(taker).unwrap().to_string();
        let job = Kind::Job(v1::JobOptions { session, ..alone(vertex("b", 1)) }.into());
        rig.try_submit(request("alice", asked, job), [asked].into_iter()).unwrap();
        rig.launches
    };
    assert_eq!(launches(fifo, &[], SMALL), 1);
    assert_eq!(launches(fifo, &["bob"], SMALL), 2);
    assert_eq!(launches(fifo, &[], size(64, 1)), 2);
    assert_eq!(launches(SessionOptions { min_held: 1, ..fifo }, &[], SMALL), 2);
}

#[test]
fn first_come_waits_for_idleness_and_serves_the_oldest_while_fair_evens_out() {
    let order = |setting| {
        let mut rig = Rig::new(&[("n", 3)]);
        let sessions = [(); 3].map(|()| rig.session("alice", recycling(setting)));
        for (nth, name, tasks) in [(0, "a", 6), (2, "c", 4), (1, "b", 4)] {
            rig.submit(sessions[nth], alone(vertex(name, tasks)));
        }
        (0..6).for_each(|_| rig.finish(0));
        assert_eq!(rig.launches, 3);
        (held(&rig, sessions), rig.started)
    };
    assert_eq!(order(Recycling::Fifo), ([0, 3, 0], "aaaaaabbb".into()));
    assert_eq!(order(Recycling::Fair), ([1, 1, 1], "aaabcabca".into()));
}

#[test]
fn what_the_queue_would_take_back_from_a_fair_session_moves_warm_instead() {
    let mut rig = Rig::new(&[("n", 4)]);
    let sessions = [(); 2].map(|()| rig.session("alice", recycling(Recycling::Fair)));
    sessions.into_iter().for_each(|id| _ = rig.submit(id, alone(vertex("a", 20))));
    for _ in 0..8 {
        rig.pass(1000);
        rig.finish(0);
    }
    assert_eq!((held(&rig, sessions), rig.launches), ([2, 2], 4));
}

#[test]
fn a_container_that_another_user_is_due_is_not_kept_in_the_family() {
    let mut rig = Rig::new(&[("n", 2)]);
    let sessions = ["alice", "alice", "bob"].map(|it| rig.session(it, recycling(Recycling::Fair)));
    sessions.into_iter().for_each(|id| _ = rig.submit(id, alone(vertex("a", 20))));
    rig.pass(500);
    (0..2).for_each(|_| rig.finish(0));
    assert_eq!(held(&rig, sessions)[2], 1);
}

#[test]
fn a_recycled_container_outlives_its_first_session_and_a_restart() {
    let mut rig = Rig::new(&[("n", 1)]);
    let [lender, taker] = [(); 2].map(|()| rig.session("alice", recycling(Recycling::Fifo)));
    rig.submit(lender, alone(vertex("a", 1)));
    let job = rig.submit(taker, alone(vertex("b", 3)));
    rig.finish(0);
    rig.bench.kill(lender);
    rig.obey();
    assert!(!rig.bench.cluster.is_live(lender));
    rig.restart();
    assert_eq!((held(&rig, [taker]), rig.run()), ([1], "abbb"));
    assert_eq!((rig.bench.view(job).state(), rig.launches), (ApplicationState::Finished, 1));
    let sessions: Vec<_> = rig.assigns.iter().map(|it| it.session.parse().unwrap()).collect();
    assert_eq!([lender, taker], sessions[..2]);

    rig.bench.kill(taker);
    rig.obey();
    assert!(rig.containers.is_empty() && !rig.bench.cluster.is_live(taker));
}

#[test]
fn each_session_is_billed_for_the_time_that_it_held_a_container() {
    let mut rig = Rig::new(&[("n", 1)]);
    let lender = rig.session("alice", recycling(Recycling::Fifo));
    rig.submit(lender, alone(vertex("a", 1)));
    rig.pass(3000);
    let taker = rig.session("alice", recycling(Recycling::Fifo));
    rig.submit(taker, alone(vertex("b", 1)));
    rig.finish(0);
    rig.restart();
    rig.pass(2000);
    let [lender, taker] = [lender, taker].map(|id| rig.bench.view(id));
    assert_eq!((lender.cpu_seconds, taker.cpu_seconds, rig.launches), (3, 2, 1));
    assert_eq!(taker.launched_micros, taker.submitted_micros);
}
