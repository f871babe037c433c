//! Each task's files go in and come back, and each job's environment and secrets are its own.

use std::fs;

use heddle_tests::{Cluster, Mode, noise};

use super::{in_turn, map};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_task_takes_a_file_and_returns_one).host_only(),
        case!(a_later_job_brings_its_own, [Mode::Root, Mode::Rootless]).host_only(),
    ]
}

fn each_task_takes_a_file_and_returns_one() {
    let cluster = Cluster::start(Mode::Root);
    // Some are too large to travel with their task, either way.
    let content = |number: usize| noise(if number % 100 == 50 { 600_000 } else { 10 + number });
    let names: Vec<_> =
        (0..299).map(|number| format!("in{number}")).chain(["in[299]".into()]).collect();
    names.iter().enumerate().for_each(|(number, name)| cluster.share(name, content(number), 0o644));
    let script = r#"sh -c 'ls | wc -l; cat "$0" >"$0.out"; test "$0" != "in[299]"' {}"#;
    let args = format!("--file {{}} --output {{}}.out --output-dir back -- {script}");
    let job = in_turn(&cluster, &args, &names.iter().map(String::as_str).collect::<Vec<_>>());
    job.output.exits(1).prints("2\n".repeat(300));
    assert_eq!(job.containers(), "a".repeat(300));
    assert!(job.tasks.iter().all(|task| task.0["left"].is_null()), "{:?}", job.tasks[0]);
    for (number, name) in names.iter().enumerate() {
        let returned = fs::read(cluster.shared(&format!("back/{name}.out")));
        assert!(returned.is_ok_and(|it| it == content(number)), "{name}: {}", job.output);
    }
    cluster.assert_no_containers();
}

fn a_later_job_brings_its_own(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.share("added", "given\n", 0o644);
    cluster.share("key", "hush\n", 0o644);
    cluster.heddle("session start --name s --min-held 1").exits(0);
    let run = |args: &str, script: &str| {
        let job =
            map(&cluster, &format!("--session s --slots 1 --array {args} -- sh -c '{script}'"));
        (job.output.exits(0).out(), job.tasks[0].text("/container").to_owned())
    };
    let look = r#"echo "A=$A"; cat $HEDDLE_SECRETS/* 2>&-; ls"#;
    let (first, container) = run("1 --env A=1 --secret key=key", look);
    assert_eq!(first, "A=1\nhush\ntmp\n");
    assert_eq!(run("1 --file added", look), ("A=\nadded\ntmp\n".into(), container.clone()));
    assert_eq!(run("1", "ls; echo own >added"), ("tmp\n".into(), container.clone()));
    let tamper = "cat added; (chmod u+w added; echo no >added; rm added) 2>&-; true";
    assert_eq!(run("1-3 --file added", tamper), ("given\n".repeat(3), container));
    cluster.heddle("session stop s").exits(0);
    cluster.assert_no_containers();
}
