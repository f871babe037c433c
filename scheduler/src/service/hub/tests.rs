use std::{sync::Barrier, thread};

use heddle_proto::v1::NodeState;

use super::*;
use crate::{
    Config,
    authority::Authority,
    cluster::{
        Kind,
        tests::{node, request, size},
    },
    store::Store,
};

/// Lets both loose while the core is busy, so that they meet at its lock.
fn race(hub: &Hub, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    let start = Barrier::new(3);
    let ready = || _ = start.wait();
    thread::scope(|scope| {
        hub.inspect(|_| {
            scope.spawn(|| (ready(), first()));
            scope.spawn(|| (ready(), second()));
            ready();
            thread::yield_now();
        });
    });
}

#[test]
fn the_end_of_an_old_stream_is_not_taken_for_that_of_its_successor() {
    let home = tempfile::TempDir::new().unwrap();
    let config = Config { state_dir: home.path().into(), ..Config::default() };
    let store = Store::open(&home.path().join("store"), &config).unwrap();
    let cluster = Cluster::new(&config, store.restart(Timestamp::now()).unwrap(), Timestamp::now());
    let keys = Authority::open(&config, &store).unwrap().keys.clone();
    let hub = Hub::new(cluster, Board::default(), Sites::default(), Writer::new(store).0, keys);
    let kind = Kind::Master(v1::MasterOptions { unmanaged: true, ..Default::default() }.into());
    let submit = Event::Submit(request("alice", size(0, 0), kind), Default::default());
    let Ok(Answer::Submitted(application)) = hub.ask(submit) else { panic!() };

    let name = node("a");
    for _ in 0..100 {
        let [old, new] = [(); 2].map(|()| Arc::new(Link::new(Outlet::new().0)));
        let join = |link: &Arc<Link>| hub.connect(&name, link.clone(), Default::default()).unwrap();
        join(&old);
        race(&hub, || join(&new), || hub.hear(&name, &old, Report::Disconnected));
        hub.hear(&name, &new, Report::Inventory(Vec::new()));
        assert_eq!(hub.inspect(|it| it.node_state(&name)), Some(NodeState::Running));

        let [old, new] = [(); 2].map(|()| Arc::new(MasterFeed::new().0));
        let register = |feed: &Arc<MasterFeed>| {
            hub.connect_master((application, None), Vec::new(), feed.clone()).unwrap();
        };
        register(&old);
        race(&hub, || register(&new), || hub.disconnect_master(application, &old));
        let call = MasterCall::Allocate { asks: Vec::new(), progress: None };
        hub.ask(Event::Master { application, caller: None, call }).unwrap();
    }
}
