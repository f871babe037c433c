//! Sends the files that a job asked to keep, as one compressed tar archive.

use std::{
    io::{self, BufWriter, Read, Write},
    path::Path,
    sync::{Arc, LazyLock},
    time::Duration,
};

use heddle_proto::{
    Bytes, UserName,
    audit::Results,
    v1::{self, deposit_request::Kind as Piece},
};
use tar::{Builder, EntryType, Header};
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

use crate::{
    depot::{self, Depot},
    glob::Glob,
    tenant_files::{Entry, Kind, Root, TenantFiles, Walk},
    threads::{Shares, blocking},
};

/// Before compression. A sparse file would take days to reach a quota.
const MAX_SIZE: Bytes = Bytes::gib(256);
const MAX_ENTRIES: usize = 1_000_000;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// For each user. Each takes a thread, a helper process and a few MiB.
static PACKERS: LazyLock<Shares> = LazyLock::new(|| Shares::new(4));

/// Waits for as long as the scheduler is away. Dropping it ends the transfer.
pub async fn collect(
    files: &TenantFiles,
    depot: &Depot,
    user: &UserName,
    header: Piece,
    root: Option<Root>,
    globs: &[String],
) -> Results {
    let attempt = async || {
        let root = root.clone().ok_or("its node no longer uses its disk")?;
        let turn = Arc::new(PACKERS.turn(user).await);
        let walk = Walk { root, globs: globs.into(), public: false, open: true };
        let listing = files.walk(user, walk).await?;
        let (sender, pieces) = mpsc::channel(2);
        let globs = globs.to_vec();
        let packer = blocking(move || {
            let to = BufWriter::with_capacity(v1::MAX_PIECE, Chunks(sender.clone()));
            match pack(listing, &globs, to) {
                // The deposit has ended, and knows better why.
                Err(_) if sender.is_closed() => Ok(None),
                Err(error) => Err(error.to_string()),
                Ok(stored) => Ok(sender.blocking_send(Piece::End(true)).ok().map(|()| stored)),
            }
        });
        // The connection's own task reads the pieces, and could outlive this one.
        let wanted = Arc::downgrade(&turn);
        let pieces = ReceiverStream::new(pieces).take_while(move |_| wanted.strong_count() > 0);
        let deposited = depot.deposit(header.clone(), pieces).await;
        let packed = packer.await.map_err(|error| error.to_string())??;
        match deposited {
            Ok(()) => Ok(packed),
            Err(status) if depot::is_break(&status) => Ok(None),
            Err(status) => Err(status.message().to_owned()),
        }
    };
    loop {
        match attempt().await {
            Ok(Some(stored)) => return stored,
            Ok(None) => tokio::time::sleep(RETRY_PAUSE).await,
            Err(reason) => return Results::Failed { reason },
        }
    }
}

