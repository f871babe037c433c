//! Appends to one chain durably, and applies its retention.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_proto::{
    Bytes, Timestamp,
    audit::{Chain, Head, Record, Sealed},
};

use super::segment::{Index, Segment};

/// Retention drops whole segments, so a segment is closed at a small size or after a day.
const SEGMENT_AGE: Duration = Duration::from_secs(86_400);
const SEGMENT_SIZE: Bytes = Bytes::mib(2);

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
        };
        let segments = Segment::list(dir, chain)?;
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
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_data())
            .inspect_err(|_| drop(file.set_len(before)))?;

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
        let open = |segment: Segment| {
            File::options().append(true).create(true).open(segment.path(&self.dir))
        };
        let segment = Segment { chain: self.chain, first: self.head.sequence + 1 };
        if let Some(current) = self.segments.back() {
            let is_due = current.size >= SEGMENT_SIZE.min(Bytes(self.retention.size.0 / 4))
                || now.since(self.opened) >= SEGMENT_AGE;
            if !is_due || current.segment >= segment {
                return open(current.segment);
            }
            let _ = self.index(current.segment);
        }
        let file = open(segment)?;
        File::open(&self.dir)?.sync_all()?;
        self.segments.push_back(Extent { segment, size: Bytes(0), modified: now });
        self.opened = now;
        Ok(file)
    }

    fn index(&self, closed: Segment) -> io::Result<()> {
        let applications: Vec<_> = records(&fs::read(closed.path(&self.dir))?)
            .map(|sealed| sealed.record.application)
            .collect();
        let mut index = Index::load(&self.dir, self.chain);
        index.0.retain(|&first, _| first >= self.kept_from);
        index.0.extend(
            applications
                .iter()
                .min()
                .zip(applications.iter().max())
                .map(|(&low, &high)| (closed.first, (low, high))),
        );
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
