//! The node's parcels, in `shuffle/<application>/` of each local directory.
//!
//! Keepers write the small ones there themselves, so the disks are the only record of what is held.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
    vec,
};

use heddle_proto::{
    ApplicationId, Bytes,
    v1::{self, partition_piece::End},
};
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::{
    dirs::{self, Disk, Disks},
    parcel::{self, Consignment, Reader, Writer},
    tenant_files::{Entry, Kind},
    threads::{in_background, lock},
};

/// The most partitions in one request.
pub const MAX_ASKED: usize = 1024;
pub const DAMAGED: &str = "a partition is damaged";
/// The file that holds the SHA-256 of an application's secret.
const DIGEST: &str = "digest";

pub struct Store {
    disks: Arc<Disks>,
    max_size: Bytes,
    held: Mutex<HashMap<ApplicationId, Holding>>,
}

#[derive(Clone, Copy, Default)]
pub struct Holding {
    /// `None` if a crash has left none.
    digest: Option<[u8; 32]>,
    size: Bytes,
    /// When `size` may next be measured.
    fresh_until: Option<Instant>,
}

impl Store {
    pub fn open(disks: Arc<Disks>, max_size: Bytes) -> Self {
        let mut held = HashMap::<_, Holding>::new();
        let folders = disks.local.iter().flat_map(|disk| fs::read_dir(disk.at(dirs::SHUFFLE)));
        for folder in folders.flatten().flatten() {
            let Some(Ok(owner)) = folder.file_name().to_str().map(str::parse) else { continue };
            let digest =
                fs::read(folder.path().join(DIGEST)).ok().and_then(|it| it.try_into().ok());
            let holding = held.entry(owner).or_default();
            holding.digest = holding.digest.or(digest);
        }
        Self { disks, max_size, held: held.into() }
    }

    pub fn holding(&self, owner: ApplicationId) -> Option<Holding> {
        lock(&self.held).get(&owner).copied()
    }

    pub fn applications(&self) -> Vec<ApplicationId> {
        lock(&self.held).keys().copied().collect()
    }

    /// Makes its folder on each disk that works.
    pub fn admit(&self, owner: ApplicationId, secret: &[u8]) -> io::Result<()> {
        let digest: [u8; 32] = Sha256::digest(secret).into();
        lock(&self.held).entry(owner).or_default().digest = Some(digest);
        let admit = |disk| {
            dirs::make_parcels(disk, owner)?;
            let file = disk.at(dirs::parcels(owner).join(DIGEST));
            if fs::read(&file).is_ok_and(|it| it == digest) {
                Ok(())
            } else {
                fs::write(file, digest)
            }
        };
        self.disks.local.iter().map(admit).reduce(Result::or).unwrap_or(Ok(()))
    }

