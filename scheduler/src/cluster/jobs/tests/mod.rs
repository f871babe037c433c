mod graphs;
mod policies;
mod recycling;
mod rig;

use heddle_proto::v1::{ApplicationState, scheduler_message};

use super::*;
use crate::cluster::{
    Event, Report, Request,
    tests::{
        bench::{Bench, NODE, SMALL},
        request, size, user,
    },
};

fn session(bench: &mut Bench, by: &str) -> Result<ApplicationId, Refusal> {
    let kind = Kind::Session(v1::SessionOptions::default().into());
    bench.submit(Request { name: "warm".into(), ..request(by, Default::default(), kind) })
}

fn job_in(session: &str, by: &str) -> Request {
    let options = v1::JobOptions { session: session.into(), ..Default::default() };
    request(by, SMALL, Kind::Job(options.into()))
}

/// A job in the session `warm`, with one task that has a file of its own.
fn one_task(bench: &mut Bench, upload: &str) -> ApplicationId {
    let job = bench.submit(job_in("warm", "alice")).unwrap();
    let file = v1::LocalResource { url: format!("upload:///{upload}/in"), ..Default::default() };
    let tasks = vec![v1::Task { local_resources: vec![file], ..Default::default() }];
    let tasks = v1::AddTasksRequest { tasks, close: true, ..Default::default() };
    bench.handle(Event::AddTasks(job, tasks)).unwrap();
    job
}

#[test]
fn a_session_is_its_own_users_alone() {
    let mut bench = Bench::new("");
    let id = session(&mut bench, "alice").unwrap();
    assert!(matches!(session(&mut bench, "alice"), Err(Refusal::Untimely(_))));
    let as_bob = Request { user: user("bob"), ..job_in("warm", "alice") };
    for request in [job_in("warm", "bob"), job_in(&id.to_string(), "bob"), as_bob] {
        assert!(matches!(bench.submit(request), Err(Refusal::Unknown(_))));
    }
    session(&mut bench, "bob").unwrap();
    let job = bench.submit(job_in("warm", "alice")).unwrap();
    assert_eq!(bench.shown[&job].session(), Some(id));
    bench.kill(id);
    assert_eq!(bench.view(job).state(), ApplicationState::Killed);
}

#[test]
fn a_sessions_jobs_end_apart_and_keep_their_uploads_until_then() {
    let mut bench = Bench::new("");
    bench.join("a", NODE, &[]);
    let owner = session(&mut bench, "alice").unwrap();
    let [first, second] = ["x", "y"].map(|upload| one_task(&mut bench, upload));
    assert_eq!(bench.take_orders(), ["launch"; 2]);
    let containers: Vec<_> = bench.cluster.containers_of(owner).map(|it| it.id).collect();
    let needed =
        |bench: &Bench| ["x", "y"].map(|it| bench.cluster.needs_upload(&user("alice"), it));
    assert_eq!(needed(&bench), [true, true]);

    bench.kill(second);
    let [(_, scheduler_message::Kind::Stop(stop))] = &bench.orders[..] else { panic!() };
    assert_eq!((stop.container.parse(), &*stop.cause), (Ok(containers[1]), "user_request"));
    assert_eq!(needed(&bench), [true, false]);
    bench.restart();
    assert_eq!(needed(&bench), [true, false]);

    bench.report(
        "a",
        Report::Register(v1::Register { capacity: Some(NODE.into()), ..Default::default() }),
    );
    let id = Some(v1::AttemptId { job: first.to_string(), index: 0, attempt: 1 });
    let ends = vec![v1::TaskEnd { id, number: 1, ..Default::default() }];
    let container = containers[0].to_string();
    bench.report("a", Report::Tasks(v1::TaskReport { container, ends, ..Default::default() }));
    let view = bench.view(first);
    assert_eq!((view.state(), view.job.unwrap().containers), (ApplicationState::Finished, 1));
    assert_eq!(needed(&bench), [false, false]);
    assert_eq!(bench.view(owner).job.unwrap().containers, 2);
}

#[test]
fn a_task_is_raised_only_to_memory_that_it_can_be_granted() {
    let cap = |settings: &str, cpus, mib: u64| {
        let mut bench = Bench::new(settings);
        bench.join("wide", size(512, 4), &[]);
        bench.join("deep", size(4096, 1), &[]);
        let options = v1::JobOptions { max_memory_bytes: mib << 20, ..Default::default() };
        let id = bench.submit(request("alice", size(128, cpus), Kind::Job(options.into()))).ok()?;
        let Kind::Job(options) = &bench.shown[&id].request.kind else { panic!() };
        Some(options.max_memory_bytes >> 20)
    };
    assert_eq!([cap("", 1, 1000), cap("", 1, 9000), cap("", 2, 9000)], [1000, 4096, 512].map(Some));
    assert_eq!(cap("[queues.default]\nceiling = { memory = '300M' }", 1, 9000), Some(288));
    assert_eq!(cap("", 1, 64), None);
}

#[test]
fn one_submitters_waiting_tasks_are_bounded() {
    let mut bench = Bench::new("[reuse]\nmax_waiting_size = '100K'");
    let mut add = |by: &str| {
        let job = bench.submit(job_in("", by)).unwrap();
        let tasks = vec![v1::Task { item: vec![0; 1 << 20], ..Default::default() }];
        bench
            .handle(Event::AddTasks(job, v1::AddTasksRequest { tasks, ..Default::default() }))
            .is_ok()
    };
    assert_eq!(["alice", "alice", "alice", "bob"].map(&mut add), [true, true, false, true]);
}
