//! Settings files, role locks and directories.

use std::{
    env, fs,
    os::unix::net::{UnixListener, UnixStream},
    process::{self, Command},
};

use heddle_proto::{
    Bytes,
    daemon::{
        Dir, LockError, Role,
        config::{self, Kind, Source},
    },
};
use proptest::{collection::vec, prelude::*};
use tempfile::{NamedTempFile, TempDir};

#[derive(Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    memory: Bytes,
    probes: bool,
    inner: Inner,
}

#[derive(Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Inner {
    name: String,
    list: Vec<u8>,
}

/// A folder with `agent.toml` and its drop-ins, the last of which has the highest name.
fn layered(main: &str, drop_ins: &[&str]) -> (TempDir, Source) {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("agent.toml");
    fs::write(&file, main).unwrap();
    let folder = config::drop_in_dir(&file);
    fs::create_dir(&folder).unwrap();
    for (n, text) in drop_ins.iter().enumerate().rev() {
        fs::write(folder.join(format!("{n}.toml")), text).unwrap();
    }
    for ignored in [".9.toml", "9.toml.dpkg-old"] {
        fs::write(folder.join(ignored), "nonsense").unwrap();
    }
    (dir, Source::new(Kind::Agent, Some(file)))
}

fn load_with(source: &Source, variables: &[(&str, &str)]) -> Result<Settings, String> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    source.load_with(variables).map_err(|error| error.to_string())
}

#[test]
fn drop_ins_and_then_variables_are_laid_over_the_file() {
    let main = "memory = \"1G\"\n[inner]\nname = \"a\"\nlist = [1, 2]";
    let (_dir, source) = layered(main, &["inner.list = [3]", "\u{feff}inner.list = [4]\r\n"]);
    let inner = Inner { name: "a".into(), list: vec![4] };
    assert_eq!(
        load_with(&source, &[]),
        Ok(Settings { memory: Bytes::gib(1), probes: false, inner })
    );

    let variables = [
        ("HEDDLE_AGENT_MEMORY", "2G"),
        ("HEDDLE_AGENT_PROBES", "true"),
        ("HEDDLE_AGENT_INNER__NAME", "b \"c\"\nd = 1"),
        ("HEDDLE_AGENT_INNER__LIST", "[5, 6]"),
        ("HEDDLE_AGENT_UNSET", ""),
        ("HEDDLE_SCHEDULER_LEASE", "1s"),
    ];
    let inner = Inner { name: variables[2].1.into(), list: vec![5, 6] };
    let expected = Settings { memory: Bytes::gib(2), probes: true, inner };
    assert_eq!(load_with(&source, &variables), Ok(expected));

    let error = load_with(&source, &[("HEDDLE_AGENT_INNER__NAM", "x")]).unwrap_err();
    assert_eq!(
        error,
        "HEDDLE_AGENT_INNER__NAM: unknown key `nam`; the nearest valid one is `name`"
    );
}

#[test]
fn a_reload_holds_back_what_is_fixed_and_names_it() {
    let (_dir, source) = layered("memory = \"1G\"\nprobes = true", &[]);
    let reloaded = source.reload(&Settings::default(), |key| key != "memory").unwrap();
    assert_eq!(reloaded.now, Settings { memory: Bytes::gib(1), ..Settings::default() });
    assert_eq!(reloaded.needs_restart, ["probes"]);
    assert!(reloaded.written.probes);

    let piped = Source::new(Kind::Agent, Some("/dev/null".into()));
    assert!(piped.reload(&Settings::default(), |_| false).is_err());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_fault_is_traced_to_its_own_file_and_line(
        blanks in vec(0..40usize, 1..6),
        culprit: prop::sample::Index,
        fault in prop::sample::select(["inner.lsit = []", "inner.list = [300]", "memory ="].as_slice()),
    ) {
        let culprit = culprit.index(blanks.len());
        let text = |(n, &blanks)| {
            "# é\n".repeat(blanks) + if n == culprit { fault } else { "inner.name = \"x\"" }
        };
        let texts: Vec<String> = blanks.iter().enumerate().map(text).collect();
        let (_dir, source) = layered("probes = true", &texts.iter().map(String::as_str).collect::<Vec<_>>());
        let error = load_with(&source, &[]).unwrap_err();
        let place = format!("/{culprit}.toml, line {} ({fault})", blanks[culprit] + 1);
        prop_assert!(error.contains(&place), "{error}");
    }
}

fn load(source: impl AsRef<[u8]>) -> Result<Settings, String> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, source).unwrap();
    config::load(file.path()).map_err(|error| error.to_string())
}

#[test]
fn a_file_saved_on_windows_loads_like_a_clean_one() {
    let settings = load("\u{feff}memory = \"1g\"\r\n\r\n# A comment.\r\nprobes = true\r\n");
    assert_eq!(
        settings,
        Ok(Settings { memory: Bytes::gib(1), probes: true, ..Settings::default() })
    );
}

#[test]
fn a_file_in_another_encoding_is_refused_as_that() {
    for bytes in [&b"\xff\xfe#\0"[..], b"# caf\xe9"] {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        assert!(config::read(file.path()).unwrap_err().to_string().contains("not in UTF-8"));
    }
}

#[test]
fn a_bad_file_gets_one_line_that_names_the_fault() {
    for (source, expected) in [
        (
            "probes = true\r\n\r\nmemroy = 1\r\n",
            "line 3 (memroy = 1): unknown key `memroy`; the nearest valid one is `memory`",
        ),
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
    for source in [
        "secret_acess_key = 'hush'",
        "secret_access_key=hush",
        "Secret_Access_Key: hush",
        "s3 = { secert_access_key = 'hush' }",
        "endpiont = 'https://me:hush@example.org'",
    ] {
        let error = load(source).unwrap_err();
        assert!(error.contains("line 1") && !error.contains("hush"), "{error}");
    }
    assert!(load(b"# \xff").unwrap_err().contains("not in UTF-8"));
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

#[test]
fn a_string_of_several_lines_keeps_no_carriage_return() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "script = '''\r\na\r\nb'''\r\n").unwrap();
    assert_eq!(config::load::<toml::Table>(file.path()).unwrap()["script"], "a\nb".into());
}
