//! Reads and checks a node's audit files. It needs no daemon, and is safe beside a running one.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use heddle_proto::{
    ApplicationId, ContainerId,
    audit::{Chain, Flaw, Head, Sealed, Verifier},
    v1,
};
use memchr::{memchr_iter, memmem};

use super::{
    AuditError,
    segment::{Index, Segment},
};
use crate::dirs;

pub struct Archive {
    dir: PathBuf,
}

/// A line of a segment, read as a record.
struct Line {
    segment: Segment,
    number: usize,
    /// As far as the line can be believed.
    container: Option<ContainerId>,
    record: Result<Sealed, Flaw>,
}

impl Line {
    fn blame(&self, flaw: Flaw) -> AuditError {
        let container =
            self.container.map(|container| format!(" ({container})")).unwrap_or_default();
        AuditError::Flawed {
            place: format!("{}, line {}{container}", self.segment.name(), self.number),
            flaw,
        }
    }

    fn into_record(self) -> Result<Sealed, AuditError> {
        match self.record {
            Ok(sealed) => Ok(sealed),
            Err(ref flaw) => Err(self.blame(flaw.clone())),
        }
    }
}

impl Archive {
    pub fn new(state_dir: &Path) -> Self {
        Self { dir: state_dir.join(dirs::AUDIT) }
    }

    fn segments(&self, chain: Chain) -> Result<Vec<Segment>, AuditError> {
        Segment::list(&self.dir, chain)
            .map_err(|error| AuditError::Unreadable { path: self.dir.clone(), error })
    }

    /// The lines of a segment that hold `wanted`.
    fn lines(&self, segment: Segment, wanted: &str) -> Result<Vec<Line>, AuditError> {
        let path = segment.path(&self.dir);
        let bytes = match fs::read(&path) {
            // Retention took it since it was listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(|error| AuditError::Unreadable { path, error })?,
        };
        let mentions = memmem::Finder::new(wanted);
        let read = |(index, line): (usize, &[u8])| {
            mentions.find(line)?;
            let record = match str::from_utf8(line) {
                Ok(text) if text.trim().is_empty() => return None,
                Ok(text) => Sealed::open(text),
                Err(error) => Err(Flaw::Unreadable(error.to_string())),
            };
            // A write that is under way or was cut short is no record yet, and no flaw.
            let is_torn = matches!(record, Err(Flaw::Unreadable(_))) && !line.ends_with(b"\n");
            (!is_torn).then(|| Line {
                segment,
                number: index + 1,
                container: claimed_container(line),
                record,
            })
        };
        let mut start = 0;
        let ends = memchr_iter(b'\n', &bytes).map(|newline| newline + 1).chain([bytes.len()]);
        let lines = ends.map(|end| &bytes[std::mem::replace(&mut start, end)..end]);
        Ok(lines.enumerate().filter_map(read).collect())
    }

    /// A chain's records after this sequence number, oldest first. An error is one bad line or
    /// file, and reading goes on past it.
    pub fn read(
        &self,
        chain: Chain,
        after: u64,
    ) -> impl Iterator<Item = Result<Sealed, AuditError>> {
        let (segments, error) = self
            .segments(chain)
            .map_or_else(|error| (Vec::new(), Some(error)), |segments| (segments, None));
        let behind = segments
            .partition_point(|segment| segment.first <= after.saturating_add(1))
            .saturating_sub(1);
        let records =
            segments.into_iter().skip(behind).flat_map(|segment| match self.lines(segment, "") {
                Ok(lines) => lines.into_iter().map(Line::into_record).collect(),
                Err(error) => vec![Err(error)],
            });
        let is_wanted = move |record: &Result<Sealed, _>| {
            record.as_ref().map_or(true, |sealed| sealed.link.sequence > after)
        };
        error.map(Err).into_iter().chain(records.filter(is_wanted))
    }

    /// The records of an application's containers, in the order that they ended.
    pub fn of_application(&self, application: ApplicationId) -> Result<Vec<Sealed>, AuditError> {
        let wanted = format!("\"application\":\"{application}\"");
        let mut records = Vec::new();
        for chain in Chain::BOTH {
            let index = Index::load(&self.dir, chain);
            for segment in self
                .segments(chain)?
                .into_iter()
                .filter(|&segment| index.may_hold(segment, application))
            {
                let lines = self.lines(segment, &wanted)?.into_iter();
                for line in lines.filter(|line| {
                    line.container.is_some_and(|container| container.application == application)
                }) {
                    records.push(line.into_record()?);
                }
            }
        }
        records.sort_by_key(|sealed| sealed.record.ended);
        Ok(records)
    }

    /// Checks both chains, and that they hold the `heads` that the scheduler knows.
    pub fn verify(&self, heads: &[v1::ChainHead]) -> v1::Verification {
        let mut records = 0;
        let result = Chain::BOTH.into_iter().try_for_each(|chain| {
            self.verify_chain(chain, Head::from_wire(heads, chain), &mut records)
        });
        v1::Verification {
            records,
            flaw: result.err().map(|error| error.to_string()).unwrap_or_default(),
        }
    }

    fn verify_chain(
        &self,
        chain: Chain,
        trusted: Head,
        records: &mut u64,
    ) -> Result<(), AuditError> {
        let mut verifier = Verifier::new(trusted);
        for segment in self.segments(chain)? {
            for line in self.lines(segment, "")? {
                line.record
                    .as_ref()
                    .map_err(Flaw::clone)
                    .and_then(|sealed| verifier.push(sealed))
                    .map_err(|flaw| line.blame(flaw))?;
                *records += 1;
            }
        }
        verifier
            .check_start()
            .and(verifier.check_end())
            .map_err(|flaw| AuditError::Flawed { place: format!("the {chain} chain"), flaw })
    }
}

/// A record's line begins with its container's id, which names it even if the rest is damaged.
fn claimed_container(line: &[u8]) -> Option<ContainerId> {
    str::from_utf8(line.split(|&byte| byte == b'"').nth(3)?).ok()?.parse().ok()
}
