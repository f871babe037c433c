//! Secrets, no network and a read-only node, as a job asks and as an operator requires.

use std::fs;
use std::net::TcpListener;

use heddle_tests::host::NOBODY;
use heddle_tests::{Cluster, Mode};

use super::assert_stopped;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_job_gets_what_it_asks_for, [Mode::Root, Mode::Rootless]).old_vm(),
        case!(a_secret_is_left_nowhere).host_only(),
        case!(the_policy_is_roots_and_binds_every_job).host_only(),
        case!(what_cannot_be_done_is_refused).old_vm().vm_only().alone(),
    ]
}

/// With a server that lives as long as the result.
fn attempts(cluster: &Cluster) -> (TcpListener, [String; 3]) {
    cluster.exec("mkdir -m 777 $SHARED/open $SHARED/open/inner $SHARED/closed").exits(0);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        format!("bash -c \": </dev/tcp/127.0.0.1/{}\"", server.local_addr().unwrap().port());
    (server, [connect, "touch $SHARED/closed/new".into(), "touch new".into()])
}

fn a_job_gets_what_it_asks_for(mode: Mode) {
    let cluster = Cluster::start(mode);
    let (_server, attempts) = attempts(&cluster);
    cluster.share("key", "hush", 0o644);
    let confined = "--no-network --writable $SHARED/open --secret key=$SHARED/key";
    assert_stopped(&cluster, NOBODY, &format!("{confined} --cwd $SHARED"), &attempts);
    cluster.run(&format!("-- sh -c '{}'", attempts.join(" && "))).exited(0);

    let own = "touch new /tmp/new /dev/shm/new $LOG_DIRS/new $LOCAL_DIRS/new $SHARED/open/new \
               && echo >/dev/null && grep -q 127.0.0.1 /proc/net/fib_trie \
               && ! touch $HEDDLE_SECRETS/new && cat $HEDDLE_SECRETS/key input";
    let inputs = "--file $SHARED/key#input";
    assert_eq!(cluster.stdout(&format!("{confined} {inputs} -- sh -c '{own}'")), "hushhush");
    assert!(cluster.shared("open/new").exists());
    cluster.run("--writable /root -- true").output.refuses("may not enter the folder /root");
}

fn a_secret_is_left_nowhere() {
    let cluster = Cluster::start(Mode::Root);
    let secret = format!("hush{}", fastrand::u64(..));
    cluster.share("key", &secret, 0o644);
    let script = "cmp $SHARED/key $HEDDLE_SECRETS/key && echo $HEDDLE_SECRETS \
                  && exec workload ready hold";
    let job = cluster.spawn(&format!("--secret key=$SHARED/key -- sh -c '{script}'")).ready();
    let folder = job.client.so_far().out().lines().next().unwrap().to_owned();
    assert!(!fs::exists(folder).unwrap());

    // The scheduler's database holds a request until it has been carried out.
    let search = |text: &str| {
        cluster.exec(&format!("grep -rlF --exclude=*.redb {text} {}", cluster.home().display()))
    };
    search("HEDDLE_SECRETS").exits(0).mentions(&["launch_container.sh"]);
    search(&secret).prints("");
    let ended = job.stop();
    search(&secret).prints("");
    assert!(!ended.record.0.to_string().contains(&secret));
}

fn the_policy_is_roots_and_binds_every_job() {
    let cluster = Cluster::unstarted(Mode::Root);
    let (_server, attempts) = attempts(&cluster);
    let policy = format!(
        "no_network = true\nread_only = true\nwritable = [{:?}]\n\
         allowed_system_users = ['daemon']\nbanned_users = ['1']",
        cluster.shared("open")
    );
    let put = |name, mode| {
        cluster.share(name, &policy, mode);
        let file = fs::canonicalize(cluster.shared(name)).unwrap();
        cluster.share("node.toml", format!("policy_file = {file:?}"), 0o644);
    };
    // The shared folder is everyone's, and the one above it is root's.
    for (name, mode) in [("executor.toml", 0o644), ("../executor.toml", 0o666)] {
        put(name, mode);
        cluster.heddle("local start --agent-config node.toml").refuses("writable by others");
    }
    put("../executor.toml", 0o644);
    cluster.exec("chown nobody ../executor.toml").exits(0);
    cluster.heddle("local start --agent-config node.toml").refuses("does not belong to root");
    cluster.exec("chown root ../executor.toml").exits(0);
    cluster.start_daemons();

    assert_stopped(&cluster, NOBODY, "--cwd $SHARED", &attempts);
    cluster.run("-- touch $SHARED/open/new").exited(0);
    cluster.run("--writable $SHARED/open/inner -- touch $SHARED/open/other").exited(1);
    cluster.exec("ln -s ../closed open/link").exits(0);
    cluster.run("--writable $SHARED/open/link -- true").output.refuses("policy.writable");
    cluster.run("--user daemon -- true").output.refuses("banned");
}

fn what_cannot_be_done_is_refused() {
    let cluster = Cluster::start(Mode::Subreaper);
    for option in ["--no-network", "--read-only", "--secret key=$SHARED/node.toml"] {
        cluster.run(&format!("{option} -- echo ran")).output.refuses("cannot make namespaces");
    }
}
