//! Reads a TOML file of settings, and says in one line what is wrong with it.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use crate::{Bytes, text};

const MAX_SIZE: Bytes = Bytes::mib(1);

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {error}", .path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} is larger than {MAX_SIZE}, the limit for a file of settings", .0.display())]
    TooLarge(PathBuf),
    #[error("{}, line {line} ({excerpt}): {problem}", .path.display())]
    Invalid { path: PathBuf, line: usize, excerpt: String, problem: String },
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    let unreadable = |error| ConfigError::Unreadable { path: path.into(), error };
    let mut file = File::open(path).map_err(unreadable)?.take(MAX_SIZE.0 + 1);
    let source = io::read_to_string(&mut file);
    if file.limit() == 0 {
        return Err(ConfigError::TooLarge(path.into()));
    }
    let source = source.map_err(unreadable)?;
    toml::from_str(&source).map_err(|error| {
        let before = source.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let index = before.matches('\n').count();
        let excerpt = source.lines().nth(index).unwrap_or_default().trim_start_matches('\u{feff}');
        ConfigError::Invalid {
            path: path.into(),
            line: index + 1,
            excerpt: text::line(&text::shorten(excerpt.trim(), 60)),
            problem: text::line(error.message()),
        }
    })
}
