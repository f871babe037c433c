//! Reads settings from TOML files and the environment, and says in one line what is wrong with them.

use std::{
    collections::BTreeSet,
    env,
    error::Error,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use toml::Table;

use super::layers::{self, Layer};
use crate::Bytes;

const MAX_SIZE: Bytes = Bytes::mib(1);
const MAX_DROP_INS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {error}", .path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} is larger than {MAX_SIZE}, the limit for a file of settings", .0.display())]
    TooLarge(PathBuf),
    #[error("{} is not in UTF-8: save it as that", .0.display())]
    Encoded(PathBuf),
    #[error("{} holds more than {MAX_DROP_INS} files of settings", .0.display())]
    TooMany(PathBuf),
    #[error("{} is not a regular file, so it cannot be read again", .0.display())]
    Piped(PathBuf),
    /// `place` is a file and its line, or a variable.
    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },
}

/// A file's text, unless it is too large to be settings.
pub fn read(path: &Path) -> Result<String, ConfigError> {
    let unreadable = |error| ConfigError::Unreadable { path: path.into(), error };
    let mut file = File::open(path).map_err(unreadable)?.take(MAX_SIZE.0 + 1);
    let text = io::read_to_string(&mut file);
    if file.limit() == 0 {
        return Err(ConfigError::TooLarge(path.into()));
    }
    // The parser would keep a CR inside a string of several lines.
    text.map(|text| text.replace("\r\n", "\n")).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => ConfigError::Encoded(path.into()),
        _ => unreadable(error),
    })
}

/// One file, as it stands.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    layers::resolve(&[Layer::file(path)?])
}

/// Whose settings they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Scheduler,
    Agent,
    Client,
}

impl Kind {
    /// Where the package keeps them.
    pub fn usual_file(self) -> PathBuf {
        format!("/etc/heddle/{self}.toml").into()
    }
}

/// Where settings come from, weakest first: each file, followed by `FILE.d/*.toml` in name order,
/// and then variables such as `HEDDLE_AGENT_CONTAINERS__GRACE`.
#[derive(Clone, Debug)]
pub struct Source {
    kind: Kind,
    files: Vec<PathBuf>,
    may_be_missing: bool,
}

impl Source {
    /// A file that must exist, or else the defaults.
    pub fn new(kind: Kind, file: Option<PathBuf>) -> Self {
        Self { kind, files: file.into_iter().collect(), may_be_missing: false }
    }

    /// Files that need not exist, even if their drop-ins do.
    pub fn any_of(kind: Kind, files: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { kind, files: files.into_iter().collect(), may_be_missing: true }
    }

    /// Settings that are piped in are taken as they are.
    pub fn load<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        self.piped().map_or_else(|| self.load_with(env::vars_os()), |pipe| load(pipe))
    }

    /// Like [`Source::load`], with these variables for an environment.
    pub fn load_with<T: DeserializeOwned>(
        &self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<T, ConfigError> {
        let mut all = Vec::new();
        for file in &self.files {
            let own = (!self.may_be_missing || file.exists()).then(|| file.clone());
            for path in own.into_iter().chain(drop_ins(file)?) {
                all.push(Layer::file(&path)?);
            }
        }
        let prefix = format!("HEDDLE_{}_", self.kind).to_uppercase();
        let mut variables: Vec<_> = variables.into_iter().collect();
        variables.sort();
        for (name, value) in variables.iter().filter(|(_, value)| !value.is_empty()) {
            let name = name.to_string_lossy();
            if let Some(key) = name.strip_prefix(&prefix) {
                all.push(Layer::variable(&name, key, value)?);
            }
        }
        layers::resolve(&all)
    }

    /// Reads the settings again. Each top-level setting that `is_fixed` keeps its value in
    /// `current`, and those of them that were changed are named.
    pub fn reload<T: Serialize + DeserializeOwned>(
        &self,
        current: &T,
        is_fixed: impl Fn(&str) -> bool,
    ) -> Result<Reloaded<T>, ConfigError> {
        if let Some(pipe) = self.piped() {
            return Err(ConfigError::Piped(pipe.clone()));
        }
        let written: T = self.load()?;
        let hold_back = || -> Result<_, Box<dyn Error>> {
            let (old, mut new) = (Table::try_from(current)?, Table::try_from(&written)?);
            let changed = old.keys().chain(new.keys()).filter(|&key| old.get(key) != new.get(key));
            let held: BTreeSet<_> = changed.filter(|key| is_fixed(key)).cloned().collect();
            new.retain(|key, _| !is_fixed(key));
            new.extend(old.into_iter().filter(|(key, _)| is_fixed(key)));
            // By way of text, so that the settings' one deserializer serves here too.
            Ok((toml::from_str(&toml::to_string(&new)?)?, Vec::from_iter(held)))
        };
        let (now, needs_restart) = hold_back().map_err(|error| ConfigError::Invalid {
            place: "the new settings".into(),
            problem: error.to_string(),
        })?;
        Ok(Reloaded { written, now, needs_restart })
    }

    /// Every file and folder that has a say.
    pub fn paths(&self) -> Result<Vec<PathBuf>, ConfigError> {
        let mut paths = Vec::new();
        for file in self.files.iter().filter(|_| self.piped().is_none()) {
            paths.extend([file.clone(), drop_in_dir(file)].into_iter().chain(drop_ins(file)?));
        }
        Ok(paths)
    }

    fn piped(&self) -> Option<&PathBuf> {
        self.files.iter().find(|file| file.metadata().is_ok_and(|file| !file.is_file()))
    }
}

pub struct Reloaded<T> {
    /// What the next start would get.
    pub written: T,
    /// What a running daemon can take.
    pub now: T,
    pub needs_restart: Vec<String>,
}

/// The folder whose files add to `file`.
pub fn drop_in_dir(file: &Path) -> PathBuf {
    file.with_added_extension("d")
}

fn drop_ins(file: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let dir = drop_in_dir(file);
    if !dir.is_dir() {
        return Ok(Vec::new());
    }
    let list =
        || fs::read_dir(&dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = list().map_err(|error| ConfigError::Unreadable { path: dir.clone(), error })?;
    // Editors leave hidden files behind.
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.to_ascii_lowercase().ends_with(b".toml") && !name.starts_with(b".")
    });
    paths.sort();
    if paths.len() > MAX_DROP_INS { Err(ConfigError::TooMany(dir)) } else { Ok(paths) }
}
