//! What the node's cache adds to `heddle run`.

use std::fs;

use heddle_tests::fixtures::Site;
use heddle_tests::{Cluster, MIB, Mode};
use sha2::{Digest, Sha256};

use crate::report::{Bound, Report, TENFOLD, count};
use crate::rounds::{Effort, interleave, time};

pub fn hit(effort: Effort, report: &mut Report) {
    let (files, mib, rounds) = effort.pick((5000, 64, 60), (200, 4, 20));
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let publish = |name: &str, files: u64, bytes: u64| {
        let fill =
            format!("head -c {bytes} /dev/urandom | split -b {} -a 5 - tree/", bytes / files + 1);
        time(
            cluster
                .command(&format!("sh -ec 'mkdir tree; {fill}; tar cf {name} tree; rm -r tree'")),
        );
        let archive = fs::read(cluster.shared(name)).unwrap();
        let sha256 = Sha256::digest(&archive);
        site.publish(name, archive);
        time(cluster.command(&format!("heddle run --visibility public --archive {name} -- true")));
        format!("--archive upload:///{sha256:x}/{name}")
    };
    let (small, large) = (publish("small.tar", 1, 1), publish("large.tar", files, mib * MIB));
    let web = format!("--archive {}", site.url("large.tar"));
    let options = ["", &small, &large, &web, "--archive file://$SHARED/large.tar"];
    let [bare, small, large, web, file] = interleave(rounds, options, |options| {
        time(cluster.command(&format!("heddle run --visibility public {options} -- /bin/true")))
    });
    let entries = cluster.heddle("cache list --json").json().list("");
    assert_eq!((site.downloads("large.tar"), entries.len()), (1, 4), "a hit missed");

    let size = format!("{} files and {mib} MiB", count(files as f64));
    let hit = Some(Bound::Under(1.1));
    for (source, series, size, bound) in [
        ("a small upload", small, "one byte", hit),
        ("a large upload", large, &size, hit),
        ("an `http://` source", web, &size, None),
        ("a `file://` source", file, &size, None),
    ] {
        let title = format!("A cache hit on {source}");
        report.compare(title, (&series, "ms"), (&bare, "no resource"), bound).given(size);
    }
}

/// Each job names many files, so that the cache's part outweighs the container's start.
pub fn size(effort: Effort, report: &mut Report) {
    let (many, batch, rounds) = effort.pick((5000, 100, 10), (200, 10, 2));
    let stocks = [many, many / 10].map(|entries| {
        let cluster = Cluster::start(Mode::Root);
        (0..entries).step_by(batch).for_each(|first| _ = use_files(&cluster, first..first + batch));
        (cluster, entries)
    });
    let mut random = fastrand::Rng::with_seed(0);
    let hits = interleave(rounds * 3, stocks.each_ref(), |(cluster, entries)| {
        use_files(cluster, random.choose_multiple(0..*entries, batch))
    });
    // Fewer, so that the small cache stays small.
    let (mut unseen, few) = (many.., batch / 5);
    let misses = interleave(rounds, stocks.each_ref(), |(cluster, _)| {
        use_files(cluster, unseen.by_ref().take(few))
    });
    for (cluster, entries) in &stocks {
        let held = cluster.heddle("cache list --json").json().list("").len();
        assert_eq!(held, entries + (rounds + 1) * few, "a hit missed, or a miss was not kept");
    }
    for (what, files, [ours, tenth]) in [("hits", batch, hits), ("misses", few, misses)] {
        let title = format!("Ten times the cache entries: {what}");
        report
            .compare(title, (&ours, "ms"), (&tenth, "a tenth"), TENFOLD)
            .given(format!("a job with {files} among {}", count(many as f64)));
    }
}

/// The milliseconds for a job with these files, which are made if need be.
fn use_files(cluster: &Cluster, numbers: impl IntoIterator<Item = usize>) -> f64 {
    let option = |number: usize| {
        let name = number.to_string();
        if !cluster.shared(&name).exists() {
            cluster.share(&name, &name, 0o644);
        }
        format!("--file file://$SHARED/{name} ")
    };
    let options: String = numbers.into_iter().map(option).collect();
    time(cluster.command(&format!("heddle run --visibility public {options} -- /bin/true")))
}
