//! Appends to one chain durably, and applies its retention.

use std::{
    collections::{BTreeSet, VecDeque},
    fs::{self, File},
    io::{self, Write},
    mem,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_proto::{
    Bytes, Timestamp,
    audit::{Chain, Head, Record, Sealed},
};
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};

use super::segment::{Index, Segment, claimed_container};

/// Retention drops whole segments, so a segment is closed at a small size or after a day.
const SEGMENT_AGE: Duration = Duration::from_secs(86_400);
const SEGMENT_SIZE: Bytes = Bytes::mib(2);
/// The segment being written has at least this much of the disk set aside, beyond its end. So when
/// a job fills the disk, the containers beside it still get their records.
const RESERVE: Bytes = Bytes::mib(2);
const RESERVE_STEP: Bytes = Bytes(512 << 10);

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    pub size: Bytes,
}

pub struct Writer {
    dir: PathBuf,
    chain: Chain,
    retention: Retention,
    pub head: Head,
    /// Carried from record to record, never read off the directory: a file that somebody deleted
    /// must not pass for one that retention dropped.
    kept_from: u64,
    /// Oldest first. The last is the one being written.
    segments: VecDeque<Extent>,
    opened: Timestamp,
    /// How far the last segment has its blocks.
    reserved: Bytes,
}

struct Extent {
    segment: Segment,
    size: Bytes,
    modified: Timestamp,
}

fn records(bytes: &[u8]) -> impl DoubleEndedIterator<Item = Sealed> {
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(|line| Sealed::open(str::from_utf8(line).ok()?).ok())
}

impl Writer {
    pub fn open(dir: &Path, chain: Chain, retention: Retention) -> io::Result<Self> {
        let mut writer = Self {
            dir: dir.to_owned(),
            chain,
            retention,
            head: Head::default(),
            kept_from: 1,
            segments: VecDeque::new(),
            opened: Timestamp::now(),
            reserved: Bytes(0),
        };
        let segments = mem::take(&mut Segment::list(dir)?[chain as usize]);
        if let Some(newest) = segments.last() {
            mend(&newest.path(dir))?;
        }
        for segment in segments.iter().rev() {
            let bytes = fs::read(segment.path(dir))?;
            if let Some((first, last)) = records(&bytes).next().zip(records(&bytes).next_back()) {
                (writer.head, writer.kept_from, writer.opened) =
                    (last.head(), last.link.kept_from, first.record.ended);
                break;
            }
        }
        for segment in segments {
            let metadata = fs::metadata(segment.path(dir))?;
            writer.segments.push_back(Extent {
                segment,
                size: Bytes(metadata.len()),
                modified: metadata.modified()?.into(),
            });
        }
        // The first record needs its reserve too. If the disk is already full, appending says so.
        let _ = match writer.segments.back().map(|last| (last.segment, last.size)) {
            Some((last, size)) => {
                writer.open_segment(last).and_then(|file| writer.reserve(&file, size))
            }
            None => writer.begin_segment(Timestamp::now()).map(drop),
        };
        Ok(writer)
    }

    /// All of the records become durable, or none is kept.
    pub fn append(&mut self, batch: Vec<Record>, now: Timestamp) -> io::Result<Vec<Sealed>> {
        let mut file = self.current_file(now)?;
        let expired = self.expired(now);
        let kept_from = if expired > 0 {
            self.kept_from.max(self.segments[expired].segment.first)
        } else {
            self.kept_from
        };

        let mut sealed: Vec<Sealed> = Vec::new();
        for record in batch {
            sealed.push(Sealed::new(
                record,
                &sealed.last().map_or_else(|| self.head.clone(), Sealed::head),
                kept_from,
            ));
        }
        let text: String = sealed.iter().flat_map(|sealed| [&sealed.line, "\n"]).collect();
        let before = file.metadata()?.len();
        let _ = self.reserve(&file, Bytes(before + text.len() as u64));
        file.write_all(text.as_bytes()).and_then(|()| file.sync_data()).inspect_err(|_| {
            // This gives up the reserve as well.
            self.reserved = Bytes(0);
            let _ = file.set_len(before);
        })?;

        if let Some(current) = self.segments.back_mut() {
            (current.size, current.modified) = (Bytes(before + text.len() as u64), now);
        }
        self.head = sealed.last().map_or_else(|| self.head.clone(), Sealed::head);
        self.kept_from = kept_from;
        // Only now that the chain vouches for their going.
        for extent in self.segments.drain(..expired) {
            let _ = fs::remove_file(extent.segment.path(&self.dir));
        }
        Ok(sealed)
    }

