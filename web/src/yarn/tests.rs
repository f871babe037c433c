use heddle_proto::v1;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    filter::{Filter, Parameters},
    loose, queues,
    submission::Submission,
    units::Whole,
};

fn request(body: &Value) -> Result<v1::SubmitRequest, String> {
    let read = loose::read::<Submission>(body.to_string().as_bytes());
    read.and_then(Submission::request).map_err(|error| error.message)
}

fn running(command: Value) -> Value {
    json!({ "am-container-spec": { "commands": { "command": command } } })
}

fn filter(query: &[(&str, &str)]) -> Result<Filter, String> {
    let pairs = query.iter().map(|&(name, value)| (name.into(), value.into()));
    Filter::new(&Parameters(pairs.collect())).map_err(|error| error.message)
}

fn mib(mib: u64) -> Option<v1::Resources> {
    Some(v1::Resources { memory_bytes: mib << 20, millicpus: 0 })
}

#[test]
fn the_routes_do_not_clash() {
    assert!(super::routes().has_routes());
}

#[test]
fn a_submission_keeps_all_that_it_says() {
    let made = request(&json!({
        "application-id": "application_1_0002",
        "application-tags": { "tag": "Nightly" },
        "app-node-label-expression": "ssd",
        "keep-containers-across-application-attempts": "True",
        "max-app-attempts": -1,
        "log-aggregation-context": {},
        "resource": { "memory": "64", "vCores": 2.0, "resourceInformations": { "resourceInformation": [
            { "name": "yarn.io/gpu", "value": 1 }, { "name": "vcores", "value": 2 },
        ]}},
        "am-container-spec": {
            "commands": { "command": ["sleep", 1] },
            "environment": { "entry": { "key": "N", "value": 7 } },
            "application-acls": { "entry": [
                { "key": "VIEW_APP", "value": "ann,bob ops" }, { "key": "MODIFY_APP", "value": " " },
            ]},
            "local-resources": { "entry": [{ "key": "lib", "value": {
                "resource": "file:///a.zip", "type": "archive", "visibility": "PUBLIC",
                "size": -1, "timestamp": "5",
            }}]},
        },
    }))
    .unwrap();
    let (spec, file) =
        (made.spec.as_ref().unwrap(), &made.spec.as_ref().unwrap().local_resources[0]);
    assert_eq!([&made.token, &made.reserved_id], ["application_1_0002"; 2]);
    assert_eq!(made.tags, ["nightly"]);
    assert_eq!(made.view_acl, ["ann", "bob", "@ops"]);
    assert_eq!((made.modify_acl.len(), &*made.place.as_ref().unwrap().label), (0, "ssd"));
    assert_eq!(spec.command, [&b"sleep"[..], b"1"]);
    assert_eq!(spec.environment, [v1::Variable { name: "N".into(), value: "7".into() }]);
    assert_eq!(spec.resources, Some(v1::Resources { memory_bytes: 64 << 20, millicpus: 2000 }));
    assert_eq!(spec.counts, [("gpu".into(), 1)].into());
    assert_eq!(
        (file.r#type(), file.visibility()),
        (v1::ResourceType::Archive, v1::Visibility::Public)
    );
    assert_eq!((file.size_bytes, file.modified_micros), (None, Some(5000)));
    let Some(v1::submit_request::Kind::Master(master)) = made.kind else { panic!() };
    assert!(master.keep_containers && master.max_attempts == 0 && !master.unmanaged);
}

#[test]
fn what_is_malformed_is_named() {
    let file = json!({ "entry": { "key": "a", "value": { "type": "FOLDER" } } });
    let mut bad_file = running("true".into());
    bad_file["am-container-spec"]["local-resources"] = file;
    for (outcome, expected) in [
        (request(&json!({})).err(), "nothing to run"),
        (request(&json!({ "resource": { "memory": -1 } })).err(), "'-1'"),
        (request(&json!({ "am-container-spec": { "environment": { "A": "b" } } })).err(), "entry"),
        (request(&bad_file).err(), "FILE, ARCHIVE or PATTERN"),
        (loose::read::<Value>(b" <app/>").err().map(|it| it.message), "send JSON"),
        (filter(&[("states", "running,asleep")]).err(), "asleep"),
        (filter(&[("limit", "0")]).err(), "limit"),
        (filter(&[("startedTimeBegin", "2"), ("startedTimeEnd", "1")]).err(), "startedTimeEnd"),
        (filter(&[("applicationTags", &"a,".repeat(101))]).err(), "100"),
    ] {
        assert!(outcome.as_ref().is_some_and(|it| it.contains(expected)), "{outcome:?}");
    }
    assert!(loose::read::<Value>("\u{feff}{}\r\n".as_bytes()).is_ok());
}

#[test]
fn queues_nest_with_shares_of_their_parents_and_of_the_whole() {
    let queue = |path: &str, guarantee, used| v1::Queue {
        path: path.into(),
        guarantee: mib(guarantee),
        ceiling: mib(1000),
        used: mib(used),
        ..Default::default()
    };
    let root = queues::tree(&[
        queue("root", 1000, 250),
        queue("a", 500, 200),
        queue("a.x", 100, 200),
        queue("b", 0, 50),
    ]);
    let (a, b) = (&root["queues"]["queue"][0], &root["queues"]["queue"][1]);
    let shares = ["capacity", "absoluteCapacity", "usedCapacity", "absoluteUsedCapacity"];
    assert_eq!(shares.map(|name| &a["queues"]["queue"][0][name]), [20.0, 10.0, 200.0, 20.0]);
    assert_eq!((&a["queueName"], &b["queuePath"]), (&json!("a"), &json!("root.b")));
    assert_eq!([a.get("type"), b.get("queues"), b.get("usedCapacity")], [None; 3]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn scalars_mean_the_same_in_quotes(memory: u32, priority: i32, keep: bool, command in ".+") {
        let with = |write: fn(Value) -> Value| {
            let mut body = running(command.as_str().into());
            body["resource"] = json!({ "memory": write(memory.into()) });
            body["priority"] = write(priority.into());
            body["keep-containers-across-application-attempts"] = write(keep.into());
            request(&body).unwrap()
        };
        let made = with(|it| it);
        prop_assert_eq!(&made, &with(|it| it.to_string().into()));
        let spec = made.spec.unwrap();
        prop_assert_eq!(Whole::up(spec.resources).mb, u64::from(memory));
        prop_assert_eq!(spec.command, [command.into_bytes()]);
    }

    #[test]
    fn a_period_takes_in_both_of_its_ends(begin in 0..9u64, length in 0..9u64, ended in 0..20_000u64) {
        let (from, to) = (begin.to_string(), (begin + length).to_string());
        let filter = filter(&[("finishedTimeBegin", &from), ("finishedTimeEnd", &to)]).unwrap();
        let application = v1::Application { ended_micros: ended, ..Default::default() };
        let expected = ended > 0 && ended >= begin * 1000 && ended < (begin + length + 1) * 1000;
        prop_assert_eq!(filter.admits(&application), expected);
    }
}
