//! Keeps a scheduler that has been replaced from commanding this node.

use std::{fs, io, path::Path};

use heddle_proto::trust::pem;

/// A store changes only with a restore or a new cluster.
const STORES: usize = 16;

/// The highest epoch seen from each of the latest stores, the latest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fence(Vec<(u64, u32)>);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it has been replaced: its epoch is {offered}, and this node has served epoch {highest}")]
pub struct Deposed {
    offered: u32,
    highest: u32,
}

impl Fence {
    pub fn load(file: &Path) -> Self {
        let entry = |line: &str| {
            let (store, epoch) = line.split_once(' ')?;
            Some((store.parse().ok()?, epoch.parse().ok()?))
        };
        let text = fs::read_to_string(file).unwrap_or_default();
        Self(text.lines().filter_map(entry).take(STORES).collect())
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        let text: String =
            self.0.iter().map(|(store, epoch)| format!("{store} {epoch}\n")).collect();
        pem::write(file, &text, 0o600)
    }

    /// The fence that holds once this scheduler has been obeyed.
    pub fn admit(&self, store: u64, epoch: u32) -> Result<Self, Deposed> {
        if let Some(&(_, highest)) = self.0.iter().find(|seen| seen.0 == store && seen.1 > epoch) {
            return Err(Deposed { offered: epoch, highest });
        }
        let others = self.0.iter().copied().filter(|seen| seen.0 != store);
        Ok(Self([(store, epoch)].into_iter().chain(others).take(STORES).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_never_goes_back_within_a_store() {
        let fence = Fence::default().admit(7, 3).unwrap().admit(8, 0).unwrap();
        let dir = tempfile::tempdir().unwrap();
        fence.save(&dir.path().join("epochs")).unwrap();
        let fence = Fence::load(&dir.path().join("epochs"));

        assert_eq!(fence.admit(7, 2), Err(Deposed { offered: 2, highest: 3 }));
        assert!(fence.admit(7, 3).is_ok() && fence.admit(9, 0).is_ok());
        assert!(fence.admit(7, 4).unwrap().admit(7, 3).is_err());
    }
}
