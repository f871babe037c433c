//! What a job tries against another tenant and the node. Each attempt is shown to work elsewhere.

use std::fs;
use std::os::unix::fs::chown;

use heddle_tests::host::{self, Change, NOBODY, field};
use heddle_tests::{Cluster, Mode, Process, Setup, wait};

use super::{assert_stopped, outside};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_job_cannot_touch_another_or_gain_privilege).old_vm(),
        case!(the_clean_up_follows_no_swapped_link).host_only(),
        case!(neither_systemd_nor_cron_starts_anything_for_a_job).new_vm().vm_only(),
    ]
}

const DAEMON: u32 = 1;

fn a_job_cannot_touch_another_or_gain_privilege() {
    let cluster = Cluster::start(Setup::with_node(r#"policy.allowed_system_users = ["daemon"]"#));
    cluster.share("data", "private", 0o600);
    let files = "--file $SHARED/data --visibility private --secret key=$SHARED/data --env KEY=hush";
    let script = "echo x >own; echo x >$LOG_DIRS/own; echo x >/dev/shm/own; \
                  echo $PWD $LOG_DIRS $(readlink data) $HEDDLE_SECRETS; exec workload ready hold";
    let victim = cluster.spawn(&format!("{files} -- sh -c '{script}'")).ready();
    let (pid, text) = (victim.pid(), victim.client.so_far().out());
    let [work, logs, cached, secrets, _] = text.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{text}")
    };
    let node = cluster.node_dir().display().to_string();
    let attempts = [
        format!("cat {work}/own"),
        format!("cat {logs}/own"),
        format!("cat {logs}.stdout"),
        format!("cat {cached}"),
        format!("cat {node}/nmPrivate/container_*1"),
        format!("test -S {}", cluster.socket().display()),
        format!("grep hush /proc/{pid}/environ"),
        format!("cat /proc/{pid}/root/dev/shm/own"),
        format!("cat /proc/{pid}/root{secrets}/key"),
        format!("kill -CONT {pid}"),
        format!("workload trace={pid}"),
    ];
    // Not even the same user's other jobs get through, nor one that asks for the node's home.
    let home = cluster.home().display();
    for options in ["--user daemon".into(), String::new(), format!("--cwd {home}")] {
        assert_stopped(&cluster, 0, &options, &attempts);
    }
    cluster.run("-- workload trace=1").exited(1).output.mentions(&["not permitted"]);
    let sealed = cluster.socket().with_file_name("");
    cluster.run(&format!("--cwd {} -- true", sealed.display())).output.refuses("own state");

    fs::copy("/usr/bin/id", cluster.shared("id")).unwrap();
    cluster.exec("sh -c 'chown daemon $SHARED/id && chmod 4755 $SHARED/id'").exits(0);
    let privilege = [format!("test $($SHARED/id -u) = {DAEMON}"), "unshare --user true".into()];
    assert_stopped(&cluster, NOBODY, "", &privilege);

    // As if the containers' cgroups had been delegated to the tenant.
    let mover = cluster.spawn("-- workload ready hold").ready();
    let (from, to) = (mover.cgroup(), victim.cgroup());
    for cgroup in [&from, &to, to.parent().unwrap()] {
        chown(cgroup.join("cgroup.procs"), Some(NOBODY), None).unwrap();
    }
    let join =
        |pid: u32, to: &std::path::Path| format!("echo {pid} >{}/cgroup.procs", to.display());
    cluster.run(&format!("-- sh -c '{} || exit 9'", join(0, &to))).exited(9);
    let moved = mover.pid();
    for cgroup in [to, from] {
        cluster.exec(&outside(NOBODY, &join(moved, &cgroup))).exits(0);
        assert_eq!(host::cgroup(moved), Some(cgroup));
    }

    let status = host::read(format!("/proc/{pid}/status"));
    assert_eq!(field(&status, "Seccomp:"), "2");
    let mitigation = |status| field(status, "Speculation_Store_Bypass:");
    assert_eq!(mitigation(&status), mitigation(&host::read("/proc/self/status")));
    mover.stop();
    victim.stop();
}

fn the_clean_up_follows_no_swapped_link() {
    let cluster = Cluster::start(Mode::Root);
    let precious = cluster.shared("precious/file");
    fs::create_dir(cluster.shared("precious")).unwrap();
    fs::write(&precious, "").unwrap();
    let script = "for n in $(seq 300); do echo $n/real/file; done | xargs mkdir -p; \
                  for n in $(seq 300); do ln -s $SHARED/precious $n/link; done; \
                  exec workload ready await=$SHARED/go";
    let job = cluster.spawn(&format!("-- sh -c '{script}'")).ready();
    let work = fs::read_link(format!("/proc/{}/cwd", job.pid())).unwrap();

    // The tenant is also logged in, and keeps exchanging the two while they are removed.
    let swap = format!("cd /proc/{}/cwd && exec workload swap=300,$SHARED/go", job.pid());
    let swapper = Process::spawn(&mut cluster.command(&outside(NOBODY, &swap)));
    job.finish().exited(0);
    wait::until("the work directory to go", || !work.exists());
    swapper.finish().exits(0);
    assert!(precious.exists());

    // A cleaner that trusted the paths would have gone there.
    cluster.exec("sh -c 'ln -s $SHARED/precious real && rm -r real/file'").exits(0);
    assert!(!precious.exists());
}

fn neither_systemd_nor_cron_starts_anything_for_a_job() {
    let uid = host::alice().uid.as_raw();
    let undo = format!("systemctl stop user@{uid}; rm -f /var/spool/cron/crontabs/alice");
    let _manager = Change::new(&format!("systemctl start user@{uid}"), &undo);
    let cluster = Cluster::start(Mode::Root);
    let manager = format!("/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service");
    let attempts = [
        format!("XDG_RUNTIME_DIR=/run/user/{uid} systemd-run --user --wait true"),
        "busctl --system status".into(),
        format!("mkdir {manager}/own && rmdir {manager}/own"),
        "echo \"@yearly true\" | crontab -".into(),
        "echo true | at now".into(),
    ];
    assert_stopped(&cluster, uid, "--user alice", &attempts);
    // A JVM still finds its limit.
    let limit = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max";
    assert_eq!(cluster.stdout(&format!("-- sh -c '{limit}'")), (96 << 20).to_string());
}
