//! The launch script, the shell form, and how work directories go.

use std::path::Path;

use heddle_tests::fixtures::sh;
use heddle_tests::{Cluster, Mode, host, wait};

use super::setup;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(the_launch_script_reproduces_the_launch),
        case!(only_the_shell_form_expands_placeholders),
        case!(a_work_directory_can_be_kept_for_a_while),
        case!(deletion_follows_no_link_and_copes_with_any_tree, [Mode::Root, Mode::Rootless]),
    ];
    cases.map(Case::host_only).into()
}

fn the_launch_script_reproduces_the_launch() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("data", "data", 0o644);
    let show = "#!/bin/bash\nprintf '[%s]' \"$@\"; pwd; umask; cat 'the data'; env -u _ -u SHLVL -u OLDPWD | sort
                test -e again && exit; touch again; rm 'the data'; echo ====
                cd /; exec env -i STRAY=1 \"$OLDPWD/launch_container.sh\"";
    cluster.share("show", show, 0o755);
    let odd = ["it's", "\"$HOME\" `id` \\", "two\nlines", "", "*", "{{A}} <LOG_DIR>", "é!"];
    let odd = odd.map(|word| shlex::try_quote(word).unwrap());
    let env: String =
        odd.iter().enumerate().map(|(n, word)| format!("--env V{n}={word} ")).collect();

    let job = format!(
        "{env} --env odd.name=1 --file 'data#the data' --file show -- ./show {}",
        odd.join(" ")
    );
    let output = cluster.stdout(&job);
    let Some((first, second)) = output.split_once("\n====\n") else { panic!("{output}") };
    assert!(first.starts_with("[it's][\"$HOME\" `id` \\][two\nlines][][*][{{A}} <LOG_DIR>][é!]/"));
    assert_eq!(first, second);
}

fn only_the_shell_form_expands_placeholders() {
    let cluster = Cluster::start(Mode::Root);
    let words = "echo {{USER}}<CPS>{{A}} <ADD_OPENS> ><LOG_DIR>/out && cat $LOG_DIRS/out";
    let env = "--env A=x<CPS>{{LOGNAME}}";
    assert_eq!(cluster.stdout(&format!("--shell {env} -- {words}")), "nobody:x:nobody");
    assert_eq!(cluster.stdout(&format!("{env} -- {words}")), words["echo ".len()..]);
    assert_eq!(cluster.stdout(&format!("{env} -- printenv A")), "x<CPS>{{LOGNAME}}");
    cluster.run("--shell -- exit 7").exited(7);
}

fn a_work_directory_can_be_kept_for_a_while() {
    let cluster = Cluster::start(setup("containers.keep_work_dirs = '4s'"));
    cluster.share("data", "data", 0o644);
    let ended = cluster.run("--file data -- sh -c 'touch clue; pwd'");
    let output = ended.exited(0).output.out();
    let work = Path::new(output.trim_end());
    wait::until("it to go", || !work.join("clue").exists() || !work.join("data").exists());
    let kept = ended.record.time("/ended").elapsed().unwrap();
    assert!(kept.as_secs() >= 3, "it was kept for {kept:?}");
}

fn deletion_follows_no_link_and_copes_with_any_tree(mode: Mode) {
    let cluster = Cluster::start(mode);
    sh(cluster.shared(""), "mkdir keep; echo kept >keep/file; chown -R nobody keep");
    let script =
        "ln -s $SHARED/keep dir; ln -s $SHARED/keep/file file; ln -s $SHARED/keep $LOG_DIRS/dir
                  mkdir -p shut/in; touch shut/in/file; chmod 0 shut/in shut
                  mkdir -p $(printf d/%.0s $(seq 5000)); rmdir tmp; chmod 500 .";
    cluster.run(&format!("-- sh -c '{script}'")).exited(0);
    cluster.assert_no_containers();
    assert_eq!(host::read(cluster.shared("keep/file")), "kept");
}