    /// It is opened anew each time: had somebody replaced it, records would go where none can read.
    fn current_file(&mut self, now: Timestamp) -> io::Result<File> {
        let Some(&Extent { segment: current, size, .. }) = self.segments.back() else {
            return self.begin_segment(now);
        };
        let is_due = size >= SEGMENT_SIZE.min(Bytes(self.retention.size.0 / 4))
            || now.since(self.opened) >= SEGMENT_AGE;
        // If the disk has no room for a new segment, the old one still has its reserve.
        if is_due
            && current.first <= self.head.sequence
            && let Ok(file) = self.begin_segment(now)
        {
            let _ = self.give_up_reserve(current);
            let _ = self.index(current);
            return Ok(file);
        }
        if size == Bytes(0) {
            self.opened = now;
        }
        self.open_segment(current)
    }

    fn open_segment(&self, segment: Segment) -> io::Result<File> {
        File::options().append(true).create(true).open(segment.path(&self.dir))
    }

    fn begin_segment(&mut self, now: Timestamp) -> io::Result<File> {
        let segment = Segment { chain: self.chain, first: self.head.sequence + 1 };
        let file = self.open_segment(segment)?;
        let reserved = set_aside(&file, RESERVE + RESERVE_STEP)
            // A chain's only segment is better without a reserve than not there.
            .or_else(|error| if self.segments.is_empty() { Ok(Bytes(0)) } else { Err(error) })
            .and_then(|reserved| File::open(&self.dir)?.sync_all().map(|()| reserved))
            .inspect_err(|_| drop(fs::remove_file(segment.path(&self.dir))))?;
        self.segments.push_back(Extent { segment, size: Bytes(0), modified: now });
        (self.opened, self.reserved) = (now, reserved);
        Ok(file)
    }

    /// Tops up the reserve beyond `size`, a step at a time so that few appends pay for it.
    fn reserve(&mut self, file: &File, size: Bytes) -> io::Result<()> {
        if self.reserved < size + RESERVE {
            self.reserved = set_aside(file, size + RESERVE + RESERVE_STEP)?;
        }
        Ok(())
    }

    fn give_up_reserve(&self, closed: Segment) -> io::Result<()> {
        let file = File::options().write(true).open(closed.path(&self.dir))?;
        let before = file.metadata()?;
        file.set_len(before.len())?;
        // Retention goes by this.
        file.set_modified(before.modified()?)
    }

    fn index(&self, closed: Segment) -> io::Result<()> {
        let bytes = fs::read(closed.path(&self.dir))?;
        let containers = bytes.split(|&byte| byte == b'\n').filter_map(claimed_container);
        let applications: BTreeSet<_> = containers.map(|it| it.application).collect();
        let mut index = Index::load(&self.dir, self.chain);
        index.0.retain(|&first, _| first >= self.kept_from);
        let range = applications.first().zip(applications.last());
        index.0.extend(range.map(|(&low, &high)| (closed.first, (low, high))));
        index.save(&self.dir, self.chain)
    }

    /// How many of the oldest segments are past keeping. The one being written never is.
    fn expired(&self, now: Timestamp) -> usize {
        let mut total: Bytes = self.segments.iter().map(|extent| extent.size).sum();
        let is_expired = |extent: &&Extent| {
            let too_much = total > self.retention.size;
            total = total.saturating_sub(extent.size);
            too_much || now.since(extent.modified) > self.retention.age
        };
        self.segments
            .iter()
            .take(self.segments.len().saturating_sub(1))
            .take_while(is_expired)
            .count()
    }
}

/// Gives a file its blocks up to `end`, where the file system can, and leaves its size as it is.
fn set_aside(file: &File, end: Bytes) -> io::Result<Bytes> {
    match fallocate(file, FallocateFlags::KEEP_SIZE, 0, end.0) {
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(end),
        Err(errno) => Err(errno.into()),
    }
}

/// Cuts off a last line that a crash left unfinished. Its container still has its journal, so its
/// record will be written again.
fn mend(path: &Path) -> io::Result<()> {
    let bytes = fs::read(path)?;
    let file = File::options().write(true).open(path)?;
    let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
    if records(&bytes[whole..]).next().is_some() {
        file.write_all_at(b"\n", bytes.len() as u64)?;
    } else if whole < bytes.len() {
        file.set_len(whole as u64)?;
    }
    Ok(())
}
