//! Reads one part, a piece at a time. Once a local one is open, it outlasts its removal.

use std::{
    fs::File,
    io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom},
    sync::Arc,
};

use heddle_proto::v1::MAX_PIECE;
use sha2::{Digest, Sha256};

use super::{
    Depot, DepotError, Result,
    archive::{Archive, WINDOW},
    directory::Directory,
};
use crate::store::{Blob, Part, Thing};

type Source = Box<dyn Read + Send + Sync>;

pub struct Reader {
    /// Where the next piece begins.
    pub offset: u64,
    /// Where the part ends.
    pub end: u64,
    source: Source,
    remote: Option<Remote>,
    /// For an upload, the hash so far and what it must come to.
    check: Option<(Sha256, String)>,
    local: Directory,
}

/// An archived blob that may be too large to hold, so that the source has a window of it.
struct Remote {
    archive: Arc<Archive>,
    blob: Blob,
    window_end: u64,
}

impl Depot {
    /// Opens the last part of that name to begin at or before `offset`, if there is one.
    pub async fn open(
        self: &Arc<Self>,
        thing: &Thing,
        name: &[u8],
        offset: u64,
    ) -> Result<Option<Reader>> {
        let mut failed: Option<(Part, DepotError)> = None;
        loop {
            let (wanted, name) = (thing.clone(), name.to_vec());
            let found =
                self.blocking(move |depot| Ok(depot.store.part_at(&wanted, &name, offset)?));
            let Some(part) = found.await? else { return Ok(None) };
            // A part that was replaced between the look-up and the opening deserves another try.
            if let Some((_, error)) = failed.filter(|(tried, _)| *tried == part) {
                return Err(error);
            }
            match self.source(thing, &part, offset).await {
                Ok((source, remote)) => {
                    let check = match thing {
                        Thing::Upload { sha256, .. } if offset == 0 => {
                            Some((Sha256::new(), sha256.clone()))
                        }
                        _ => None,
                    };
                    let local = self.local.clone();
                    return Ok(Some(Reader {
                        offset,
                        end: part.end(),
                        source,
                        remote,
                        check,
                        local,
                    }));
                }
                Err(error) => failed = Some((part, missing_is_damage(error))),
            }
        }
    }

    async fn source(
        &self,
        thing: &Thing,
        part: &Part,
        offset: u64,
    ) -> Result<(Source, Option<Remote>)> {
        if offset >= part.end() {
            return Ok((Box::new(io::empty()), None));
        }
        let (blob, skip) = (part.blob, offset - part.offset);
        let is_compressed = matches!(thing, Thing::Logs(_));
        let fetched = match blob.archived.then(|| self.archive().cloned()).transpose()? {
            Some(archive) if is_compressed => Some(archive.get(blob, 0..part.size).await?),
            Some(archive) => {
                let remote = Remote { archive, blob, window_end: offset };
                return Ok((Box::new(io::empty()), Some(remote)));
            }
            None => None,
        };
        let open = move |local: &Directory| -> io::Result<Source> {
            match fetched {
                Some(bytes) => decompress(Cursor::new(bytes), skip),
                None if is_compressed => decompress(File::open(local.file(blob))?, skip),
                None => {
                    let mut file = File::open(local.file(blob))?;
                    file.seek(SeekFrom::Start(skip))?;
                    Ok(Box::new(file))
                }
            }
        };
        Ok((self.local.run(open).await?, None))
    }
}

/// As after a restore of the store alone.
fn missing_is_damage(error: DepotError) -> DepotError {
    match error {
        DepotError::Directory { error, .. } if error.kind() == ErrorKind::NotFound => {
            DepotError::Damaged(io::Error::other("its file is gone"))
        }
        other => other,
    }
}

fn decompress(frame: impl Read + Send + Sync + 'static, skip: u64) -> io::Result<Source> {
    let mut decoder = zstd::Decoder::new(frame)?;
    io::copy(&mut decoder.by_ref().take(skip), &mut io::sink())?;
    Ok(Box::new(decoder))
}

impl Reader {
    pub fn is_done(&self) -> bool {
        self.offset >= self.end
    }

    /// The next piece, and the reader of the rest. A damaged upload never yields its last piece.
    pub async fn next(mut self) -> Result<(Vec<u8>, Self)> {
        if let Some(remote) = &mut self.remote
            && remote.window_end <= self.offset
        {
            remote.window_end = self.end.min(self.offset + WINDOW);
            let window = remote.archive.get(remote.blob, self.offset..remote.window_end).await;
            self.source = Box::new(Cursor::new(window.map_err(missing_is_damage)?));
        }
        let local = self.local.clone();
        let read = local.run(move |_| Ok(self.read().map(|piece| (piece, self))));
        read.await?.map_err(DepotError::Damaged)
    }

    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut piece =
            vec![0; self.end.saturating_sub(self.offset).min(MAX_PIECE as u64) as usize];
        self.source.read_exact(&mut piece)?;
        self.offset += piece.len() as u64;
        if let Some((hasher, sha256)) = &mut self.check {
            hasher.update(&piece);
            if self.offset >= self.end && format!("{:x}", hasher.clone().finalize()) != *sha256 {
                return Err(io::Error::new(ErrorKind::InvalidData, "its SHA-256 has changed"));
            }
        }
        Ok(piece)
    }
}
