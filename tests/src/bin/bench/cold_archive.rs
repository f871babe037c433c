//! A job's first use of a large archive, against `curl | tar` followed by `sync`.

use std::fs;

use heddle_tests::fixtures::Site;
use heddle_tests::{Cluster, MIB, Mode, host, wait};

use crate::report::{Bound, Report, count};
use crate::rounds::{Effort, interleave, time};

pub fn run(effort: Effort, report: &mut Report) {
    let (mib, rounds) = effort.pick((128, 6), (8, 1));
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

        let (title, peer) = (format!("A cold `{}`", &name[1..]), "`curl`, `tar`, `sync`");
        report
            .compare(title, (&ours, "ms"), (&theirs, peer), Bound::AtMost(1.0))
            .given(format!("{mib} MiB in {} files", count(mib as f64 * 4.0)));
    }

    let peak = host::memory(cluster.daemon("agent"), "status", "VmHWM:") as f64 / MIB as f64;
    report.row("The agent's peak size while it unpacks", format!("{peak:.1} MiB")).target(
        peak,
        Bound::Under(64.0),
        " MiB",
    );
}
