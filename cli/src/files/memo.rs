//! Remembers digests between commands, so that a large file is read only when it has changed.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{self, Path, PathBuf},
    time::Duration,
};

use heddle_proto::{Timestamp, v1::UploadHeader};
use sha2::{Digest, Sha256};

use super::content::Content;

/// Two changes that are this far apart have different times, on any file system.
const TICK: Duration = Duration::from_secs(2);

/// The one file that may hold a path's digest. Paths share 4,096 of them, so the cache never needs
/// cleaning. Whatever goes wrong with it costs only another reading.
pub struct Memo(PathBuf);

impl Memo {
    pub fn of(path: &Path) -> Option<Self> {
        let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?;
        let key =
            format!("{:x}", Sha256::digest(path::absolute(path).ok()?.as_os_str().as_bytes()));
        Some(Self(cache.join("heddle/digests-1").join(&key[..3])))
    }

    pub fn recall(&self, content: &Content) -> Option<UploadHeader> {
        let line = fs::read_to_string(&self.0).ok()?;
        let (sha256, size) = line.strip_suffix(&content.fingerprint)?.trim().split_once(' ')?;
        Some(UploadHeader { sha256: sha256.into(), size_bytes: size.parse().ok()? })
    }

    /// Unless the content had only just changed when it was `scanned`: a second change within the
    /// clock's tick would leave the same fingerprint.
    pub fn remember(&self, content: &Content, scanned: Timestamp, header: &UploadHeader) {
        if scanned.since(content.last_changed) > TICK {
            let line = format!("{} {} {}", header.sha256, header.size_bytes, content.fingerprint);
            let dir =
                DirBuilder::new().recursive(true).mode(0o700).create(self.0.with_file_name(""));
            let _ = dir.and_then(|()| fs::write(&self.0, line));
        }
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_kept_only_for_a_file_at_rest_and_only_until_it_changes() {
        let dir = tempfile::tempdir().unwrap();
        let (file, memo) = (dir.path().join("f"), Memo(dir.path().join("cache/slot")));
        let header = UploadHeader { sha256: "ab".repeat(32), size_bytes: 3 };
        fs::write(&file, "one").unwrap();
        let content = Content::scan(&file).unwrap();

        memo.remember(&content, content.last_changed + TICK, &header);
        assert_eq!(memo.recall(&content), None);
        memo.remember(&content, content.last_changed + 2 * TICK, &header);
        assert_eq!(memo.recall(&Content::scan(&file).unwrap()), Some(header));

        fs::write(file.with_extension("new"), "two").unwrap();
        fs::rename(file.with_extension("new"), &file).unwrap();
        assert_eq!(memo.recall(&Content::scan(&file).unwrap()), None);
    }
}
