//! What Heddle has released, and the checks that hold later versions to it: docs/compatibility.md.
//!
//! Tests compare the code with committed files. Under `cargo xtask snapshot` they write them.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod facts;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

pub use facts::{Facts, breaches};

const ADVICE: &str = "run `cargo xtask snapshot`";

fn is_writing() -> bool {
    env::var_os("HEDDLE_SNAPSHOT").is_some()
}

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Holds a generated file to `text`.
#[track_caller]
pub fn generated(path: &str, text: &str) {
    let file = in_checkout(path);
    if fs::read_to_string(&file).is_ok_and(|old| old == text) {
        return;
    }
    assert!(is_writing(), "{path} is out of date: {ADVICE}");
    fs::create_dir_all(file.with_file_name("")).unwrap();
    fs::write(file, text).unwrap();
}

/// Holds a surface to what was released. Not even `cargo xtask snapshot` accepts a breach.
#[track_caller]
pub fn surface(name: &str, facts: &Facts) {
    let path = format!("compat/surfaces/{name}.txt");
    let released = fs::read_to_string(in_checkout(&path)).unwrap_or_default();
    let broken = breaches(&released.lines().map(String::from).collect(), facts);
    assert!(broken.is_empty(), "this breaks what {path} promises:\n{}", broken.join("\n"));
    assert!(!facts.is_empty(), "nothing was found for {path}");
    // An addition that went unrecorded could be released, and then removed unnoticed.
    generated(&path, &facts.iter().flat_map(|fact| [fact, "\n"]).collect::<String>());
}

/// Every version's sample of that name. Only this version's is ever written, and only once.
#[track_caller]
pub fn samples(name: &str, write: impl FnOnce() -> Vec<u8>) -> Vec<PathBuf> {
    let all = in_checkout("compat/samples");
    let newest = all.join(env!("CARGO_PKG_VERSION")).join(name);
    if !newest.exists() {
        assert!(is_writing(), "{} is missing: {ADVICE}", newest.display());
        let sample = write();
        fs::create_dir_all(newest.with_file_name("")).unwrap();
        fs::write(newest, sample).unwrap();
    }
    fs::read_dir(all).unwrap().map(|version| version.unwrap().path().join(name)).collect()
}
