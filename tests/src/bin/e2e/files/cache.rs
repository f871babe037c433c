//! Downloads are shared, entries are counted and evicted, and all of it outlives a restart.

use std::path::Path;

use heddle_tests::fixtures::{Manner, Site};
use heddle_tests::{Cluster, Job, Mode, Process, host, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{cached, restart, setup};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_download_outlives_its_first_requester),
        case!(a_failed_download_fails_all_its_waiters_and_is_forgotten),
        case!(a_slow_source_holds_up_nobody_else),
        case!(the_least_recently_used_goes_first_and_none_in_use),
        case!(entries_and_their_users_survive_restarts),
        case!(a_terminal_shows_a_long_transfers_progress).needs("script"),
    ];
    cases.map(Case::host_only).into()
}

/// Jobs that wait for one download of `data`, which has stalled.
fn waiters<'a, const N: usize>(cluster: &'a Cluster, site: &Site) -> [Job<'a>; N] {
    site.publish("data", noise(200_000));
    site.set("data", Manner::Stalls);
    [(); N].map(|()| {
        let job =
            cluster.spawn(&format!("--visibility public --file {} -- cat data", site.url("data")));
        job.row(|row| row["container_state"] == "localizing");
        wait::until("the download", || site.downloads("data") == 1);
        job
    })
}

fn a_download_outlives_its_first_requester() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let [first, second] = waiters(&cluster, &site);
    first.stop().output.prints("");
    site.set("data", Manner::Honest);
    second.finish().exited(0).output.prints(noise(200_000));
    assert_eq!(site.downloads("data"), 1);
}

fn a_failed_download_fails_all_its_waiters_and_is_forgotten() {
    let (cluster, site) = (Cluster::start(setup("fetch.retries = 0")), Site::start());
    let url = site.publish("data", "text");
    let job =
        format!("--visibility public --file {url}##sha256={} -- cat data", super::sha256("good"));
    site.set("data", Manner::Stalls);
    let jobs = [(); 2].map(|()| cluster.spawn(&job));
    jobs.iter().for_each(|job| _ = job.row(|row| row["container_state"] == "localizing"));
    site.set("data", Manner::Honest);
    for job in jobs {
        job.finish().is(125, json!({"cause": "localization_failed"}));
    }
    assert_eq!(cached(&cluster), []);
    site.publish("data", "good");
    assert_eq!(cluster.stdout(&job), "good");
}

fn a_slow_source_holds_up_nobody_else() {
    let (cluster, site) = (Cluster::start(setup("")), Site::start());
    let stuck = [Manner::Stalls, Manner::Mute].map(|manner| {
        let slow = |n| {
            let name = format!("{manner:?}-{n}");
            site.set(&name, manner.clone());
            format!("--file {} ", site.publish(&name, noise(1000)))
        };
        let files: String = (0..40).map(slow).collect();
        let job = cluster.spawn(&format!("--visibility public {files} -- true"));
        let begun = |n| site.downloads(&format!("Stalls-{n}")) > 0;
        wait::until("a slow download", || (0..40).any(begun));
        job
    });
    wait::until("a slow check", || (0..40).any(|n| site.requests(&format!("Mute-{n}")) > 0));

    let url = site.publish("quick", "quick");
    for scope in ["public", "private"] {
        let job = format!("--user daemon --visibility {scope} --file {url} -- cat quick");
        assert_eq!(cluster.stdout(&job), "quick");
    }
    for job in stuck {
        job.row(|row| row["container_state"] == "localizing");
        job.stop();
    }
}

fn the_least_recently_used_goes_first_and_none_in_use() {
    let (cluster, site) = (Cluster::start(setup("cache.target_size = '3500K'")), Site::start());
    let file = |name: &str, scope| format!("--visibility {scope} --file {}", site.url(name));
    let holds = |expected: &str| {
        let names = || {
            let mut names: Vec<_> =
                cached(&cluster).iter().flat_map(|e| e.text("/url").chars().last()).collect();
            names.sort();
            String::from_iter(names)
        };
        assert_eq!(
            wait::attempt(|| if names() == expected { Ok(()) } else { Err(names()) }),
            Ok(())
        );
    };
    "abcde".chars().for_each(|name| _ = site.publish(&name.to_string(), noise(1 << 20)));

    let user = cluster.spawn(&format!("{} -- workload ready hold", file("a", "public"))).ready();
    for (name, scope, left) in [
        ("b", "public", "ab"),
        ("c", "private", "abc"),
        ("b", "public", "abc"),
        ("d", "public", "abd"),
        ("e", "private", "ade"),
    ] {
        cluster.run(&format!("{} -- true", file(name, scope))).exited(0);
        holds(left);
    }

    let entries = cached(&cluster);
    let last = entries.iter().find(|entry| entry.text("/url").ends_with('e')).unwrap();
    last.assert(json!({"visibility": "private", "user": "nobody", "references": 0}));
    cluster.heddle(&format!("cache evict {}", last.number("/id"))).exits(0);
    holds("ad");
    cluster.heddle("cache evict --all").exits(0);
    holds("a");
    user.stop();
    wait::until("its release", || cached(&cluster)[0].number("/references") == 0);
    cluster.heddle("cache evict --all").exits(0);
    wait::until("the files to go", || entries.iter().all(|e| !Path::new(e.text("/path")).exists()));
}

fn entries_and_their_users_survive_restarts() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let [a, b, c] = ["a", "b", "c"].map(|name| site.publish(name, name));
    let files = format!("--file {a}##visibility=public --file {b}##visibility=private --file {c}");
    let job =
        cluster.spawn(&format!("{files} -- sh -c 'workload ready await=$SHARED/go; cat a b c'"));
    let (job, agent) = (job.ready(), cluster.daemon("agent"));
    cluster.signal(agent, Signal::SIGKILL);
    wait::until("the agent to die", || !host::is_alive(agent));
    cluster.run("-- true").exited(0);

    cluster.heddle("cache evict --all");
    assert_eq!(
        cached(&cluster).iter().map(|entry| entry.number("/references")).collect::<Vec<_>>(),
        [1; 3]
    );
    cluster.open_gate("go");
    job.finish().exited(0).output.prints("ready\nabc");

    restart(&cluster);
    assert_eq!(cluster.stdout(&format!("{files} -- cat a b c")), "abc");
    assert_eq!(["a", "b", "c"].map(|name| site.downloads(name)), [1, 1, 2]);
}

fn a_terminal_shows_a_long_transfers_progress() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let url = site.publish("data", noise(8 << 20));
    site.set("data", Manner::Stalls);
    let job = format!("--visibility public --file {url} -- true");
    let line =
        format!("script -qec 'stty cols 80; heddle run --no-stdin --mem 64M {job}' /dev/null");
    let (terminal, piped) =
        (Process::spawn(cluster.command(&line).env("TERM", "xterm")), cluster.spawn(&job));
    terminal.await_text("8 MiB", 1);
    site.set("data", Manner::Honest);
    terminal.finish().exits(0);
    assert_eq!(piped.finish().exited(0).output.err(), "");
}
