//! Brings the files of a job's tasks into one folder, where none may replace another's.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use heddle_proto::v1;
use heddle_report::dag::{Graph, TaskName};
use walkdir::WalkDir;

use super::{fetch, owner, unpack};
use crate::{client::Client, console, report::Attempt};

pub struct Harvest {
    dir: PathBuf,
    /// The paths that earlier tasks have taken, as hashes.
    taken: HashSet<u64>,
    hasher: RandomState,
    has_clashed: bool,
    pub is_whole: bool,
    /// How many tasks had files.
    count: u64,
}

impl Harvest {
    pub fn new(dir: PathBuf) -> Self {
        let (taken, hasher) = Default::default();
        Self { dir, taken, hasher, has_clashed: false, is_whole: true, count: 0 }
    }

    /// Whether no task so far had any file.
    pub fn is_barren(&self) -> bool {
        self.count == 0 && self.is_whole
    }

    /// One task's trouble is told, and does not stop the others'.
    pub async fn gather(&mut self, client: &Client, graph: Graph<'_>, result: &v1::TaskResult) {
        let task = graph.task(Attempt::of(result).index);
        if let Err(error) = self.take(client, result, task).await {
            console::note(format_args!("the results of {task} did not arrive: {error:#}"));
            self.is_whole = false;
        }
    }

    async fn take(
        &mut self,
        client: &Client,
        result: &v1::TaskResult,
        task: TaskName<'_>,
    ) -> Result<()> {
        let Some(end) = &result.end else { return Ok(()) };
        if end.results.is_empty() && !end.results_deposited {
            ensure!(!result.trimmed, "they have made room for newer ones");
            return Ok(());
        }
        let stage = unpack::stage(&self.dir)?;
        if end.results_deposited {
            fetch(client, result.container.parse()?, end.number, stage.path()).await?;
        } else {
            unpack::extract(&end.results[..], stage.path(), &self.dir)?;
        }
        let dir = self.place(stage.path(), task)?;
        self.count += 1;
        unpack::merge(stage.path(), &dir)
    }

    fn place(&mut self, stage: &Path, task: TaskName) -> Result<PathBuf> {
        let files = WalkDir::new(stage).into_iter().flatten().filter(|it| !it.file_type().is_dir());
        let hash =
            |file: walkdir::DirEntry| self.hasher.hash_one(file.path().strip_prefix(stage).ok());
        let paths: Vec<_> = files.map(hash).collect();
        if !paths.iter().any(|path| self.taken.contains(path)) {
            self.taken.extend(paths);
            return Ok(self.dir.clone());
        }
        let stem = task.vertex.unwrap_or("task");
        if !std::mem::replace(&mut self.has_clashed, true) {
            console::note(format_args!(
                "several tasks' files have one name, so later ones go to folders called {stem}-INDEX: \
                 name each after its item or $HEDDLE_TASK_INDEX"
            ));
        }
        let apart = self.dir.join(format!("{stem}-{}", task.index));
        owner::make_folders(&apart)?;
        Ok(apart)
    }
}
