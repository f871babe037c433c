//! Which paths of a tree are wanted, and which directories are worth searching for them.

use std::{
    ffi::OsStr,
    fs::Metadata,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use heddle_proto::{ContainerId, text};

use crate::{
    dirs,
    error::{Context, OsResult},
    glob::Glob,
};

#[derive(Default)]
pub struct Selection<'a> {
    globs: Vec<Glob>,
    /// In a work directory: the local directories, into which Heddle's own links lead.
    local_dirs: Option<&'a [PathBuf]>,
    /// In an application's directory: the container whose files are meant.
    container: Option<ContainerId>,
    /// By device and inode.
    hidden: Vec<(u64, u64)>,
}

impl<'a> Selection<'a> {
    pub fn new(globs: &[String], local_dirs: Option<&'a [PathBuf]>) -> OsResult<Self> {
        let compile =
            |glob: &String| Glob::new(glob).doing(format_args!("match '{}'", text::line(glob)));
        let globs = globs.iter().map(compile).collect::<OsResult<_>>()?;
        Ok(Self { globs, local_dirs, ..Self::default() })
    }

    pub fn of_container(self, container: ContainerId) -> Self {
        Self { container: Some(container), ..self }
    }

    pub fn hiding(self, folders: &[PathBuf]) -> Self {
        let found = folders.iter().flat_map(|folder| folder.metadata());
        Self { hidden: found.map(|it| (it.dev(), it.ino())).collect(), ..self }
    }

    pub fn wants_all(&self) -> bool {
        self.globs.is_empty() || self.globs.iter().any(Glob::is_root)
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.globs.iter().any(|glob| glob.matches(path))
    }

    pub fn may_match_below(&self, folder: &Path) -> bool {
        self.globs.iter().any(|glob| glob.may_match_below(folder))
    }

    pub fn leaves_out(&self, path: &Path, metadata: &Metadata, target: Option<&Path>) -> bool {
        self.hidden.contains(&(metadata.dev(), metadata.ino()))
            || metadata.is_dir() && self.is_anothers(path)
            || self.is_heddles(path, target)
    }

    fn is_anothers(&self, folder: &Path) -> bool {
        self.container.zip(folder.to_str()).is_some_and(|(own, name)| {
            name.starts_with(dirs::FILECACHE)
                || name.parse::<ContainerId>().is_ok_and(|it| it != own)
        })
    }

    /// Whether Heddle put this in a work directory, so that no glob means it. Its `tmp` counts too,
    /// unless a glob names it.
    fn is_heddles(&self, path: &Path, target: Option<&Path>) -> bool {
        let Some(local_dirs) = self.local_dirs.filter(|_| !self.globs.is_empty()) else {
            return false;
        };
        let leads_into_cache = |target: &Path| {
            let mut inside = local_dirs.iter().flat_map(|local| target.strip_prefix(local));
            let is_cache = |part: &OsStr| part.as_bytes().starts_with(dirs::FILECACHE.as_bytes());
            inside.any(|inside| inside.iter().any(is_cache))
        };
        let names_tmp = |glob: &Glob| glob.starts_with(dirs::TMP);
        path == Path::new(dirs::SCRIPT)
            || path == Path::new(dirs::OUTPUTS)
            || path == Path::new(dirs::TMP) && !self.globs.iter().any(names_tmp)
            || path.components().count() == 1 && target.is_some_and(leads_into_cache)
    }
}
