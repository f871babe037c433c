//! A graph that is killed and resumed, as its client and its node see that.

use super::*;

type Client = SchedulerClient<Channel>;

fn graph(consumers: u64, resume: &str) -> v1::SubmitRequest {
    let plain = submission("", Bytes::mib(512));
    let spec = plain.spec.clone().map(|it| v1::ContainerSpec { outputs: vec!["*".into()], ..it });
    let vertex = |(name, tasks): (&str, u64)| v1::Vertex {
        name: name.into(),
        tasks,
        spec: spec.clone(),
        ..Default::default()
    };
    let kind = v1::EdgeKind::ScatterGather.into();
    let options = v1::JobOptions {
        vertices: [("a", 1), ("b", consumers)].map(vertex).into(),
        edges: vec![v1::Edge { from: "a".into(), to: "b".into(), kind }],
        resume: resume.into(),
        ..Default::default()
    };
    v1::SubmitRequest { spec: None, kind: Some(v1::submit_request::Kind::Job(options)), ..plain }
}

async fn start(client: &mut Client, resume: &str) -> String {
    let target = client.submit(graph(1, resume)).await.unwrap().into_inner().application;
    let range = Some(v1::TaskRange { start: 0, step: 1, count: 2 });
    let tasks = v1::AddTasksRequest { range, close: true, ..Default::default() };
    client.add_tasks(v1::AddTasksRequest { target: target.clone(), ..tasks }).await.unwrap();
    target
}

impl Node {
    async fn assigned(&mut self) -> v1::Assign {
        match self.hear().await {
            Hears::Launch(launch) => launch.warm.unwrap().first.unwrap(),
            Hears::Assign(assign) => assign,
            other => panic!("{other:?}"),
        }
    }

    async fn succeed(&self, assign: &v1::Assign, number: u64) {
        let v1::AssignedTask { index, attempt, .. } = assign.tasks[0];
        let id = Some(v1::AttemptId { job: assign.job.clone(), index, attempt });
        let ends = vec![v1::TaskEnd { id, number, value: "made".into(), ..Default::default() }];
        let container = assign.container.clone();
        self.say(Says::Tasks(v1::TaskReport { container, ends, ..Default::default() })).await;
    }

    /// Ends a container when it is told to.
    async fn stop(&mut self, head: &mut Head) {
        let Hears::Stop(stop) = self.hear().await else { panic!("expected a stop") };
        let (id, user) = (stop.container.parse().unwrap(), "alice".parse().unwrap());
        let (cause, now) = (stop.cause.parse().unwrap(), Timestamp::now());
        let record = Record::new(id, user, Job::default(), CAPACITY, cause, now);
        let sealed = Sealed::new(Record { node: "a".parse().ok(), ..record }, head, 1);
        *head = sealed.head();
        self.say(Says::Record(sealed.line)).await;
    }

    /// Whether it is told to drop an application's data, along with that of one that never was.
    async fn must_drop(&mut self, application: &str) -> bool {
        let ids = vec![application.into(), "application_1_0001".into()];
        self.say(Says::Holding(v1::Applications { ids })).await;
        let Hears::Ended(ended) = self.hear().await else { panic!("expected an answer") };
        ended.ids.len() == 2
    }
}

