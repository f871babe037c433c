//! `heddle map` and sessions, as their users meet them.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;

use heddle_tests::{Cluster, Json, Mode, Process, Setup, host, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(items_come_as_people_write_them).host_only(),
        case!(failures_are_retried_summed_up_and_rerun).host_only(),
        case!(a_task_that_needs_more_memory_gets_it).new_vm(),
        case!(a_session_keeps_containers_and_says_what_cost_one).host_only(),
        case!(a_lost_task_runs_again_unless_it_must_not).host_only(),
        case!(no_reuse_gives_a_thousand_tasks_a_thousand_containers).host_only().alone(),
        case!(ten_thousand_files_go_in_and_come_back).host_only().alone(),
        case!(ten_thousand_tasks_outlive_random_kills).host_only().alone(),
    ]
}

fn lines(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| format!("{number}\n")).collect()
}

/// Waits for as long as the job gets on, which a whole deadline would not cover.
fn finish_slowly(cluster: &Cluster, client: Process, tasks: u64) -> heddle_tests::Output {
    let mut done = 0;
    while done < tasks && host::is_alive(client.pid()) {
        wait::until("progress", || succeeded(cluster) > done || !host::is_alive(client.pid()));
        done = succeeded(cluster);
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    client.finish()
}

fn succeeded(cluster: &Cluster) -> u64 {
    let jobs = cluster.heddle("ps --all --json").json();
    jobs.0[0]["job"]["succeeded"].as_u64().unwrap_or(0)
}

fn items_come_as_people_write_them() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("list", "\u{feff}a b\r\n\r\n日本語\r\n  \n$(c);*", 0o644);
    let listed = cluster.heddle("map --each-line list --keep-order -- echo <{}>");
    listed.exits(0).prints("<a b>\n<日本語>\n<$(c);*>\n");
    cluster.share("spaced", "a\nb \n", 0o644);
    let spaced = cluster.heddle("map --each-line spaced -k -- echo <{}>");
    spaced.exits(0).prints("<a>\n<b >\n").mentions(&["line 2: its item keeps the space"]);
    cluster.heddle("map --array 08-10,3 -k -- echo {}").exits(0).prints("08\n09\n10\n3\n");
    let nothing = cluster.heddle("map --each-line /dev/null --json -- false");
    nothing.exits(0).json().assert(json!({"succeeded": 0, "failed": 0, "containers": 0}));
    nothing.mentions(&["no items"]);
    cluster.heddle("map --array 1 --file missing{} -- true").exits(125).mentions(&["skipped '1'"]);
    cluster.heddle("map --array 1 --output absent -- true").mentions(&["nothing matched"]);
    cluster.share("names", "list\n", 0o644);
    cluster.heddle("map --each-line names -- cat {}").exits(1).mentions(&["with --file {}"]);
    cluster.heddle("run -- cat list").exits(1).mentions(&["with --file list"]);
    cluster.heddle("map --each-line missing -- true").refuses("missing");

    // A task runs as soon as its line comes.
    let mut command = cluster.command("heddle map -- echo got {}");
    let mut client = Process::spawn(command.stdin(std::process::Stdio::piped()));
    let mut stdin = client.stdin();
    stdin.write_all(b"first\n").unwrap();
    client.await_text("got first\n", 1);
    drop(stdin);
    client.finish().exits(0);

    // Output too large to travel with its result is whole all the same, and in order.
    let large = cluster.heddle("map --array 1-3 -k -- seq {}00000");
    large.exits(0).prints([100_000, 200_000, 300_000].map(|last| lines(1..=last)).concat());
    cluster.heddle("wait last -k").exits(0).prints(large.out());

    let clash = "map --array 1-2 --slots 1 --output out --output-dir back -- sh -c 'echo {} >out'";
    cluster.heddle(clash).exits(0).mentions(&["task-INDEX"]);
    let read = |path| host::read(cluster.shared(path));
    assert_eq!([read("back/out"), read("back/task-1/out")], ["1", "2"]);
}

