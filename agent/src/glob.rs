//! What a glob means, both to the helper that searches by it and to the report of what it missed.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobSet};

pub struct Glob {
    /// `None` if it has no wildcard, since compiling one is slow beside a short task.
    matcher: Option<GlobSet>,
    /// Its leading components that hold no wildcard.
    fixed: PathBuf,
    /// The most components that a match can have.
    depth: usize,
    /// The most of them that can begin with a dot. As in a shell, no wildcard stands for one.
    dots: usize,
}

impl Glob {
    pub fn new(given: &str) -> Result<Self, globset::Error> {
        let parts: Vec<_> = given.split('/').filter(|part| !["", "."].contains(part)).collect();
        let whole = parts.join("/");
        let is_fixed = |part: &&&str| !part.contains(['*', '?', '[', '{', '\\']);
        let glob = GlobBuilder::new(&whole).literal_separator(true).build()?;
        // A set of one, since `compile_matcher` panics on a glob that is too intricate.
        let matcher = parts.iter().any(|part| !is_fixed(&part)).then(|| GlobSet::new([glob]));
        Ok(Self {
            matcher: matcher.transpose()?,
            fixed: parts.iter().take_while(is_fixed).collect(),
            depth: if given.contains("**") { usize::MAX } else { parts.len() },
            dots: spelled_dots(&whole),
        })
    }

    /// Whether it means the root itself.
    pub fn is_root(&self) -> bool {
        self.depth == 0
    }

    pub fn starts_with(&self, folder: &str) -> bool {
        self.fixed.starts_with(folder)
    }

    pub fn matches(&self, path: &Path) -> bool {
        let Some(matcher) = &self.matcher else { return path == self.fixed };
        self.spells_dots_of(path) && matcher.is_match(path)
    }

    pub fn may_match_below(&self, folder: &Path) -> bool {
        folder.components().count() < self.depth
            && self.spells_dots_of(folder)
            && (folder.starts_with(&self.fixed) || self.fixed.starts_with(folder))
    }

    fn spells_dots_of(&self, path: &Path) -> bool {
        path.iter().filter(|name| name.as_bytes().starts_with(b".")).count() <= self.dots
    }
}

/// How many dots stand at the start of a name. Those of all the alternatives in braces count.
fn spelled_dots(glob: &str) -> usize {
    let (mut dots, mut at_start, mut braces) = (0, true, Vec::new());
    for letter in glob.chars() {
        dots += usize::from(at_start && letter == '.');
        match letter {
            '\\' => {}
            '{' => braces.push(at_start),
            ',' => at_start = braces.last() == Some(&true),
            '}' => at_start &= braces.pop().is_some(),
            _ => at_start = letter == '/',
        }
    }
    dots
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wildcard_matches_a_leading_dot() {
        let paths = ["a.csv", ".csv", ".d/a.csv", ".d/.e", "d/.e"];
        for (glob, expected) in [
            ("*", &["a.csv"][..]),
            ("?csv", &[]),
            ("./*{.csv,.txt}", &["a.csv"]),
            ("**/*.csv", &["a.csv"]),
            (".*", &[".csv"]),
            (".d/*", &[".d/a.csv"]),
            ("**/.e", &["d/.e"]),
            ("{d,.d}/.e", &[".d/.e", "d/.e"]),
        ] {
            let compiled = Glob::new(glob).unwrap();
            let matched = paths.into_iter().filter(|path| compiled.matches(Path::new(path)));
            assert_eq!(matched.collect::<Vec<_>>(), expected, "{glob}");
        }
    }

    #[test]
    fn a_glob_that_is_too_intricate_is_an_error() {
        assert!(Glob::new(&format!("{}a{}", "{b,*c".repeat(90), "}".repeat(90))).is_err());
    }
}