/// Blocks while the scheduler is slow to take them.
struct Chunks(mpsc::Sender<Piece>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = bytes[..bytes.len().min(v1::MAX_PIECE)].to_vec();
        let length = data.len();
        let sent = self.0.blocking_send(Piece::Chunk(v1::Chunk { data }));
        sent.map(|()| length).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn pack(
    entries: impl Iterator<Item = Result<Entry, String>>,
    globs: &[String],
    to: impl Write,
) -> io::Result<Results> {
    let mut encoder = zstd::Encoder::new(to, depot::COMPRESSION)?;
    encoder.include_checksum(true)?;
    let stored = bundle(entries, globs, &mut encoder)?;
    encoder.finish()?.flush()?;
    Ok(stored)
}

/// Writes the archive, uncompressed.
pub fn bundle(
    entries: impl Iterator<Item = Result<Entry, String>>,
    globs: &[String],
    to: impl Write,
) -> io::Result<Results> {
    let mut archive = Builder::new(to);
    let compiled = globs.iter().filter_map(|given| Some((given, Glob::new(given).ok()?)));
    let mut unmatched: Vec<_> = compiled.filter(|(_, glob)| !glob.is_root()).collect();
    let (mut files, mut bytes) = (0, Bytes(0));
    for (count, entry) in entries.enumerate() {
        let entry = entry.map_err(io::Error::other)?;
        if entry.path == Path::new("") {
            continue;
        }
        files += u64::from(!matches!(entry.kind, Kind::Directory));
        bytes = bytes + Bytes(if matches!(entry.kind, Kind::File(_)) { entry.size } else { 0 });
        if count >= MAX_ENTRIES || bytes > MAX_SIZE {
            let limit = format!("results are limited to {MAX_SIZE} and {MAX_ENTRIES} files");
            return Err(io::Error::other(limit));
        }
        unmatched.retain(|(_, glob)| !glob.matches(&entry.path));
        append(&mut archive, &entry).map_err(|error| {
            io::Error::other(format!("cannot read {}: {error}", entry.path.display()))
        })?;
    }
    archive.finish()?;
    let unmatched_globs = unmatched.into_iter().map(|(glob, _)| glob.clone()).collect();
    Ok(Results::Stored { files, bytes, unmatched_globs })
}

fn append(archive: &mut Builder<impl Write>, entry: &Entry) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_mode(entry.mode & 0o777);
    header.set_mtime(entry.modified.0 / 1_000_000);
    header.set_size(0);
    match &entry.kind {
        Kind::Directory => {
            header.set_entry_type(EntryType::Directory);
            archive.append_data(&mut header, &entry.path, io::empty())
        }
        Kind::Symlink(target) => {
            header.set_entry_type(EntryType::Symlink);
            archive.append_link(&mut header, &entry.path, target)
        }
        Kind::File(file) => {
            header.set_entry_type(EntryType::Regular);
            header.set_size(entry.size);
            let mut content = file.as_ref().ok_or(io::ErrorKind::NotFound)?.take(entry.size);
            archive.append_data(&mut header, &entry.path, &mut content)?;
            (content.limit() == 0).then_some(()).ok_or(io::Error::other("it shrank meanwhile"))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use heddle_proto::Timestamp;

    use super::*;

    fn entry(path: &str, size: u64, kind: Kind) -> Result<Entry, String> {
        let (modified, changed) = (Timestamp(7_000_000), Timestamp(0));
        let (path, mode, inode) = (path.into(), 0o4750, (0, 0));
        Ok(Entry { path, mode, size, disk_bytes: size, modified, changed, inode, kind })
    }

    fn file(content: &str) -> Kind {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file.rewind().unwrap();
        Kind::File(Some(file))
    }

    #[test]
    fn what_matched_is_packed_and_what_did_not_is_named() {
        let long = format!("out/{}", "é".repeat(100));
        let entries = [
            entry("", 4096, Kind::Directory),
            entry("a.csv", 3, file("1,2")),
            entry("out", 4096, Kind::Directory),
            entry(&long, 5, Kind::Symlink("../a.csv".into())),
        ];
        let globs = ["./*.csv", "out/", ".", "*.png"].map(String::from);
        let mut packed = Vec::new();
        assert_eq!(
            pack(entries.into_iter(), &globs, &mut packed).unwrap(),
            Results::Stored { files: 2, bytes: Bytes(3), unmatched_globs: vec!["*.png".into()] }
        );
        let mut archive = tar::Archive::new(zstd::Decoder::new(&packed[..]).unwrap());
        let read = archive.entries().unwrap().map(Result::unwrap).map(|entry| {
            let (path, mode) = (entry.path().unwrap().into_owned(), entry.header().mode().unwrap());
            format!("{} {mode:o} {}", path.display(), io::read_to_string(entry).unwrap())
        });
        assert_eq!(
            read.collect::<Vec<_>>(),
            ["a.csv 750 1,2", "out 750 ", &format!("{long} 750 ")]
        );
    }

    #[test]
    fn an_archive_that_cannot_be_whole_is_an_error() {
        for (entry, said) in [
            (entry("a", 4, file("abc")), "cannot read a: it shrank"),
            (entry("sparse", 1 << 50, file("")), "limited to 256 GiB"),
            (Err("cannot open b".into()), "cannot open b"),
        ] {
            let error = pack([entry].into_iter(), &[], io::sink()).unwrap_err().to_string();
            assert!(error.contains(said), "{error}");
        }
    }
}
