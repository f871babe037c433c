//! What a graph costs beside `heddle map`, and what reuse gains.

use std::thread::sleep;
use std::time::Duration;

use heddle_tests::{Cluster, MIB, host};

use crate::report::{Bound, Report, count};
use crate::rounds::{Effort, interleave, time};
use crate::tasks::{self, start};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Two vertices, each given as its number of tasks and its command.
pub fn share_pair(cluster: &Cluster, file: &str, ends: [(u32, &str); 2], kind: &str) {
    let vertex = |(name, (tasks, command))| {
        format!("[[vertex]]\nname = '{name}'\ntasks = {tasks}\ncommand = {command}\n")
    };
    let vertices: String = ["a", "b"].into_iter().zip(ends).map(vertex).collect();
    cluster.share(
        file,
        format!("{vertices}[[edge]]\nfrom = 'a'\nto = 'b'\nkind = '{kind}'"),
        0o644,
    );
}

pub fn rate(effort: Effort, report: &mut Report) {
    let (cluster, (tasks, rounds)) = (start(), effort.pick((3000, 3), (200, 1)));
    let kinds = ["order", "one-to-one"];
    kinds.iter().for_each(|it| share_pair(&cluster, it, [(tasks / 2, "['/bin/true']"); 2], it));
    let lines = [
        format!("heddle map --array 1-{tasks} -- /bin/true"),
        format!("heddle submit --wait {}", kinds[0]),
        format!("heddle submit --wait {}", kinds[1]),
    ];
    let [map, dags @ ..] = interleave(rounds, lines, |it| tasks::rate(tasks, cluster.command(it)));
    for (kind, dag) in kinds.iter().zip(dags) {
        let title = format!("Tasks across an edge: `{kind}`");
        report
            .compare(title, (&dag, "a second"), (&map, "`heddle map`"), Bound::AtLeast(0.8))
            .given(format!("{} of `/bin/true`", count(tasks)));
    }
}

/// Measured once every producer has succeeded, and the first consumers hold all their inputs.
pub fn edges(effort: Effort, report: &mut Report) {
    let (many, few) = effort.pick((10_000, 1000), (200, 20));
    let growth = |(producers, consumers, kind): (u32, u32, &str)| {
        let cluster = start();
        cluster.stdout("-- true");
        let scheduler = cluster.daemon("scheduler");
        let resident = || host::memory(scheduler, "status", "RssAnon:") as f64;
        let before = resident();
        let hold = cluster.shared("held");
        let hold = format!("['sh', '-c', 'touch {}; exec workload hold']", hold.display());
        share_pair(&cluster, "job", [(producers, "['/bin/true']"), (consumers, &hold)], kind);
        time(cluster.command("heddle submit job"));
        while !cluster.shared("held").exists() {
            cluster.heddle("status last --json").json().assert(serde_json::json!({"ended": null}));
            sleep(Duration::from_millis(200));
        }
        let growth = (resident() - before) / MIB as f64;
        cluster.heddle("kill last").exits(0);
        growth
    };
    let wide = growth((many, few, "scatter-gather"));
    let others = [
        (many, few, "order"),
        (many, few / 100 + 1, "scatter-gather"),
        (many / 10, few, "scatter-gather"),
    ];
    let peers = others.map(|shape| (shape, growth(shape)));
    let shown = peers.map(|((from, to, kind), mib)| {
        format!("{} to {}, {kind}: {mib:.1} MiB", count(from), count(to))
    });
    // Had it kept as little as one byte for each pair, the widest would cost that much more.
    let extra = (wide - peers[1].1) * MIB as f64 / f64::from(many * few);
    report
        .row(
            "Scheduler memory for a wide edge",
            format!("{wide:.1} MiB: {extra:.3} bytes a pair more than the narrow one"),
        )
        .given(format!("scatter-gather, {} tasks to {}", count(many), count(few)))
        .peer(shown.join("; "))
        .target(extra, Bound::Under(0.5), " bytes a pair");
}

pub fn reuse(effort: Effort, report: &mut Report) {
    let (cluster, rounds) = (start(), effort.pick(3, 1));
    cluster.share("idle.py", "from heddle import worker\nworker.serve(lambda task: None)\n", 0o644);
    time(cluster.command(&format!("javac -d classes '{CHECKOUT}/configs/examples/Worker.java'")));
    let python = format!(
        "worker = true\nfile = ['idle.py', '{CHECKOUT}/python/src/heddle']\n\
         command = ['/usr/bin/python3', '-m', 'idle']"
    );
    let java = "worker = true\nfile = ['classes']\ncommand = ['java', '-Xms32m', '-Xmx32m', \
                '-XX:+AlwaysPreTouch', '-XX:+UseSerialGC', '-cp', 'classes', 'Worker']";
    for (what, tasks, keys) in [
        ("`/bin/true`", 1000, "command = ['/bin/true']"),
        ("a no-op Python worker", 200, &python),
        ("the example JVM worker", 60, java),
    ] {
        let tasks = effort.pick(tasks, 10);
        let [on, off] = interleave(rounds, [false, true], |&is_off| {
            // Without reuse there is no start to spread over them, so fewer give the same rate.
            let tasks = if is_off { tasks / 5 } else { tasks };
            let vertex = format!("[[vertex]]\nname = 'a'\ntasks = {tasks}\nno_reuse = {is_off}");
            cluster.share("job", format!("mem = '256M'\n{vertex}\n{keys}"), 0o644);
            tasks::rate(tasks, cluster.command("heddle submit --wait job"))
        });
        report
            .compare(format!("Reuse, for {what}"), (&on, "a second"), (&off, "without"), None)
            .given(format!("{} tasks on two slots", count(tasks)));
    }
}