fn failures_are_retried_summed_up_and_rerun() {
    let cluster = Cluster::start(Mode::Root);
    let script = "sh -c 'echo {} $HEDDLE_ATTEMPT; test $HEDDLE_ATTEMPT -ge {}'";
    let job = cluster.heddle(&format!("map --array 1-4 --retries 1 -k -- {script}"));
    job.exits(1).prints("1 1\n2 2\n3 2\n4 2\n");
    job.mentions(&["task 2 (\"3\") exited with code 1", "2 of 4 tasks succeeded, 2 failed"]);
    assert_eq!(cluster.heddle("tasks last --json").json_lines().len(), 7);
    assert_eq!(cluster.heddle("logs last").exits(0).out().lines().count(), 7);
    cluster.heddle("map --failed last -k -- echo again {}").exits(0).prints("again 3\nagain 4\n");

    let budget = cluster.heddle("map --array 1-500 --slots 1 --max-failures 2 --json -- false");
    Json::parse(&budget.exits(1).out())
        .assert(json!({"succeeded": 0, "failed": 3, "cancelled": 497}));

    let cut_short = "map --array 1-5 --slots 1 --max-failures 0 -- test {} -lt 3";
    cluster.heddle(cut_short).exits(1).mentions(&["1 failed, 2 did not finish"]);
    cluster.heddle("map --failed last -- true").refuses("its items are needed again");
    cluster.heddle("map --failed last --array 2-6 -- true").refuses("task 2 had another");
    cluster.heddle("map --failed last --array 1-5 -k -- echo {}").exits(0).prints("3\n4\n5\n");

    // A list that never ended, with a file that is missing at first, is resumed twice.
    let (files, names) = ("--file {} --slots 1 --max-failures 0 -k", "a\nb\nc\nd\n");
    ["a", "c", "d"].iter().for_each(|name| cluster.share(name, name, 0o644));
    let mut command = cluster.command(&format!("heddle map {files} -- grep a {{}}"));
    let mut client = Process::spawn(command.stdin(std::process::Stdio::piped()));
    let mut stdin = client.stdin();
    stdin.write_all(names.as_bytes()).unwrap();
    let first = client.finish();
    first.exits(1).prints("a\n").mentions(&["skipped 'b'", "Resume"]);
    let id = cluster.heddle("status last --json").json().0["application"].to_string();
    cluster.share("b", "b", 0o644);
    let resume = format!("map {files} --each-line names --failed {id}");
    cluster.share("names", "b\na\nc\nd\n", 0o644);
    cluster.heddle(&format!("{resume} -- true")).refuses("in another order");
    cluster.share("names", names, 0o644);
    cluster.heddle(&format!("{resume} -- grep b {{}}")).exits(1).prints("b\n");
    cluster.heddle(&format!("{resume} --failed last -- cat {{}}")).exits(0).prints("cd");

    let no_worker = cluster.heddle("map --array 1 --worker -- true");
    no_worker.exits(1).mentions(&["exited before it was ready"]);
    let babbler = cluster.heddle("map --array 1 --worker -- sh -c 'echo nonsense >&4; sleep 60'");
    babbler.exits(1).mentions(&["its worker sent"]);

    let doomed = cluster.heddle("map --array 1-100000 --slots 2 -- /no/such/program {}");
    doomed.exits(1).mentions(&["/no/such/program"]);

    let client =
        Process::spawn(&mut cluster.command("heddle map --array 1-9 --mem 64M -- workload hold"));
    wait::until("its containers", || cluster.heddle("ps --json").json().0[0]["containers"] == 9);
    cluster.signal(client.pid(), Signal::SIGINT);
    client.finish().exits(137);
    cluster.assert_no_containers();
}

