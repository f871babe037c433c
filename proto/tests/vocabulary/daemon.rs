//! Settings files, role locks and directories.

use std::{
    env, fs,
    os::unix::net::{UnixListener, UnixStream},
    process::{self, Command},
};

use heddle_proto::{
    Bytes,
    daemon::{Dir, LockError, Role, config},
};
use tempfile::{NamedTempFile, TempDir};

#[derive(Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    memory: Bytes,
    probes: bool,
}

fn load(source: impl AsRef<[u8]>) -> Result<Settings, String> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, source).unwrap();
    config::load(file.path()).map_err(|error| error.to_string())
}

#[test]
fn a_file_saved_on_windows_loads_like_a_clean_one() {
    let settings = load("\u{feff}memory = \"1g\"\r\n\r\n# A comment.\r\nprobes = true\r\n");
    assert_eq!(settings, Ok(Settings { memory: Bytes::gib(1), probes: true }));
}

#[test]
fn a_bad_file_gets_one_line_that_names_the_fault() {
    for (source, expected) in [
        ("probes = true\r\n\r\nmemroy = 1\r\n", "line 3 (memroy = 1): unknown field `memroy`"),
        ("\u{feff}probes = true\nx = 1", "line 2 (x = 1)"),
        ("memory = \"lots\"", "'lots' is not a size"),
        ("\"a\\nb\" = 1", r"`a\nb`"),
        ("probes = ", "line 1"),
        (&"#".repeat((1 << 20) + 1), "larger than 1 MiB"),
        (&"é".repeat(1 << 20), "larger than 1 MiB"),
    ] {
        let error = load(source).unwrap_err();
        assert!(error.contains(expected) && !error.contains('\n'), "{error:?} lacks {expected:?}");
    }
    assert!(load(b"# \xff").unwrap_err().contains("cannot read"));
}

/// A process never conflicts with its own record locks, so this test runs itself as a rival.
#[test]
fn a_role_has_one_holder_whom_the_kernel_names() {
    const RIVAL_FOR: &str = "HEDDLE_TEST_RIVAL_FOR";
    if let Some(dir) = env::var_os(RIVAL_FOR) {
        let dir = dir.as_ref();
        let held = matches!(Role::Agent.claim(dir), Err(LockError::Held { .. }));
        println!("held: {held}, by {:?}", Role::Agent.holder(dir).unwrap());
        return assert!(Role::Executor.claim(dir).is_ok());
    }
    let dir = TempDir::new().unwrap();
    let rival = || {
        let mut rival = Command::new(env::current_exe().unwrap());
        let output = rival.args(["a_role_has", "--nocapture"]).env(RIVAL_FOR, dir.path()).output();
        let output = output.unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(Role::Agent.holder(dir.path()).unwrap(), None);
    let lock = Role::Agent.claim(dir.path()).unwrap();
    assert!(rival().contains(&format!("held: true, by Some({})", process::id())));
    drop(lock);
    assert!(rival().contains("held: false, by None"));
}

#[test]
fn a_socket_is_reached_however_deep_it_lies() {
    let top = TempDir::new().unwrap();
    let deep = top.path().join("d".repeat(200));
    fs::create_dir(&deep).unwrap();
    let (_dir, reach) = Dir::around(&deep.join("socket")).unwrap();
    let _listener = UnixListener::bind(&reach).unwrap();
    assert!(deep.join("socket").exists() && UnixStream::connect(&reach).is_ok());
}
