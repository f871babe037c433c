//! A job's first use of a large archive, against `curl | tar` followed by `sync`.

use std::fs;

use heddle_tests::fixtures::Site;
use heddle_tests::{Cluster, MIB, Mode, host, wait};

use crate::report::Report;
use crate::rounds::{Effort, interleave, time};
use crate::stats::Estimate;

pub fn run(effort: Effort, report: &mut Report) {
    let (mib, rounds) = effort.pick((1024, 7), (32, 1));
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let sh = |script: &str| time(cluster.command(&format!("sh -ec '{script}'")));
    // Files of 256 KiB that compress to about three quarters.
    let bytes = mib * MIB;
    sh(&format!("mkdir tree; base64 /dev/urandom | head -c {bytes} | split -b 256K -a 4 - tree/"));

    for (name, packer, flag) in [("a.tar", "cat", ""), ("a.tar.gz", "gzip -1", "z")] {
        sh(&format!("tar c -C tree . | {packer} >packed"));
        let url = site.publish(name, fs::read(cluster.shared("packed")).unwrap());
        let ours = format!("heddle run --visibility public --archive {url} -- /bin/true");
        let theirs = format!("curl -sSf {url} | tar x{flag} -C out; sync");
        let [ours, theirs] = interleave(rounds, [ours, theirs], |script| {
            cluster.heddle("cache evict --all").exits(0);
            let cache = cluster.node_dir().join("local/filecache");
            wait::until("the cache to be empty", || host::entries(&cache).is_empty());
            sh("rm -rf out packed; mkdir out; sync");
            sh(script)
        });
        assert_eq!(site.downloads(name), 2 * (rounds + 1), "a round was not cold");

        let ratio = Estimate::of_ratio(&ours, &theirs);
        let seconds = |series: &[f64]| Estimate::of(series).median / 1e3;
        report
            .row(
                format!("Cold `{name}` of {mib} MiB in {} files, {rounds} rounds", mib * 4),
                format!("{:.2} s: {ratio} times", seconds(&ours)),
            )
            .peer(format!("`curl`, `tar`, `sync`: {:.2} s", seconds(&theirs)))
            .target("at most 1 times", ratio.median <= 1.0);
    }

    let status = host::read(format!("/proc/{}/status", cluster.daemon("agent")));
    let kib: f64 = host::field(&status, "VmHWM:").trim_end_matches(" kB").parse().unwrap();
    report
        .row("Agent's peak resident size over those rounds", format!("{:.1} MiB", kib / 1024.0))
        .target("under 64 MiB", kib < 64.0 * 1024.0);
}
