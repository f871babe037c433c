//! What a command is given, and what it cannot see or inherit.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use heddle_tests::host::{self, NOBODY, field};
use heddle_tests::{Cluster, MIB, Mode, Setup};

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(nothing_is_inherited).old_vm(),
        case!(the_nodes_variables_win).host_only(),
        case!(namespaces_are_private, [Mode::Root, Mode::Rootless]).old_vm(),
        case!(tenants_cannot_read_each_other_or_the_node).old_vm(),
        case!(daemons_hold_only_the_privilege_that_they_need).old_vm(),
    ]
}

const NONE: &str = "0000000000000000";

fn nothing_is_inherited() {
    let cluster = Cluster::unstarted(Mode::Root);
    let untidy = "trap \"\" HUP QUIT USR2; umask 077; ulimit -Sn 2000; ulimit -Sc 100; \
                  echo 500 >/proc/self/oom_score_adj; exec 7</dev/null; \
                  exec nice -n 5 setpriv --groups 1,2 env --block-signal=USR1 heddle local start";
    cluster.exec(&format!("sh -c '{untidy}'")).exits(0);

    let status = cluster.stdout("-- cat /proc/self/status");
    for key in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:", "SigBlk:", "SigIgn:"] {
        assert_eq!(field(&status, key), NONE, "{key}");
    }
    let ids = ["65534"; 4].join("\t");
    for (key, value) in [("Uid:", &*ids), ("Gid:", &ids), ("NoNewPrivs:", "1"), ("Umask:", "0027")]
    {
        assert_eq!(field(&status, key), value, "{key}");
    }
    assert_eq!(field(&status, "NSsid:"), field(&status, "NSpid:"), "it leads its own session");
    let rest = "id -G; nice; cat /proc/self/oom_score_adj; ulimit -Sc; ulimit -Sn";
    assert_eq!(cluster.stdout(&format!("-- sh -c '{rest}'")), "65534\n0\n0\n0\n1024");
    // The fourth is the listing's own.
    assert_eq!(cluster.stdout("-- ls /proc/self/fd"), "0\n1\n2\n3");
}

fn the_nodes_variables_win() {
    const NODES_OWN: &str = "CONTAINER_ID NM_HOST NM_PORT NM_HTTP_PORT LOCAL_DIRS LOCAL_USER_DIRS \
        LOG_DIRS USER LOGNAME PWD HEDDLE_MEMORY_BYTES HEDDLE_MEMORY_MB HEDDLE_CPUS";
    let cluster = Cluster::unstarted(Mode::Root);
    cluster.exec("env TZ=UTC0 JAVA_HOME=/jdk UNLISTED=1 heddle local start --node-cpus 2").exits(0);

    let forged: String = NODES_OWN.split(' ').map(|name| format!("--env {name}=forged ")).collect();
    let ended = cluster.run(&format!("--mem 70M --cpus 1.5 {forged} --env TZ=mine -- env"));
    let text = ended.exited(0).output.out();
    let env: BTreeMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
    assert!(!text.contains("forged"), "{text}");

    let others = "HOME OMP_NUM_THREADS JAVA_HOME LANG PATH TZ";
    let mut names: Vec<_> = NODES_OWN.split(' ').chain(others.split(' ')).collect();
    names.sort();
    assert_eq!(env.keys().copied().collect::<Vec<_>>(), names);

    let (app, container) = (ended.record.text("/application"), ended.record.text("/container"));
    let node = cluster.node_dir().display().to_string();
    let work = format!("{node}/local/usercache/nobody/appcache/{app}/{container}");
    for (name, value) in [
        ("CONTAINER_ID", container),
        ("USER", "nobody"),
        ("LOGNAME", "nobody"),
        ("PWD", &work),
        ("HOME", &work),
        ("LOG_DIRS", &format!("{node}/userlogs/{app}/{container}")),
        ("HEDDLE_MEMORY_MB", "80"),
        ("HEDDLE_MEMORY_BYTES", &(80 * MIB).to_string()),
        ("HEDDLE_CPUS", "1.5"),
        ("OMP_NUM_THREADS", "2"),
        ("JAVA_HOME", "/jdk"),
        ("TZ", "mine"),
    ] {
        assert_eq!(env[name], value, "{name}");
    }
    let own = "--env HOME=/mine --env OMP_NUM_THREADS=7 -- printenv HOME OMP_NUM_THREADS";
    assert_eq!(cluster.stdout(own), "/mine\n7");
}

