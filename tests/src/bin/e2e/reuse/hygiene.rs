//! What a command leaves behind cannot affect the next.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use heddle_tests::{Cluster, Mode, Setup};

use super::in_turn;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_way_to_a_home_under_tmp_is_no_dirt, [Mode::Root, Mode::Rootless]).host_only(),
        case!(the_next_task_finds_nothing_of_the_last, [Mode::Root]).old_vm(),
        case!(the_next_task_finds_nothing_of_the_last, [Mode::Sampling, Mode::Rootless])
            .host_only(),
        case!(a_subreaper_clears_processes_and_files).new_vm().vm_only().alone(),
    ]
}

const LOOK: &str = "ls -A . /tmp /var/tmp /dev/shm; stat -c %a . /tmp; cat data; \
    cat /proc/[0-9]*/comm | grep -c sleep; cat /proc/sysvipc/shm";

fn the_next_task_finds_nothing_of_the_last(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.share("data", "given\n", 0o644);
    cluster.share("precious", "", 0o666);
    let shared = cluster.shared("");
    let litter = [
        "(trap '' TERM; setsid sleep 300 &); touch /tmp/lock",
        "mkdir -p a/b; touch a/b/c /var/tmp/d /dev/shm/e; chmod 0 a/b a",
        &format!("ln -s {} out; ln -sf /etc/passwd data; chmod 0 /tmp .", shared.display()),
        "ipcmk -M 4096 >/dev/null",
        "mv tmp other",
    ];
    let look = format!("({LOOK}) >&2; ({LOOK}) | cksum");
    let items: Vec<_> =
        [&*look].into_iter().chain(litter.iter().flat_map(|it| [it, &*look])).collect();
    let job = in_turn(&cluster, "--file data -- sh -c {}", &items);
    let seen = job.output.exits(0).out();
    let first = seen.lines().next().unwrap();
    assert_eq!(seen.lines().collect::<Vec<_>>(), [first; 6], "{}", job.output);
    assert!(cluster.shared("precious").exists());

    assert_eq!(job.containers(), "aaaaaaaabbc");
    job.assert_left(1, &["1 process", "/tmp/lock"]);
    job.assert_left(3, &["a, ", "/tmp/d", "/dev/shm/e"]);
    job.assert_left(5, &["out", "changed data", "changed mode"]);
    let record = job.assert_retired_by(7, "System V");
    let dirtied = |it: &heddle_tests::Json| (it.number("/task/index"), it.0["retired"] == true);
    let dirtied: Vec<_> = record.list("/tasks/dirtied").iter().map(dirtied).collect();
    assert_eq!(dirtied, [(1, false), (3, false), (5, false), (7, true)]);
    job.assert_retired_by(9, "cannot be put right");
    cluster.assert_no_containers();
}

fn a_subreaper_clears_processes_and_files() {
    let cluster = Cluster::start(Mode::Subreaper);
    let items = ["setsid sleep 300 & touch a tmp/b", "ls . tmp"];
    let job = in_turn(&cluster, "-- sh -c {}", &items);
    job.output.exits(0).prints(".:\ntmp\n\ntmp:\n");
    assert_eq!(job.containers(), "aa");
    job.assert_left(0, &["1 process"]);
    cluster.assert_no_containers();
}

fn the_way_to_a_home_under_tmp_is_no_dirt(mode: Mode) {
    let top = tempfile::tempdir_in("/tmp").unwrap();
    let rights = if mode == Mode::Rootless { 0o777 } else { 0o755 };
    fs::set_permissions(&top, Permissions::from_mode(rights)).unwrap();
    let cluster = Cluster::start(Setup { mode, ..Setup::with_home(top.path().join("home")) });
    // Only a rootless node's tenant can write on that way.
    let file = top.path().join("a").display().to_string();
    let (litter, look) = (format!("touch {file}; true"), format!("test ! -e {file}"));
    let job = in_turn(&cluster, "-- sh -c {}", &[&litter, &look]);
    job.output.exits(0);
    assert_eq!((job.containers().as_str(), job.tasks[1].0["left"].is_null()), ("aa", true));
}
