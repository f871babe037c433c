//! What a resource that is already in the node's cache adds to `heddle run`.

use std::fs;

use heddle_tests::fixtures::Site;
use heddle_tests::{Cluster, MIB, Mode};
use sha2::{Digest, Sha256};

use crate::report::Report;
use crate::rounds::{Effort, interleave, time};
use crate::stats::Estimate;

pub fn run(effort: Effort, report: &mut Report) {
    let (files, mib, rounds) = effort.pick((5000, 256, 300), (200, 4, 20));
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

    let size = format!("{files} files and {mib} MiB");
    for (what, series, is_checked) in [
        ("one byte".into(), small, false),
        (size.clone(), large, false),
        (format!("{size}, with the check of an `http://` source"), web, true),
        (format!("{size}, with the check of a `file://` source"), file, true),
    ] {
        let ratio = Estimate::of_ratio(&series, &bare);
        let row = report.row(
            format!("A cache hit on {what}, {rounds} rounds"),
            format!("{:.2} ms: {ratio} times", Estimate::of(&series).median),
        );
        row.peer(format!("no resource: {:.2} ms", Estimate::of(&bare).median));
        if !is_checked {
            row.target("under 1.1 times", ratio.median < 1.1);
        }
    }
    report.note("A hit with no check is on an upload, named by its SHA-256.".into());
}