async fn script(channel: Channel) {
    let (mut client, mut head) = (Client::new(channel.clone()), Head::default());
    let mut node = Node::join(&channel, Vec::new()).await;
    let watch = async |job: &str, vertex: &str| {
        let request = v1::WatchOutputsRequest { job: job.into(), vertex: vertex.into() };
        let sites = NodeLinkClient::new(channel.clone()).watch_outputs(request).await;
        sites.map(tonic::Response::into_inner).map_err(|status| status.code())
    };
    let site = |attempt, node: &str| [v1::OutputSite { index: 0, attempt, node: node.into() }];

    let first = start(&mut client, "").await;
    let producer = node.assigned().await;
    let mut sites = watch(&first, "a").await.unwrap();
    assert_eq!(sites.message().await.unwrap().unwrap().sites, []);
    assert_eq!(watch(&first, "b").await.err(), Some(Code::NotFound));
    node.succeed(&producer, 1).await;
    let news = sites.message().await.unwrap().unwrap();
    assert_eq!((&news.sites[..], &*news.addresses["a"]), (&site(1, "a")[..], SHUFFLE));
    let wiring = node.assigned().await.wiring.unwrap();
    assert_eq!((&wiring.owner, wiring.secret.len()), (&first, 32));

    let refusal = client.submit(graph(1, &first)).await.unwrap_err();
    assert!(refusal.message().contains("has not ended"), "{refusal}");
    let kill = client.kill(v1::KillRequest { target: first.clone(), ..Default::default() });
    tokio::join!(kill, node.stop(&mut head)).0.unwrap();
    assert_eq!(sites.message().await.unwrap(), None);
    assert!(!node.must_drop(&first).await);
    let refusal = client.submit(graph(2, &first)).await.unwrap_err();
    assert!(refusal.message().starts_with("vertex b: it had 1 tasks"), "{refusal}");
    let as_bob = v1::SubmitRequest { user: "bob".into(), ..graph(1, &first) };
    assert_eq!(client.submit(as_bob).await.unwrap_err().code(), Code::PermissionDenied);

    // Only the consumer runs again, and it reads what the first job left.
    let second = start(&mut client, "last").await;
    let consumer = node.assigned().await;
    assert_eq!((consumer.tasks[0].index, consumer.wiring.as_ref()), (1, Some(&wiring)));
    let mut sites = watch(&second, "a").await.unwrap();
    assert_eq!(sites.message().await.unwrap().unwrap().sites, site(1, "a"));
    let refusal = client.submit(graph(1, &first)).await.unwrap_err();
    assert!(refusal.message().contains(&second), "{refusal}");
    node.succeed(&consumer, 1).await;
    node.stop(&mut head).await;
    assert_eq!(node.hear().await, Hears::Ended(v1::Applications { ids: vec![first.clone()] }));
    assert!(node.must_drop(&first).await);

    let all = v1::WatchTasksRequest { target: second, ..Default::default() };
    let page = client.watch_tasks(all).await.unwrap().into_inner().message().await.unwrap();
    let values = page.unwrap().results.into_iter().map(|it| it.end.unwrap().value);
    assert_eq!(values.collect::<Vec<_>>(), [b"made"; 2]);
}

#[tokio::test]
async fn a_resumed_graph_inherits_results_partitions_and_their_secret() {
    play(Config::default(), script).await;
}

#[tokio::test]
async fn past_the_resume_window_partitions_are_dropped_and_made_again() {
    let mut config = Config::default();
    config.reuse.resume_window = Span::secs(0);
    play(config, async |channel| {
        let (mut client, mut head) = (Client::new(channel.clone()), Head::default());
        let mut node = Node::join(&channel, Vec::new()).await;
        let first = start(&mut client, "").await;
        let producer = node.assigned().await;
        assert!(!node.must_drop(&first).await);
        node.succeed(&producer, 1).await;
        assert_eq!(node.assigned().await.vertex, "b");
        let kill = client.kill(v1::KillRequest { target: first.clone(), ..Default::default() });
        tokio::join!(kill, node.stop(&mut head)).0.unwrap();
        assert!(node.must_drop(&first).await);

        let target = start(&mut client, &first).await;
        let again = node.assigned().await;
        assert_eq!((&*again.vertex, again.tasks[0].attempt), ("a", 2));
        let kill = client.kill(v1::KillRequest { target, ..Default::default() });
        tokio::join!(kill, node.stop(&mut head)).0.unwrap();
    })
    .await;
}

#[tokio::test]
async fn no_task_runs_if_the_jobs_output_could_not_be_kept() {
    let mut config = Config::default();
    config.depot.reserve = Some(Bytes::gib(1 << 20));
    play(config, async |channel| {
        let refusal = Client::new(channel).submit(graph(1, "")).await.unwrap_err();
        assert!(refusal.message().contains("depot.reserve"), "{refusal}");
    })
    .await;
}
