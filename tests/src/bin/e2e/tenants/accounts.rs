//! Users whom only a name service knows, and users who have no account at all.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::{fs, thread};

use heddle_tests::{Cluster, Mode, Setup, host, wait};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use serde_json::{Value, json};

use super::succeeding;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_slow_look_up_stalls_no_other_launch).host_only(),
        case!(a_pooled_uid_is_one_tenants_at_a_time).host_only(),
        case!(a_master_is_its_container_on_the_schedulers_own_socket).host_only(),
    ]
}

/// Name, uid and gid. The first is looked up slowly.
const DIRECTORY: [(&str, u32, u32); 5] = [
    ("sloth", 71_000, 71_000),
    ("hare", 71_001, 71_001),
    ("toor", 0, 71_002),
    ("wheel-user", 71_003, 0),
    ("alias", 2, 2),
];

/// Answers one client of systemd's user database. A keeper that asks for the sloth is kept waiting
/// until a file `go` is beside the file `asked`.
fn answer(client: UnixStream, asked: PathBuf) {
    let pid = getsockopt(&client, PeerCredentials).unwrap().pid() as u32;
    for call in BufReader::new(&client).split(0).map_while(Result::ok) {
        let call: Value = serde_json::from_slice(&call).unwrap();
        let wanted = &call["parameters"];
        let is_wanted = |(name, uid, _): &&(&str, u32, u32)| {
            wanted["userName"] == *name || wanted["uid"] == *uid
        };
        let found = DIRECTORY.iter().find(is_wanted);
        let reply = match found
            .filter(|_| call["method"] == "io.systemd.UserDatabase.GetUserRecord")
        {
            None => json!({"error": "io.systemd.UserDatabase.NoRecordFound", "parameters": {}}),
            Some(&(name, uid, gid)) => {
                if name == "sloth" && host::stat(pid).is_some_and(|it| it.comm == "heddle-keeper") {
                    fs::write(&asked, "").unwrap();
                    wait::until("the gate to open", || asked.with_file_name("go").exists());
                }
                let record = json!({"userName": name, "uid": uid, "gid": gid, "service": "test"});
                json!({"parameters": {"record": record}})
            }
        };
        let _ = write!(&client, "{reply}\0");
    }
}

fn a_slow_look_up_stalls_no_other_launch() {
    let cluster = Cluster::unstarted(Mode::Root);
    let ways_out =
        ["dbus/system_bus_socket", "user/71001/bus", "systemd/private", "heddle/node.sock"];
    let listen = |name: &str| {
        let path = cluster.shared("run").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let listener = UnixListener::bind(&path).unwrap();
        cluster.exec(&format!("chmod 666 {}", path.display())).exits(0);
        listener
    };
    let (_ways_out, directory) = (ways_out.map(listen), listen("systemd/userdb/test"));
    let asked = cluster.shared("asked");
    thread::spawn(move || {
        for (client, asked) in directory.incoming().flatten().zip(std::iter::repeat(asked)) {
            thread::spawn(|| answer(client, asked));
        }
    });
    // The daemons get a /run of their own, so the machine gains no user.
    let with_run = |script: &str| {
        cluster.exec(&format!("unshare -m sh -c 'mount -n --bind run /run || exit; {script}'"))
    };
    with_run("heddle local start --node-cpus 4").exits(0);

    let sloth = cluster.spawn("--user sloth -- id -u");
    wait::until("the slow look-up", || cluster.shared("asked").exists());
    assert_eq!(cluster.stdout("--user hare -- sh -c 'id -u; id -un'"), "71001\nhare");
    assert_eq!(sloth.client.so_far().out(), "");
    cluster.open_gate("go");
    sloth.finish().exited(0).output.prints("71000\n");

    let sockets = ways_out.map(|name| format!("test -S /run/{name}"));
    let as_hare = |all: &str| cluster.run(&format!("--user hare -- sh -c '{all}'")).output;
    assert_eq!(succeeding(&sockets, with_run).len(), sockets.len());
    assert_eq!(succeeding(&sockets, as_hare), [""; 0]);
    for (user, reason) in [("toor", "is root"), ("wheel-user", "own group"), ("alias", "banned")] {
        cluster.run(&format!("--user {user} -- true")).output.refuses(reason);
    }
}

fn a_master_is_its_container_on_the_schedulers_own_socket() {
    let cluster = Cluster::start(Setup::with_node("policy.pool = { first_uid = 72100, size = 1 }"));
    for user in ["nobody", "pooled"] {
        let other = cluster.heddle(&format!("run --detach --user {user} -- true")).out();
        let script = format!(
            r#"try() {{ {} "$@" >/dev/null; echo "$1 $?"; }}
            try why $HEDDLE_APPLICATION; try why {}; try run -- true; try invite; exit 1"#,
            cluster.shared("../heddle").display(),
            other.trim(),
        );
        let command = json!(["/bin/sh", "-c", script]);
        let job =
            format!("user = '{user}'\nmem = '256M'\n[master]\ncommand = {command}\nattempts = 1");
        cluster.share(&format!("{user}.toml"), job, 0o644);
        let said = cluster.heddle(&format!("submit {user}.toml --wait"));
        said.prints("why 0\nwhy 125\nrun 125\ninvite 125\n").mentions(&["has no authority over"]);
    }
}

fn a_pooled_uid_is_one_tenants_at_a_time() {
    let cluster = Cluster::start(Setup::with_node("policy.pool = { first_uid = 72000, size = 2 }"));
    cluster.share("data", "private", 0o600);
    let start = |user: &str| {
        let script = "id -u; id -G; readlink data; exec workload ready hold";
        let files = "--file $SHARED/data --visibility private";
        let job = cluster.spawn(&format!("--user {user} {files} -- sh -c '{script}'")).ready();
        let said: Vec<_> = job.client.so_far().out().lines().map(String::from).collect();
        (job, said)
    };
    let ((ann, anns), (bob, bobs)) = (start("ann"), start("bob"));
    assert_eq!([&anns[..2], &bobs[..2]], [["72000"; 2], ["72001"; 2]]);

    cluster.signal(cluster.daemon("executor"), nix::sys::signal::SIGKILL);
    wait::until("the node to go", || cluster.daemons("executor").is_empty());
    cluster.start_daemons();
    assert_eq!(cluster.stdout("--user bob -- id -u"), "72001");
    assert_eq!(cluster.stdout("-- id -un"), "nobody");
    cluster.run("--user cy -- true").output.exits(125).mentions(&["policy.pool"]);
    cluster.run("--user hdfs -- true").output.refuses("banned");

    ann.stop();
    let cy = || cluster.run("--user cy -- id -u").output.out();
    wait::until("ann's uid to be free", || cy() == "72000\n");
    let cached = &anns[2];
    assert_eq!(host::read(cached), "private");
    cluster.run(&format!("--user cy -- cat {cached}")).exited(1);
    cluster.exec(&super::outside(72_000, &format!("cat {cached}"))).exits(1);
    bob.stop();
}
