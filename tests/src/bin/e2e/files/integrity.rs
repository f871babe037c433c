//! No container ever sees a partial or damaged file, and the next try works.

use std::fs;
use std::thread::sleep;
use std::time::Instant;

use heddle_tests::fixtures::archive::{self, Entry};
use heddle_tests::fixtures::{Disk, Manner, Site, sh};
use heddle_tests::{Cluster, Mode, host, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{assert_unlocalized, cached, setup, sha256, unfinished};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_mismatch_gives_both_values),
        case!(a_bad_server_yields_no_partial_file),
        case!(a_killed_agent_yields_no_partial_file),
        case!(a_full_disk_yields_no_partial_file),
        case!(damage_at_the_root_is_noticed_by_the_next_hit),
        case!(deep_damage_is_found_by, ["verify", "failure", "scrub"]),
    ];
    cases.map(Case::host_only).into()
}

fn a_mismatch_gives_both_values() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("data", [7; 731], 0o644);
    sh(cluster.shared(""), "touch -d 2024-03-04T05:06:07Z data");
    let (right, wrong) = (sha256([7; 731]), sha256("other"));
    let file = "--visibility private --file file://$SHARED/data##";
    // The second time, there is a copy in the cache.
    for _ in 0..2 {
        assert_unlocalized(&cluster, &format!("{file}size=732"), &["731", "732"]);
        assert_unlocalized(&cluster, &format!("{file}sha256={wrong}"), &[&right, &wrong]);
        let times = ["2024-03-04T05:06:07", "2021-01-02T03:04:05"];
        assert_unlocalized(&cluster, &format!("{file}modified={}Z", times[1]), &times);
        let all = format!("size=731&sha256={right}&modified={}Z", times[0]);
        cluster.run(&format!("{file}{all} -- cmp data $SHARED/data")).exited(0);
    }
}

fn a_bad_server_yields_no_partial_file() {
    let cluster = Cluster::start(setup("[fetch]\nstall_timeout = '700ms'\nretries = 0"));
    let (site, data) = (Site::start(), noise(300_000));
    let packed = archive::tar(&[("data", Entry::File(0o644, &data))]);
    cluster.share("data", &data, 0o644);
    let table = [
        (Manner::Truncates, ""),
        (Manner::BreaksChunks, ""),
        (Manner::Overstates, ""),
        (Manner::Stalls, "time"),
        (Manner::Mute, "time"),
        (Manner::Understates, ""),
    ];
    let try_one = |manner: &Manner, reason, (option, suffix, body, inside): (_, _, &[u8], _)| {
        let name = format!("{manner:?}{suffix}");
        let url = site.publish(&name, body);
        // Nothing but its checksum can tell a plain file from a shorter one.
        let needs_sum = *manner == Manner::Understates && option == "--file";
        let sum = if needs_sum { format!("#sha256={}", sha256(body)) } else { String::new() };
        let options = format!("--visibility public {option} {url}#it{sum}");
        site.set(&name, manner.clone());
        assert_unlocalized(&cluster, &options, &[&url, reason]);
        site.set(&name, Manner::Honest);
        cluster.run(&format!("{options} -- cmp it{inside} $SHARED/data")).exited(0);
    };
    for (manner, reason) in &table {
        try_one(manner, *reason, ("--file", "", &data, ""));
        try_one(manner, *reason, ("--archive", ".tar", &packed, "/data"));
    }
    wait::until("the pieces to go", || unfinished(cluster.node_dir()).is_empty());
}