fn namespaces_are_private(mode: Mode) {
    let cluster = Cluster::start(mode);
    let dirs = ["/tmp", "/var/tmp", "/dev/shm"];
    let _on_host = dirs.map(|dir| tempfile::NamedTempFile::new_in(dir).unwrap());
    let mark = format!("mark-{}", fastrand::u64(..));
    let script =
        format!("touch /tmp/{mark} /dev/shm/{mark} && test -e tmp/{mark} -a -e /var/tmp/{mark}");
    let neighbour =
        cluster.spawn(&format!("-- sh -c '{script} && exec workload ready hold'")).ready();

    let pid = neighbour.pid();
    for kind in ["pid", "mnt", "ipc"] {
        let of = |process: &str| fs::read_link(format!("/proc/{process}/ns/{kind}")).unwrap();
        assert_ne!(of(&pid.to_string()), of("self"));
    }
    assert!(!dirs.iter().any(|dir| Path::new(dir).join(&mark).exists()));
    assert_eq!(cluster.stdout("-- find /tmp /var/tmp /dev/shm -mindepth 1"), "");
    let visible = cluster.stdout("-- sh -c 'echo /proc/[0-9]*'");
    assert!(visible.split(' ').count() <= 2, "more than itself and its keeper: {visible}");
    let shm = cluster.stdout("-- df -B1 --output=size /dev/shm");
    assert!(shm.ends_with(&(96 * MIB).to_string()), "/dev/shm is not the ceiling: {shm}");
    neighbour.stop();
}

fn tenants_cannot_read_each_other_or_the_node() {
    let cluster = Cluster::start(Setup::with_node(r#"policy.allowed_system_users = ["daemon"]"#));
    let script =
        "echo x >secret; echo x >$LOG_DIRS/secret; echo $PWD $LOG_DIRS; exec workload ready hold";
    let owner = cluster.spawn(&format!("-- sh -c '{script}'")).ready();
    cluster.run("-- false").exited(1);

    let text = owner.client.so_far().out();
    let [work, logs, _] = text.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert_eq!(fs::metadata(format!("{work}/secret")).unwrap().uid(), NOBODY);
    let audit = host::entries(cluster.node_dir().join("audit")).remove(0).display().to_string();
    let files =
        [format!("{work}/secret"), format!("{logs}/secret"), format!("{logs}.stdout"), audit];
    for file in files {
        assert_ne!(host::read(&file), "");
        cluster.run(&format!("--user daemon -- cat {file}")).exited(1).output.prints("");
        cluster.exec(&format!("setpriv --reuid 1 --regid 1 --clear-groups cat {file}")).exits(1);
    }
    owner.stop();
}

fn daemons_hold_only_the_privilege_that_they_need() {
    /// KILL, SETGID, SETUID, SYS_PTRACE and SYS_RESOURCE.
    const KEEPERS: u64 = 1 << 5 | 1 << 6 | 1 << 7 | 1 << 19 | 1 << 24;
    let cluster = Cluster::start(Mode::Root);
    let job = cluster.spawn("-- workload ready hold").ready();
    let status = |pid: u32| host::read(format!("/proc/{pid}/status"));

    for thread in host::entries(format!("/proc/{}/task", cluster.daemon("agent"))) {
        let Ok(agent) = fs::read_to_string(thread.join("status")) else { continue };
        assert_eq!(field(&agent, "Uid:"), ["65530"; 4].join("\t"));
        assert_eq!(field(&agent, "CapPrm:"), NONE);
    }
    assert_eq!(field(&status(cluster.daemon("executor")), "Threads:"), "1");

    let keeper = host::parent(job.pid()).unwrap();
    let held = u64::from_str_radix(field(&status(keeper), "CapPrm:"), 16).unwrap();
    assert_eq!(held & !KEEPERS, 0, "the keeper holds {held:x}");
    assert!(host::cgroup(keeper).unwrap().ends_with("keepers"));
    job.stop();
}
