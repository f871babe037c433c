//! Copies of the store in the shared place, from which a standby begins.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use heddle_proto::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    DepotError, Result,
    archive::{Archive, WINDOW},
    directory::Directory,
    local_directory,
};
use crate::{
    Config,
    store::{Blob, Mark, Store},
};

/// Below `state_dir`. It holds the one that is on its way, in either direction.
const STAGING: &str = "snapshot";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// The store's, which names its folder.
    pub identity: u64,
    pub mark: Mark,
    blob: Blob,
    size: u64,
    sha256: String,
}

pub struct Snapshots {
    config: Arc<Config>,
    identity: u64,
    archive: Archive,
    staging: Directory,
}

fn shared(archive: Option<Archive>) -> Result<Archive> {
    archive.ok_or_else(|| DepotError::Settings("set depot.shared_dir or depot.shared_s3".into()))
}

impl Snapshots {
    pub fn new(config: &Config, identity: u64) -> Result<Self> {
        let folder = format!("heddle-{identity:016x}-snapshots");
        Ok(Self {
            config: Arc::new(config.clone()),
            identity,
            archive: shared(Archive::in_folder(&config.depot, folder)?)?,
            staging: Directory::new(config.state_dir.join(STAGING)),
        })
    }

    pub async fn take(&self, store: &Store) -> Result<Snapshot> {
        let blob = Blob { archived: true, run: Timestamp::now().0, number: fastrand::u64(..) };
        let (store, config, identity) = (store.clone(), self.config.clone(), self.identity);
        let copy = move |staging: &Directory| -> io::Result<Snapshot> {
            let path = staging.file(blob);
            stage(staging, blob)?;
            let copied = store.copy_to(&path).and_then(|()| Store::open(&path, &config)?.mark());
            let mark = copied.map_err(io::Error::other)?;
            let (size, sha256) = digest(staging, blob)?;
            Ok(Snapshot { identity, mark, blob, size, sha256 })
        };
        let snapshot = self.staging.run(copy).await?;
        let put = self.archive.put(&self.staging, blob).await;
        self.staging.run(move |staging| staging.remove(blob)).await?;
        put.map(|()| snapshot)
    }

    /// Gives it as a store, and the path from which to move that into place.
    pub async fn fetch(&self, snapshot: &Snapshot) -> Result<(Store, PathBuf)> {
        let Snapshot { blob, size, sha256, .. } = snapshot.clone();
        let mut file = self.staging.run(move |staging| stage(staging, blob)).await?;
        for start in (0..size).step_by(WINDOW as usize) {
            let bytes = self.archive.get(blob, start..size.min(start + WINDOW)).await?;
            file = self.staging.run(move |_| file.write_all(&bytes).map(|()| file)).await?;
        }
        let config = self.config.clone();
        let open = move |staging: &Directory| {
            if digest(staging, blob)? != (size, sha256) {
                return Err(io::Error::other("the snapshot in the shared place is damaged"));
            }
            staging.seal(&file)?;
            let path = staging.file(blob);
            Ok((Store::open(&path, &config).map_err(io::Error::other)?, path))
        };
        self.staging.run(open).await
    }

    pub async fn all_but(&self, kept: &Snapshot) -> Result<Vec<Blob>> {
        Ok(self.archive.list().await?.into_iter().filter(|&blob| blob != kept.blob).collect())
    }

    pub async fn remove(&self, blob: Blob) -> Result<()> {
        self.archive.remove(blob).await
    }

    /// Moves to the shared place what a scheduler kept on its own disk while it ran alone.
    pub async fn share_depot(&self, store: &Store) -> Result<()> {
        let archive = shared(Archive::new(&self.config.depot, self.identity)?)?;
        let (local, store) = (local_directory(&self.config), store.clone());
        let blobs = local.run(|local| local.list(false)).await?;
        for &blob in &blobs {
            if store.leftovers(vec![blob])?.is_empty() {
                // An earlier try may have left half a copy.
                archive.remove(blob).await?;
                archive.put(&local, blob).await?;
            }
        }
        let blobs = blobs.into_iter().collect();
        local.run(move |_| store.mark_archived(&blobs).map_err(io::Error::other)).await
    }
}

/// Makes an empty file, in place of whatever an earlier try left.
fn stage(staging: &Directory, blob: Blob) -> io::Result<File> {
    for old in staging.list(true)? {
        fs::remove_file(staging.file(old))?;
    }
    staging.create(blob)
}

fn digest(staging: &Directory, blob: Blob) -> io::Result<(u64, String)> {
    let mut hasher = Sha256::new();
    let size = io::copy(&mut File::open(staging.file(blob))?, &mut hasher)?;
    Ok((size, format!("{:x}", hasher.finalize())))
}
