//! `heddle backup`

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result};
use heddle_proto::v1;

use crate::{
    client::{Client, Server},
    link::{Link, refusal},
};

/// Save the scheduler's store and authority while it runs (administrators)
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle backup /srv/backups/heddle.tar

Whoever reads the file can act as any user or node. Uploads, results and aggregated logs are not in
it: they are plain files in the scheduler's depot/, which any tool can copy.")]
pub struct Backup {
    /// The tar archive to write. An older one is replaced only by a whole new one
    file: PathBuf,
}

impl Backup {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect_to_running(server).await?;
        let cannot = || format!("cannot write {}", self.file.display());
        let is_special = fs::metadata(&self.file).is_ok_and(|old| !old.is_file());
        anyhow::ensure!(!is_special, "{} is not a plain file", self.file.display());
        let draft = self.file.with_added_extension(format!("{}.part", std::process::id()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
        let mut file = file.with_context(cannot)?;
        let saved = async {
            let backup =
                client.call_on(Link::admin, async |admin| admin.backup(v1::BackupRequest {}).await);
            let mut chunks = backup.await?;
            while let Some(chunk) = chunks.message().await.map_err(refusal)? {
                file.write_all(&chunk.data).with_context(cannot)?;
            }
            file.sync_all().and_then(|()| fs::rename(&draft, &self.file)).with_context(cannot)
        };
        saved.await.inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}