fn a_task_that_needs_more_memory_gets_it() {
    let cluster = Cluster::start(Mode::Root);
    let job =
        "map --array 1,70,300 --slots 1 --mem 32M --max-mem 128M -- workload anon={} sleep=100";
    cluster
        .heddle(job)
        .exits(1)
        .mentions(&["(\"300\") was killed for using", "memory limit of 128 MiB"]);
    let attempts = cluster.heddle("tasks last --json").json_lines();
    let of = |index| {
        let own = attempts.iter().filter(|attempt| attempt.number("/index") == index);
        own.map(|attempt| attempt.text("/outcome")).collect::<Vec<_>>()
    };
    assert_eq!(of(0), ["succeeded"]);
    assert_eq!(of(1), ["retried", "retried", "succeeded"]);
    assert_eq!(of(2).last(), Some(&"failed"));
}

fn a_session_keeps_containers_and_says_what_cost_one() {
    let cluster = Cluster::start(Setup { node_cpus: 1, ..Setup::default() });
    cluster.heddle("session start --name warm --min-held 1").exits(0);
    let job = |args: &str| cluster.heddle(&format!("map --session warm --array 1-3 --json {args}"));
    job("--env A=1 -- true").exits(0).json().assert(json!({"containers": 1}));
    let second = job("--env A=1 -- echo").exits(0).json();
    second.assert(json!({"containers": 0, "reuse_rate": 1.0}));
    let first = cluster.heddle("tasks last --json").json_lines().remove(0);
    cluster.heddle("session list --json").json().list("")[0].assert(json!({"held": 1}));

    job("--env A=secret -- true").exits(0).json().assert(json!({"containers": 1}));
    let why = cluster.heddle("why last").out();
    assert!(why.contains("variable A") && !why.contains("secret"), "{why}");
    let why = cluster.heddle(&format!("why {}", first.text("/container"))).out();
    let order = format!("{}: 0-2", second.text("/application"));
    assert!(why.contains("was released") && why.contains(&order), "{why}");

    // Its idle container gives way to other work, and is nobody else's to use.
    cluster.run("-- true").exited(0);
    cluster.heddle("map --session warm --user 4242 --array 1 -- true").refuses("warm");
    cluster.heddle("session stop warm").exits(0);
    cluster.heddle("session start --idle-timeout 200ms").exits(0);
    wait::until("its timeout", || cluster.heddle("session list --json").json().0 == json!([]));
    cluster.assert_no_containers();
}

fn a_lost_task_runs_again_unless_it_must_not() {
    let scheduler = "node_timeout = '1s'".into();
    let cluster = Cluster::start(Setup { scheduler, ..Setup::default() });
    let start = |flags: &str| {
        let script = "touch $SHARED/$HEDDLE_JOB; test $HEDDLE_ATTEMPT = 2 || workload hold";
        let line = format!("map --array 1 --detach {flags} -- sh -c '{script}'");
        let job = cluster.heddle(&line).exits(0).out().trim().to_owned();
        wait::until("its task", || cluster.shared(&job).exists());
        job
    };
    let (again, never) = (start(""), start("--never-rerun"));
    let paused = cluster.pause("agent");
    let attempts = |job: &str| cluster.heddle(&format!("tasks {job} --follow --json")).json_lines();
    attempts(&never)[0].assert(json!({"outcome": "failed", "cause": "node_lost"}));
    drop(paused);
    let outcomes: Vec<_> =
        attempts(&again).iter().map(|it| it.text("/outcome").to_owned()).collect();
    assert_eq!(outcomes, ["killed", "succeeded"]);
    assert_eq!(attempts(&never).len(), 1);
}

fn no_reuse_gives_a_thousand_tasks_a_thousand_containers() {
    let cluster = Cluster::start(Mode::Root);
    let line = "heddle map --array 1-1000 --slots 2 --no-reuse --json -- /bin/true";
    let job = finish_slowly(&cluster, Process::spawn(&mut cluster.command(line)), 1000);
    job.exits(0).json().assert(json!({"succeeded": 1000, "attempts": 1000, "containers": 1000}));
    assert_eq!(cluster.records("").len(), 1000);
}

