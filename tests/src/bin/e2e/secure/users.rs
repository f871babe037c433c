//! Who a caller is taken for: on another machine, on a gateway, and inside a container.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use heddle_proto::trust::{Address, Tls, dial};
use heddle_proto::v1::{self, scheduler_client::SchedulerClient, submit_request::Kind};
use heddle_tests::{Fleet, Process, host, wait};

use super::setup;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_remote_user_is_who_their_credential_says),
        case!(a_gateway_vouches_for_users_and_no_more),
        case!(a_container_has_only_its_applications_authority),
    ]
}

fn a_remote_user_is_who_their_credential_says() {
    let fleet = Fleet::start(setup(1, ""));
    let by_token = fleet.heddle("credential daemon --json").json();
    fleet.heddle("credential games --certificate").exits(0);
    fleet.heddle("credential games").refuses("not empty");
    for file in
        ["heddle-daemon", "heddle-games"].iter().flat_map(|dir| host::entries(fleet.shared(dir)))
    {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    let remote = |user, args: &str| fleet.on_laptop(&format!("--credential heddle-{user} {args}"));

    // The laptop's account is root, which counts for nothing.
    for user in ["daemon", "games"] {
        remote(user, "run --mem 64M -- id -un").exits(0).prints(format!("{user}\n"));
        remote(user, "run --user nobody -- true").refuses("administrator");
        remote(user, "invite").refuses("administrator");
    }
    // Neither root's socket nor another's token gets past the flag.
    let token = host::read(fleet.shared("heddle-daemon/token"));
    let socket = fleet.socket_of(0);
    let around = format!("env HEDDLE_SERVER={} HEDDLE_TOKEN={}", socket.display(), token.trim());
    let named = format!("{around} heddle --credential heddle-games");
    fleet.on(fleet.laptop(), &format!("{named} invite")).refuses("you are user games");
    fleet.on(fleet.laptop(), &format!("{named} --server {} ps", socket.display())).refuses("uid");
    fleet.heddle("revoke --node misspelt").exits(0).mentions(&["none of that name"]);

    let anonymous = "env HEDDLE_SERVER=10.77.0.1:8030 HEDDLE_AUTHORITY=heddle-games/authority.pem";
    fleet.on(fleet.laptop(), &format!("{anonymous} heddle ps")).refuses("credential");
    let from_variables =
        format!("{anonymous} HEDDLE_TOKEN_FILE=heddle-daemon/token heddle ps --all");
    fleet.on(fleet.laptop(), &from_variables).exits(0).mentions(&["daemon"]);
    fleet.on_laptop("--server 10.77.0.1:8030 ps").refuses("heddle credential");

    let follow = "heddle --credential heddle-games audit list --follow --json";
    let follower =
        Process::spawn(&mut fleet.command(&fleet.network.machine(fleet.laptop()).inside(follow)));
    follower.await_text("games", 1);
    fleet.heddle("revoke --user games").exits(0);
    follower.finish().exits(125).mentions(&["revoked"]);
    remote("games", "ps").refuses("revoked");
    remote("daemon", "ps").exits(0);
    fleet.heddle(&format!("revoke --serial {}", by_token.text("/serial"))).exits(0);
    remote("daemon", "ps").refuses("revoked");
}

fn a_gateway_vouches_for_users_and_no_more() {
    let mut fleet = Fleet::without_nodes(setup(3, r#"administrators = ["games"]"#));
    let plain = fleet.invite("");
    fleet.join(1, fleet.invite("--gateway").text("/command")).exits(0);
    fleet.join(2, plain.text("/command")).exits(0);
    // The third says that it is a gateway, which its certificate does not.
    fleet.join(3, plain.text("/command")).exits(0);
    fs::write(fleet.config(3).with_extension("toml.d").join("90.toml"), "gateway = true").unwrap();
    (1..=3).for_each(|node| fleet.start_node(node));
    (1..=3).for_each(|node| drop(fleet.await_node(node, "running")));

    fleet.share("in", heddle_tests::noise(3 << 20), 0o644);
    let job = fleet
        .logged_in(1, "daemon", "run --mem 64M --file in -- sh -c 'id -un >&2; cat in'")
        .finish();
    job.exits(0).prints(heddle_tests::noise(3 << 20));
    assert!(job.err().contains("daemon\n"), "{job}");

    fleet.logged_in(0, "games", "invite").finish().exits(0);
    for administrator in ["games", "root"] {
        fleet.logged_in(1, administrator, "invite").finish().refuses("administrator");
        fleet
            .logged_in(1, administrator, "run --user daemon -- true")
            .finish()
            .refuses("administrator");
    }
    fleet.logged_in(1, "root", "run -- true").finish().refuses("another account");
    for node in [2, 3] {
        fleet.logged_in(node, "daemon", "ps").finish().refuses("gateway");
    }
}

/// Returns the application's id.
fn submit_master(fleet: &Fleet, user: &str, script: &str) -> String {
    let spec = v1::ContainerSpec {
        command: ["/bin/sh", "-c", script].map(Vec::from).into(),
        resources: Some(v1::Resources { memory_bytes: 128 << 20, millicpus: 1000 }),
        ..Default::default()
    };
    let request = v1::SubmitRequest {
        token: "master".into(),
        user: user.into(),
        spec: Some(spec),
        kind: Some(Kind::Master(Default::default())),
        ..Default::default()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let channel = dial(&Address::Unix(fleet.socket_of(0)), &Tls::default()).await.unwrap();
        SchedulerClient::new(channel).submit(request).await.unwrap().into_inner().application
    })
}

fn a_container_has_only_its_applications_authority() {
    let mut fleet = Fleet::without_nodes(setup(1, ""));
    fleet.join(1, fleet.invite("--gateway").text("/command")).exits(0);
    fleet.start_node(1);
    fleet.await_node(1, "running");
    let socket = fleet.socket_of(1);
    fleet.run(&format!("--user daemon -- test -e {}", socket.display())).exited(1);

    let sibling = fleet.spawn("--user daemon -- workload ready await=$SHARED/go").ready();
    let (other, heddle) = (sibling.id(), fleet.shared("../heddle"));
    let script = format!(
        r#"try() {{ {} "$@" >/dev/null; echo "$1 $?"; }}
        try why $HEDDLE_APPLICATION; try why {other}; try kill {other}; try run -- true; try invite
        echo done; exec sleep 300"#,
        heddle.display()
    );
    let master = submit_master(&fleet, "daemon", &script);
    let said = wait::some("the master's attempts", || {
        let logs = fleet.heddle(&format!("logs {master} --stdout"));
        Some(logs.out()).filter(|said| said.ends_with("done\n"))
    });
    let complaints = fleet.heddle(&format!("logs {master} --stderr"));
    assert_eq!(said, "why 0\nwhy 125\nkill 125\nrun 125\ninvite 125\ndone\n", "{complaints}");
    fleet.heddle(&format!("kill {master}")).exits(0);

    // The same uid on the same socket, but outside any container.
    fleet.logged_in(1, "daemon", &format!("why {other}")).finish().exits(0);
    fleet.open_gate("go");
    sibling.finish().exited(0);
}
