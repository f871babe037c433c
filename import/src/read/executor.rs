//! container-executor.cfg: `key=value` lines, `#` comments, and sections such as `[docker]`.

use std::{path::Path, sync::Arc};

use super::{Input, MAX_SETTINGS, at_most};
use crate::{
    Error, Place,
    ledger::{Entry, Key, Scope},
};

/// One of these begins a line in any such file.
const SIGNS: &[&str] = &[
    "yarn.nodemanager.",
    "min.user.id",
    "banned.users",
    "allowed.system.users",
    "feature.",
    "module.enabled",
];

pub fn enter(path: &Path, text: &str, input: &mut Input) -> Result<(), Error> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let is_sign = |line: &str| SIGNS.iter().any(|sign| line.to_lowercase().starts_with(sign));
    if !lines.clone().any(|line| line.contains('=') && is_sign(line)) {
        return Err(Error::Unrecognised(path.into()));
    }
    at_most(MAX_SETTINGS, "lines", lines.clone().count(), path)?;
    input.given.executor = true;
    let (file, mut section) = (Arc::from(path), "");
    for (line, text) in (1..).zip(lines).filter(|(_, text)| !text.is_empty()) {
        let (place, scope) = (Place { file: Arc::clone(&file), line }, Scope::Executor);
        if let Some((name, value)) = text.split_once('=') {
            let key = Key { scope, name: format!("{section}{}", name.trim()) };
            // The executor takes the first of two.
            input.ledger.enter(Entry::new(key, value.trim(), &place), true);
        } else if text.starts_with('[') && text.ends_with(']') && text.len() <= 64 {
            section = text;
        } else {
            input.ledger.reject(scope, "(a line)".into(), &place, "it is not like key=value");
        }
    }
    Ok(())
}