fn ten_thousand_files_go_in_and_come_back() {
    let cluster = Cluster::start(Mode::Root);
    // Tenants cannot enter this folder, so nothing gets there or back but through Heddle.
    let private = tempfile::tempdir().unwrap();
    let input = |number: u32| private.path().join(format!("{number}.in"));
    (0..10_000).for_each(|number| fs::write(input(number), lines([number])).unwrap());
    let list: String = (0..10_000).map(|number| format!("{}\n", input(number).display())).collect();
    cluster.share("list", list, 0o644);
    let back = private.path().join("back");
    let line = format!(
        "heddle map --each-line list --slots 2 --file {{}} --output *.out --output-dir {} --json \
         -- cp {{}} {{}}.out",
        back.display()
    );
    let job = finish_slowly(&cluster, Process::spawn(&mut cluster.command(&line)), 10_000);
    job.exits(0).json().assert(json!({"succeeded": 10_000, "containers": 2}));
    assert_eq!(host::entries(&back).len(), 10_000);
    for number in 0..10_000 {
        assert_eq!(host::read(back.join(format!("{number}.in.out"))), number.to_string());
    }
}

fn ten_thousand_tasks_outlive_random_kills() {
    let cluster = Cluster::start(Setup { nodes: 2, node_cpus: 1, ..Setup::default() });
    cluster.share("ran", "", 0o666);
    let script = "echo {}.$HEDDLE_ATTEMPT >>$SHARED/ran; echo {}.$HEDDLE_ATTEMPT";
    let line = format!("heddle map --array 0-9999 --retries 9 -- sh -c '{script}'");
    let client = Process::spawn(&mut cluster.command(&line));
    let seed = fastrand::u64(..);
    eprintln!("kills follow the seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut victims = ["scheduler", "agent", "keeper"].repeat(3);
    random.shuffle(&mut victims);

    // The starts that had been made when each task was first seen to be reported.
    let (mut reported, mut checkpoints) = (0, Vec::new());
    for victim in victims {
        reported += random.usize(200..900);
        wait::until("progress", || client.so_far().out().lines().count() >= reported);
        checkpoints
            .push((client.so_far().out(), host::read(cluster.shared("ran")).lines().count()));
        let pids = match victim {
            "keeper" => wait::some("a keeper", || keepers(&cluster)),
            daemon => {
                wait::some(daemon, || Some(cluster.daemons(daemon)).filter(|it| !it.is_empty()))
            }
        };
        let pid = random.choice(pids).unwrap();
        cluster.signal(pid, Signal::SIGKILL);
        wait::until("its death", || !host::is_alive(pid));
        cluster.start_daemons();
    }
    let job = finish_slowly(&cluster, client, 10_000);

    let task = |line: &str| line.split('.').next().unwrap().parse::<u64>().unwrap();
    let mut printed: Vec<_> = job.exits(0).out().lines().map(task).collect();
    printed.sort_unstable();
    assert!(printed == (0..10_000).collect::<Vec<_>>(), "some output is missing or doubled");
    let attempts = cluster.heddle("tasks last --json").json_lines();
    let accepted = attempts.iter().filter(|it: &&Json| it.text("/outcome") == "succeeded");
    let mut accepted: Vec<_> = accepted.map(|attempt| attempt.number("/index")).collect();
    accepted.sort_unstable();
    assert!(accepted == printed, "a task has no accepted result, or two");
    let ran = host::read(cluster.shared("ran"));
    for (output, starts) in checkpoints {
        let whole_lines = output.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let done: BTreeSet<_> = whole_lines.map(task).collect();
        let again = ran.lines().skip(starts).find(|line| done.contains(&task(line)));
        assert_eq!(again, None, "it ran after it had been reported done");
    }
}

/// Killing one takes its container with it, and whatever runs there.
fn keepers(cluster: &Cluster) -> Option<Vec<u32>> {
    let children = cluster.daemons("executor").into_iter().flat_map(host::children);
    let is_keeper = |&pid: &u32| host::stat(pid).is_some_and(|it| it.comm == "heddle-keeper");
    Some(children.filter(is_keeper).collect::<Vec<_>>()).filter(|pids| !pids.is_empty())
}
