//! The files that a vertex has a task for.

use std::{
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet};
use heddle_proto::text;

use crate::{console, files};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// Each pattern is a URL, a file, a directory or a glob. What one matches is sorted by name.
pub fn expand(patterns: &[String]) -> Result<Vec<Vec<u8>>> {
    let mut all = Vec::new();
    for pattern in patterns {
        let (path, shown) = (Path::new(pattern), text::shorten(pattern, 200));
        if files::is_url(pattern.as_bytes()) || path.is_file() {
            all.push(pattern.clone().into_bytes());
            continue;
        }
        let found = if path.is_dir() {
            below(path, "*")
        } else {
            let first = pattern.find(WILDCARDS);
            let first = first.with_context(|| format!("there is no file or directory {shown}"))?;
            let (dir, glob) = pattern.split_at(pattern[..first].rfind('/').map_or(0, |at| at + 1));
            below(Path::new(dir), glob)
        };
        let found = found.with_context(|| format!("cannot list {shown}"))?;
        if found.is_empty() {
            console::note(format_args!("no file matches {shown}"));
        }
        all.extend(found.into_iter().map(|path| path.into_os_string().into_vec()));
    }
    Ok(all)
}

/// As in a shell, a name that begins with a dot has to be asked for.
fn below(dir: &Path, glob: &str) -> Result<Vec<PathBuf>> {
    // A set of one, since `compile_matcher` panics on a glob that is too intricate.
    let matcher = GlobSet::new([GlobBuilder::new(glob).literal_separator(true).build()?])?;
    let depth = if glob.contains("**") { usize::MAX } else { glob.split('/').count() };
    let wants_hidden = glob.split('/').any(|part| part.starts_with('.'));
    let root = Path::new(".").join(dir);
    ensure!(root.is_dir(), "{} is not a directory", dir.display());
    let walk = walkdir::WalkDir::new(&root).min_depth(1).max_depth(depth).sort_by_file_name();
    let is_shown = |it: &walkdir::DirEntry| {
        wants_hidden || !it.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut found = Vec::new();
    for entry in walk.follow_links(true).into_iter().filter_entry(is_shown) {
        let path = match &entry {
            Ok(entry) => entry.path(),
            Err(error) => error.path().unwrap_or(&root),
        };
        let name = path.strip_prefix(&root)?.to_owned();
        // A broken link beside the inputs does no harm, but a folder that cannot be read may hide some.
        if (matcher.is_match(&name) || path.is_dir()) && entry?.file_type().is_file() {
            found.push(dir.join(name));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_pattern_is_read_as_a_shell_would() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("in/deep")).unwrap();
        for name in ["in/b.txt", "in/a[1].txt", "in/.hidden.txt", "in/c.csv", "in/deep/d.txt"] {
            fs::write(dir.path().join(name), "").unwrap();
        }
        symlink("nowhere", dir.path().join("broken")).unwrap();
        let root = format!("{}/", dir.path().display());
        let names = |pattern: &str| {
            let found = expand(&[format!("{root}{pattern}")])?.join(&b' ');
            anyhow::Ok(String::from_utf8(found)?.replace(&root, ""))
        };
        for (pattern, expected) in [
            ("in", "in/a[1].txt in/b.txt in/c.csv"),
            ("in/a[1].txt", "in/a[1].txt"),
            ("*/*.txt", "in/a[1].txt in/b.txt"),
            ("**/[bd].txt", "in/b.txt in/deep/d.txt"),
            ("in/.*", "in/.hidden.txt"),
            ("in/*.png", ""),
        ] {
            assert_eq!(names(pattern).unwrap(), expected, "{pattern}");
        }
        let intricate = format!("{}a{}", "{b,*c".repeat(90), "}".repeat(90));
        assert!(
            ["in/z.txt", "out/*", "in/[", "b*", &intricate].iter().all(|bad| names(bad).is_err())
        );
    }
}
