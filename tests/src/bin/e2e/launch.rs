//! Starting a command: its arguments, directory and user, and each way in which that is refused.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Mode, Process, Setup};
use serde_json::json;
use tempfile::TempDir;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(exit_codes_come_back_unchanged).host_only(),
        case!(arguments_and_values_arrive_byte_for_byte).host_only(),
        case!(a_program_that_cannot_start_is_explained).host_only(),
        case!(cwd_is_honoured_even_under_tmp).host_only(),
        case!(bad_input_gets_one_line).host_only(),
        case!(policy_decides_who_may_run).host_only(),
        case!(a_folder_that_blocks_the_tenant_is_named).host_only(),
        case!(an_account_brings_its_groups).new_vm().vm_only(),
    ]
}

fn exit_codes_come_back_unchanged() {
    let cluster = Cluster::start(Mode::Root);
    for code in scaled((0..=255).collect(), vec![0, 1, 124, 125, 126, 127, 137, 139, 143, 255]) {
        let process = json!({"exit_code": code, "signal": null});
        cluster.run(&format!("-- workload exit={code}")).exited(code).record.assert(json!({
            "decided_by": {"kind": "program"}, "process": process,
            "launch_failure": null, "sender": null, "victim": null,
        }));
    }
}

fn arguments_and_values_arrive_byte_for_byte() {
    let cluster = Cluster::start(Mode::Root);
    let long = vec![b'x'; 100_000];
    let hostile = b"$HOME `id` $(id) \"'\\ * ; {{A}} <LOG_DIR> {}";
    let words: [&[u8]; 7] = [b"", b" a  b ", b"\n\t\x1b[0m", b"\xff\xfe", b"--mem", hostile, &long];
    let job = cluster.spawn_with(r"-- printf '%s\0'", |run| run.args(words.map(OsStr::from_bytes)));
    job.finish().exited(0).output.prints([words.join(&0), vec![0]].concat());

    let value = [b"a=b \xff\n", &hostile[..]].concat();
    let assignment = [b"GIVEN=", &value[..]].concat();
    let job = cluster.spawn_with("--env FORWARDED --env", |run| {
        run.arg(OsStr::from_bytes(&assignment)).env("FORWARDED", OsStr::from_bytes(&value));
        run.args(["--", "printenv", "GIVEN", "FORWARDED"])
    });
    job.finish().exited(0).output.prints([&value[..], b"\n"].concat().repeat(2));
}

fn a_program_that_cannot_start_is_explained() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("data.txt", "text", 0o644);
    cluster.share("here.sh", "#!/bin/sh\n", 0o755);
    for (command, code, failure, phrases) in [
        ("no-such-program", 127, "not_found", &["no-such-program"][..]),
        ("./missing.sh", 127, "not_found", &["missing.sh", "work directory", "--cwd"]),
        ("./here.sh", 127, "not_found", &["here.sh", "--cwd"]),
        ("$SHARED/data.txt", 126, "not_executable", &["data.txt"]),
    ] {
        let expected =
            json!({"cause": "launch_failed", "exit_status": -1000, "launch_failure": failure});
        cluster
            .run(&format!("-- {command}"))
            .is(code, expected)
            .output
            .prints("")
            .mentions(phrases);
    }
}

fn cwd_is_honoured_even_under_tmp() {
    let cluster = Cluster::start(Mode::Root);
    let in_tmp = TempDir::new_in("/tmp").unwrap();
    fs::set_permissions(&in_tmp, Permissions::from_mode(0o777)).unwrap();
    let shared = cluster.shared("").canonicalize().unwrap();
    for (flag, dir) in [(".", &*shared), (in_tmp.path().to_str().unwrap(), in_tmp.path())] {
        fs::write(dir.join("in"), flag).unwrap();
        let pwd = cluster.stdout(&format!("--cwd {flag} -- sh -c 'cp in out && pwd -P'"));
        assert_eq!((pwd.as_ref(), &*host::read(dir.join("out"))), (dir, flag));
    }
}

fn bad_input_gets_one_line() {
    let cluster = Cluster::start(Setup { node_mem: "512M", node_cpus: 3, ..Setup::default() });
    cluster.share("typo.toml", "state_dri = \"/x\"\n", 0o644);
    for (args, culprit) in [
        ("run --mem 12Q -- true", "12Q"),
        ("run --mem 512 -- true", "512"),
        ("run --cpus many -- true", "many"),
        ("run --timeout soon -- true", "soon"),
        ("run --grace 5parsecs -- true", "5parsecs"),
        ("run --warn-at 150% -- true", "150"),
        ("run --warn-at 0.5 --warn-signal NOPE -- true", "NOPE"),
        ("run --no-such-flag -- true", "--no-such-flag"),
        ("run --user no-such-user -- true", "no-such-user"),
        ("run --queue no-such-queue -- true", "no-such-queue"),
        ("run --cwd /no/such/folder -- true", "/no/such/folder"),
        ("run --mem 1T -- true", "512"),
        ("run --cpus 999 -- true", "3"),
        ("why nonsense", "nonsense"),
        ("kill application_1_0001", "application_1_0001"),
        ("audit list --cause boredom", "boredom"),
        ("agent --config $SHARED/typo.toml", "state_dri"),
        ("scheduler --config $SHARED/typo.toml", "state_dri"),
        ("local start --agent-config $SHARED/typo.toml", "state_dri"),
        ("local start --scheduler-config $SHARED/absent.toml", "absent.toml"),
    ] {
        cluster.heddle(args).refuses(culprit);
    }
}

fn policy_decides_who_may_run() {
    let allowed = r#"policy.allowed_system_users = ["daemon", "bin", "root"]"#;
    let cluster = Cluster::start(Setup::with_node(allowed));
    assert_eq!(cluster.stdout("--user daemon -- id -un"), "daemon");
    // Root is always refused, a ban beats the list, and `sys` has a low uid.
    for user in ["root", "bin", "sys"] {
        cluster.heddle(&format!("run --user {user} -- touch $SHARED/ran")).refuses(user);
    }
    assert!(!cluster.shared("ran").exists());
    let refusal = json!({"user": "sys", "cause": "launch_failed", "launch_failure": "setup"});
    cluster.heddle("why last --json").json().assert(refusal);
}

fn a_folder_that_blocks_the_tenant_is_named() {
    let cluster = Cluster::unstarted(Mode::Root);
    let blocker = cluster.home().parent().unwrap();
    fs::set_permissions(blocker, Permissions::from_mode(0o700)).unwrap();
    let output = cluster.heddle("run -- true");
    let error = output.exits(125).err();
    let mut paths = error.trim_end_matches(['.', '\n']).split([' ', ':', ',', ';', '"', '`', '\n']);
    assert!(paths.any(|path| blocker == std::path::Path::new(path)), "{output}");
}

fn an_account_brings_its_groups() {
    host::alice();
    let cluster = Cluster::start(Mode::Root);
    assert_eq!(cluster.stdout("--user alice -- id -Gn"), "alice weavers");
    for (sudo_user, flags, tenant) in
        [("alice", "", "alice\n"), ("alice", "--user nobody", "nobody\n"), ("root", "", "nobody\n")]
    {
        let mut run = cluster.command(&format!("heddle run {flags} -- id -un"));
        Process::spawn(run.env("SUDO_USER", sudo_user)).finish().exits(0).prints(tenant);
    }
}
