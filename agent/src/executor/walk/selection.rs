//! Which paths of a tree are wanted, and which directories are worth searching for them.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use heddle_proto::text;

use crate::{
    dirs,
    error::{Context, OsResult},
};

pub struct Selection<'a> {
    globs: Vec<Glob>,
    /// In a work directory: the local directories, into which Heddle's own links lead.
    local_dirs: Option<&'a [PathBuf]>,
}

struct Glob {
    matcher: GlobMatcher,
    /// Its leading components that hold no wildcard.
    fixed: PathBuf,
    /// The most components that a match can have.
    depth: usize,
}

impl Glob {
    fn new(given: &str) -> OsResult<Self> {
        let parts: Vec<_> = given.split('/').filter(|part| !["", "."].contains(part)).collect();
        let glob = GlobBuilder::new(&parts.join("/")).literal_separator(true).build();
        let is_fixed = |part: &&&str| !part.contains(['*', '?', '[', '{', '\\']);
        Ok(Self {
            matcher: glob.doing(format_args!("match '{}'", text::line(given)))?.compile_matcher(),
            fixed: parts.iter().take_while(is_fixed).collect(),
            depth: if given.contains("**") { usize::MAX } else { parts.len() },
        })
    }
}

impl<'a> Selection<'a> {
    pub fn new(globs: &[String], local_dirs: Option<&'a [PathBuf]>) -> OsResult<Self> {
        let globs = globs.iter().map(|glob| Glob::new(glob)).collect::<OsResult<_>>()?;
        Ok(Self { globs, local_dirs })
    }

    pub fn wants_all(&self) -> bool {
        self.globs.is_empty() || self.globs.iter().any(|glob| glob.depth == 0)
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.globs.iter().any(|glob| glob.matcher.is_match(path))
    }

    pub fn may_match_below(&self, folder: &Path) -> bool {
        self.globs.iter().any(|glob| {
            folder.components().count() < glob.depth
                && (folder.starts_with(&glob.fixed) || glob.fixed.starts_with(folder))
        })
    }

    /// Whether Heddle put this in a work directory. Its `tmp` counts too, when there are globs and
    /// none of them names it.
    pub fn is_heddles(&self, path: &Path, target: Option<&Path>) -> bool {
        let Some(local_dirs) = self.local_dirs else { return false };
        let leads_into_cache = |target: &Path| {
            let mut inside = local_dirs.iter().flat_map(|local| target.strip_prefix(local));
            inside.any(|inside| inside.iter().any(|part| part == dirs::FILECACHE))
        };
        let names_tmp = |glob: &Glob| glob.fixed.starts_with(dirs::TMP);
        path == Path::new(dirs::SCRIPT)
            || path == Path::new(dirs::TMP)
                && !self.globs.is_empty()
                && !self.globs.iter().any(names_tmp)
            || path.components().count() == 1 && target.is_some_and(leads_into_cache)
    }
}
