//! What programs and stored data rely on, compared with compat/surfaces/.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod flags;
mod forms;
mod python;
mod wire;

use std::fs;

use heddle_compat::{Facts, breaches, in_checkout, surface};
use walkdir::WalkDir;

/// The path and text of each Rust file below these, less its tests.
fn sources(folders: &[&str]) -> Vec<(String, String)> {
    let entries = folders.iter().flat_map(|folder| WalkDir::new(in_checkout(folder)));
    let read = |entry: walkdir::Result<walkdir::DirEntry>| {
        let file = entry.unwrap().into_path();
        let path = file.strip_prefix(in_checkout("")).unwrap().to_str()?.to_owned();
        (path.ends_with(".rs") && !path.contains("tests")).then(|| {
            let text = fs::read_to_string(&file).unwrap();
            (path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())
        })
    };
    entries.filter_map(read).collect()
}

/// Replaces some text in `original`, which must cause a breach with those words, or else none.
#[track_caller]
fn try_edits(original: &str, facts: impl Fn(&str) -> Facts, edits: &[(&str, &str, Option<&str>)]) {
    for &(from, to, breach) in edits {
        assert!(original.contains(from), "{from}");
        let broken = breaches(&facts(original), &facts(&original.replace(from, to))).join("\n");
        let is_right = breach.map_or(broken.is_empty(), |words| broken.contains(words));
        assert!(is_right, "from '{from}' to '{to}' gives: {broken}");
    }
}

/// An end-to-end test holds that page to what the daemons serve.
#[test]
fn metrics_are_kept() {
    let page = fs::read_to_string(in_checkout("docs/reference/metrics.md")).unwrap();
    let metric = |row: &str| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().replace('`', "")).collect();
        format!("{} is a {} by [{}]", cells[1], cells[2], cells[3])
    };
    surface("metrics", &page.lines().filter(|it| it.starts_with("| `")).map(metric).collect());
}

#[test]
fn variables_are_kept() {
    let mut facts = Facts::new();
    for (_, text) in sources(&["agent/src", "cli/src", "proto/src", "scheduler/src"]) {
        for rest in text.split("\"HEDDLE_").skip(1) {
            let name = rest.split(|c: char| !c.is_ascii_uppercase() && c != '_').next().unwrap();
            facts.extend((!name.is_empty()).then(|| format!("HEDDLE_{name}")));
        }
    }
    surface("variables", &facts);
}
