//! The files of a chain, and the index that says which of them to read for an application.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use heddle_proto::{ApplicationId, audit::Chain};

/// A file named `<chain>-<sequence of its first record>.jsonl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub chain: Chain,
    pub first: u64,
}

impl Segment {
    /// A chain's segments, oldest first.
    pub fn list(dir: &Path, chain: Chain) -> io::Result<Vec<Self>> {
        let prefix = format!("{chain}-");
        let parse = |name: &str| {
            Some(Self {
                chain,
                first: name.strip_prefix(&prefix)?.strip_suffix(".jsonl")?.parse().ok()?,
            })
        };
        let mut segments = Vec::new();
        for entry in fs::read_dir(dir)? {
            segments.extend(entry?.file_name().to_str().and_then(parse));
        }
        segments.sort();
        Ok(segments)
    }

    pub fn name(self) -> String {
        format!("{}-{:012}.jsonl", self.chain, self.first)
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.name())
    }
}

/// The lowest and highest application in each closed segment, by the segment's first record.
/// It only saves time: a segment that it does not know is simply read.
#[derive(Default)]
pub struct Index(pub BTreeMap<u64, (ApplicationId, ApplicationId)>);

impl Index {
    fn path(dir: &Path, chain: Chain) -> PathBuf {
        dir.join(format!("{chain}.index"))
    }

    pub fn load(dir: &Path, chain: Chain) -> Self {
        Self(
            fs::read(Self::path(dir, chain))
                .ok()
                .and_then(|bytes| serde_json::from_slice(&bytes).ok())
                .unwrap_or_default(),
        )
    }

    pub fn save(&self, dir: &Path, chain: Chain) -> io::Result<()> {
        fs::write(Self::path(dir, chain), serde_json::to_vec(&self.0)?)
    }

    pub fn may_hold(&self, segment: Segment, application: ApplicationId) -> bool {
        self.0
            .get(&segment.first)
            .is_none_or(|&(lowest, highest)| (lowest..=highest).contains(&application))
    }
}
