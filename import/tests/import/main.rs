//! Whole imports, from files to TOML.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod loading;
mod queues;
mod refusals;
mod settings;

use std::{fs, path::Path};

use heddle_import::{Error, File, Import, Setting, Status};
use toml::{Table, Value};

fn sample(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files").join(name))
        .unwrap()
}

/// A `<configuration>` with a property on each line after the first, from lines of `name=value`.
fn properties(lines: &str) -> String {
    let property = |line: &str| {
        let (name, value) = line.trim_start().split_once('=').unwrap();
        let name =
            name.replace("cs.", "yarn.scheduler.capacity.").replace("nm.", "yarn.nodemanager.");
        format!("<property><name>{name}</name><value>{value}</value></property>\n")
    };
    format!("<configuration>\n{}</configuration>", lines.lines().map(property).collect::<String>())
}

/// The files are named 0, 1 and so on. The first `given` are imported, and may include the rest.
fn attempt(given: usize, files: &[impl AsRef<[u8]>]) -> Result<Outcome, Error> {
    let dir = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..files.len()).map(|name| dir.path().join(name.to_string())).collect();
    paths.iter().zip(files).for_each(|(path, content)| fs::write(path, content).unwrap());
    let environment = |name: &str| (name == "GRAIN").then(|| "256".into());
    heddle_import::import(&paths[..given], &environment).map(Outcome)
}

fn import(files: &[impl AsRef<[u8]>]) -> Outcome {
    attempt(files.len(), files).unwrap()
}

#[derive(Debug)]
struct Outcome(Import);

impl Outcome {
    fn toml(&self, file: File) -> Table {
        self.0.files.iter().find(|(own, _)| *own == file).unwrap().1.parse().unwrap()
    }

    /// The file holds all of `expected`, in which `"unset"` stands for a key that it lacks.
    #[track_caller]
    fn has(&self, file: File, expected: &str) -> &Self {
        fn covers(actual: Option<&Value>, expected: &Value) -> bool {
            match (actual, expected) {
                (Some(Value::Table(actual)), Value::Table(expected)) => {
                    expected.iter().all(|(key, value)| covers(actual.get(key), value))
                }
                (None, _) => expected.as_str() == Some("unset"),
                (Some(actual), _) => actual == expected,
            }
        }
        let actual = Value::Table(self.toml(file));
        for line in expected.lines() {
            assert!(
                covers(Some(&actual), &Value::Table(line.parse().unwrap())),
                "{line}\n{actual}"
            );
        }
        self
    }

    /// The last whose name ends so.
    #[track_caller]
    fn setting(&self, ending: &str) -> &Setting {
        self.0.settings.iter().rfind(|setting| setting.name.ends_with(ending)).unwrap()
    }

    #[track_caller]
    fn lists(&self, ending: &str, status: Status, phrase: &str) -> &Self {
        let setting = self.setting(ending);
        assert!(setting.status == status && setting.notes.concat().contains(phrase), "{setting:?}");
        self
    }

    fn statuses(&self) -> Vec<Status> {
        self.0.settings.iter().map(|setting| setting.status).collect()
    }
}
