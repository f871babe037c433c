//! The files of a chain, and the index that says which of them to read for an application.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use heddle_proto::{ApplicationId, ContainerId, audit::Chain, trust::pem};

/// A file named `<chain>-<sequence of its first record>.jsonl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub chain: Chain,
    pub first: u64,
}

impl Segment {
    /// Each chain's segments, oldest first.
    pub fn list(dir: &Path) -> io::Result<[Vec<Self>; 2]> {
        let names = Chain::BOTH.map(|chain| (chain.to_string(), chain));
        let parse = |name: &str| {
            let (chain, first) = name.strip_suffix(".jsonl")?.split_once('-')?;
            let &(_, chain) = names.iter().find(|(name, _)| name == chain)?;
            Some(Self { chain, first: first.parse().ok()? })
        };
        let mut chains = [Vec::new(), Vec::new()];
        for entry in fs::read_dir(dir)? {
            if let Some(segment) = entry?.file_name().to_str().and_then(parse) {
                chains[segment.chain as usize].push(segment);
            }
        }
        chains.iter_mut().for_each(|segments| segments.sort_unstable());
        Ok(chains)
    }

    pub fn name(self) -> String {
        format!("{}-{:012}.jsonl", self.chain, self.first)
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.name())
    }
}

/// A record's line begins with its container's id, which names it even if the rest is damaged.
pub fn claimed_container(line: &[u8]) -> Option<ContainerId> {
    str::from_utf8(line.split(|&byte| byte == b'"').nth(3)?).ok()?.parse().ok()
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
        pem::write(&Self::path(dir, chain), &serde_json::to_string(&self.0)?, 0o644)
    }

    pub fn may_hold(&self, segment: Segment, application: ApplicationId) -> bool {
        self.0
            .get(&segment.first)
            .is_none_or(|&(lowest, highest)| (lowest..=highest).contains(&application))
    }
}