    pub fn remove(&self, owner: ApplicationId) {
        lock(&self.held).remove(&owner);
        for disk in &self.disks.local {
            let removed = fs::remove_dir_all(disk.at(dirs::parcels(owner)));
            // An attempt that was outrun has just sealed a parcel. What is held is asked about again.
            if removed.is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty) {
                lock(&self.held).entry(owner).or_default();
            }
        }
    }

    /// Counts `size` against the application's limit, if it fits.
    pub fn charge(&self, owner: ApplicationId, size: Bytes) -> Result<(), String> {
        let (mut held, limit) = (lock(&self.held), self.max_size);
        let Some(holding) = held.get_mut(&owner) else { return Ok(()) };
        let total = holding.size.0.checked_add(size.0).map(Bytes).filter(|total| *total <= limit);
        let rule = || format!("its job's partitions passed the node's limit of {limit}");
        holding.size = total.ok_or_else(rule)?;
        Ok(())
    }

    /// Takes in what keepers have written, at most each second, and never for long in all.
    pub fn remeasure(self: &Arc<Self>, owner: ApplicationId) {
        let (now, store) = (Instant::now(), Arc::clone(self));
        match lock(&self.held).get_mut(&owner).filter(|it| it.fresh_until < Some(now)) {
            Some(holding) => holding.fresh_until = Some(now + Duration::from_secs(1)),
            None => return,
        }
        in_background(move || {
            let folders = store.disks.local.iter().map(|disk| disk.at(dirs::parcels(owner)));
            let files = folders.flat_map(fs::read_dir).flatten().flatten();
            let size = Bytes(files.flat_map(|file| file.metadata()).map(|it| it.len()).sum());
            if let Some(holding) = lock(&store.held).get_mut(&owner) {
                holding.size = size;
                holding.fresh_until = holding.fresh_until.max(Some(now + now.elapsed() * 50));
            }
        });
    }

    /// Copies the partitions among a task's `outputs` into parcels. It blocks.
    pub fn seal(
        &self,
        disk: Disk,
        consignment: &Consignment,
        outputs: impl Iterator<Item = Result<Entry, String>>,
    ) -> Result<Bytes, String> {
        let Consignment { owner, index, attempt, outlets } = consignment;
        let folder = self.disks.local[disk.0].at(dirs::parcels(*owner));
        let failed = |error: io::Error| format!("cannot store them: {error}");
        let pack = || {
            outlets.iter().try_for_each(|outlet| self.charge(*owner, outlet.index_size()))?;
            let mut parcels =
                File::open(&folder).and_then(|it| consignment.begin(it)).map_err(failed)?;
            let mut total = Bytes(0);
            for entry in outputs {
                let Entry { path, size, kind, .. } = entry?;
                let mut names = path.iter();
                let (Some(consumer), name) = (names.next(), names.next()) else { continue };
                let is_folder = name.is_some() || matches!(kind, Kind::Directory);
                let outlet = consignment.outlet(consumer, is_folder)?;
                let Some(name) = name else { continue };
                let number =
                    outlets[outlet].partition(name, matches!(kind, Kind::File(Some(_))))?;
                if let Kind::File(Some(file)) = kind {
                    self.charge(*owner, Bytes(size))?;
                    parcels[outlet].add(number, file, size).map_err(failed)?;
                    total = total + Bytes(size);
                }
            }
            parcels.into_iter().try_for_each(Writer::finish).map(|()| total).map_err(failed)
        };
        pack().inspect_err(|_| {
            let names = outlets.iter().map(|it| parcel::name(*index, *attempt, &it.consumer));
            names.for_each(|name| _ = fs::remove_file(folder.join(name)));
        })
    }

    /// Begins to answer a request, which may be this node's own.
    pub fn read(&self, request: v1::FetchPartitionsRequest) -> Result<Reading, Status> {
        let v1::FetchPartitionsRequest { owner, secret, consumer, partitions } = request;
        let is_sound = super::is_vertex(&consumer) && partitions.len() <= MAX_ASKED;
        let owner = owner.parse().ok().filter(|_| is_sound);
        let owner = owner.ok_or_else(|| Status::invalid_argument("the request makes no sense"))?;
        let digest = self.holding(owner).and_then(|holding| holding.digest);
        // Comparing digests tells nothing of the secret, however long it takes.
        if digest.ok_or_else(|| Status::not_found("it has nothing of the job"))?
            != *Sha256::digest(secret)
        {
            return Err(Status::permission_denied("it refused the job's secret"));
        }
        let (disks, asked) = (Arc::clone(&self.disks), partitions.into_iter());
        Ok(Reading { disks, owner, consumer, asked, open: None })
    }
}

/// The answers to one request. It blocks.
pub struct Reading {
    disks: Arc<Disks>,
    owner: ApplicationId,
    consumer: String,
    asked: vec::IntoIter<v1::PartitionId>,
    open: Option<Reader>,
}

impl Reading {
    pub fn is_done(&self) -> bool {
        self.open.is_none() && self.asked.len() == 0
    }

    fn locate(&self, id: v1::PartitionId) -> io::Result<Reader> {
        let path =
            dirs::parcels(self.owner).join(parcel::name(id.index, id.attempt, &self.consumer));
        let open = |disk: &heddle_proto::daemon::Dir| File::open(disk.at(&path));
        let file = self.disks.local.iter().map(open).reduce(Result::or);
        Reader::open(file.ok_or(io::ErrorKind::NotFound)??, id.partition)
    }

    fn piece(&mut self, room: usize) -> Option<io::Result<v1::PartitionPiece>> {
        let reader = match self.open.take() {
            Some(reader) => Ok(reader),
            None => self.asked.next().map(|id| self.locate(id))?,
        };
        Some(reader.and_then(|mut reader| {
            let (data, checksum) = reader.read(room)?;
            self.open = checksum.is_none().then_some(reader);
            Ok(v1::PartitionPiece { data, end: checksum.map(End::Checksum) })
        }))
    }
}

impl Iterator for Reading {
    type Item = v1::FetchPartitionsResponse;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut pieces, mut room) = (Vec::new(), v1::MAX_PIECE);
        while room > 0
            && let Some(piece) = self.piece(room)
        {
            let piece = piece.unwrap_or_else(|error| {
                let fault = match error.kind() {
                    io::ErrorKind::NotFound => "a partition is missing".into(),
                    io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => DAMAGED.into(),
                    _ => format!("a partition cannot be read: {error}"),
                };
                v1::PartitionPiece { data: Vec::new(), end: Some(End::Fault(fault)) }
            });
            room -= piece.data.len();
            pieces.push(piece);
        }
        (!pieces.is_empty()).then_some(v1::FetchPartitionsResponse { pieces })
    }
}