fn a_killed_agent_yields_no_partial_file() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    sh(
        cluster.shared(""),
        "mkdir tree; seq 1500000 | split -l 10000 - tree/; tar cf a.tar -C tree .",
    );
    let tar = fs::read(cluster.shared("a.tar")).unwrap();
    let start = |name: &str| {
        let options = format!("--visibility public --archive {}#lib", site.url(name));
        cluster.spawn(&format!("{options} -- diff -r lib/ $SHARED/tree"))
    };
    let download = |name: &str| {
        site.publish(name, tar.clone());
        let job = start(name);
        wait::until("the download", || site.downloads(name) > 0);
        (job, Instant::now())
    };
    let (job, started) = download("whole.tar");
    job.client.finish().exits(0);
    let whole = started.elapsed();

    let mut random = fastrand::Rng::with_seed(9);
    let mut interrupted = 0;
    for round in 0..10 {
        let (name, agent) = (format!("{round}.tar"), cluster.daemon("agent"));
        // One kill is sure to fall within a download.
        site.set(&name, if round == 0 { Manner::Stalls } else { Manner::Honest });
        let (job, _) = download(&name);
        sleep(whole.mul_f64(random.f64()));
        cluster.signal(agent, Signal::SIGKILL);
        wait::until("the agent to die", || !host::is_alive(agent));
        site.set(&name, Manner::Honest);

        let ended = job.finish();
        if ended.output.code != Some(0) {
            ended.is(125, json!({"cause": "localization_failed"})).output.mentions(&["agent"]);
        }
        start(&name).finish().exited(0);
        interrupted += usize::from(site.downloads(&name) > 1);
    }
    assert!(interrupted > 0);
    cluster.heddle("cache verify").exits(0);
    wait::until("the pieces to go", || unfinished(cluster.node_dir()).is_empty());
}

fn a_full_disk_yields_no_partial_file() {
    let disk = Disk::of_mib(16);
    let cluster = Cluster::start(setup(&format!("local_dirs = [{:?}]", disk.path().join("local"))));
    let data = noise(8 << 20);
    cluster.share("data", &data, 0o644);
    cluster.share("data.tar", archive::tar(&[("data", Entry::File(0o644, &data))]), 0o644);
    for (options, path) in [("--file data", "data"), ("--archive data.tar", "data.tar/data")] {
        disk.ballast(12);
        assert_unlocalized(&cluster, options, &["no space left"]);
        disk.ballast(0);
        cluster.run(&format!("{options} -- cmp {path} $SHARED/data")).exited(0);
        wait::until("the copy to go", || {
            host::entries(disk.path().join("local/usercache/nobody/appcache")).is_empty()
        });
    }
    assert!(unfinished(disk.path()).is_empty());
}

fn damage_at_the_root_is_noticed_by_the_next_hit() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let url = site.publish("app.jar", "classes");
    let job =
        format!("--visibility public --file {url} -- sh -c 'cat app.jar >&2; readlink app.jar'");
    let damages = [
        "truncate -s 0 $f",
        "rm $f",
        "rm -r $(dirname $f)",
        "touch -r $f time; printf CLASSES >$f; touch -r time $f",
        "cp -p $f copy; printf CLASSES >copy; mv copy $f",
    ];
    let mut copy = cluster.stdout(&job);
    for (before, damage) in damages.into_iter().enumerate() {
        sh(cluster.shared(""), &format!("f={copy}; {damage}"));
        let output = cluster.spawn(&job).client.finish();
        assert_eq!(
            (&*output.err(), site.downloads("app.jar")),
            ("classes", before + 2),
            "{damage}"
        );
        copy = output.out().trim_end().into();
    }
}

fn deep_damage_is_found_by(finder: &str) {
    let settings = if finder == "scrub" { "cache.scrub_interval = '200ms'" } else { "" };
    let (cluster, site) = (Cluster::start(setup(settings)), Site::start());
    let url = site
        .publish("a.tar", archive::tar(&[("lib/deep/app.jar", Entry::File(0o644, b"classes"))]));
    let job = format!("--visibility public --archive {url} -- grep -rqx classes a.tar/lib");
    let damages =
        ["truncate -s 0 $f", "rm $f", "touch -r $f time; printf CLASSES >$f; touch -r time $f"];
    cluster.run(&job).exited(0);
    for (before, damage) in damages.into_iter().enumerate() {
        cluster.heddle("cache verify").exits(0);
        let root = cached(&cluster)[0].text("/path").to_owned();
        sh(cluster.shared(""), &format!("f={root}/lib/deep/app.jar; {damage}"));
        match finder {
            "verify" => _ = cluster.heddle("cache verify").exits(1).mentions(&["a.tar"]),
            "failure" => _ = cluster.run(&job).exited(1),
            _ => {}
        }
        wait::until("the entry to be withdrawn", || cached(&cluster).is_empty());
        cluster.run(&job).exited(0);
        assert_eq!(site.downloads("a.tar"), before + 2, "{damage}");
    }
}
