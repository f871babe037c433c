//! Reads and checks a node's audit files. It needs no daemon, and is safe beside a running one.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use heddle_proto::{
    ApplicationId, ContainerId,
    audit::{Chain, Flaw, Head, Sealed, Verifier},
    v1,
};

use super::{
    AuditError,
    segment::{Index, Segment, claimed_container},
};
use crate::dirs;

const BUFFER: usize = 64 << 10;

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

    fn segments(&self) -> Result<[Vec<Segment>; 2], AuditError> {
        Segment::list(&self.dir)
            .map_err(|error| AuditError::Unreadable { path: self.dir.clone(), error })
    }

    /// The lines of a segment: all of them, or only one application's.
    fn lines(
        &self,
        segment: Segment,
        only: Option<ApplicationId>,
    ) -> Result<Vec<Line>, AuditError> {
        let (path, mut lines) = (segment.path(&self.dir), Vec::new());
        let mut read = || {
            let mut file = BufReader::with_capacity(BUFFER, File::open(&path)?);
            let (mut bytes, mut number) = (Vec::new(), 0);
            while file.read_until(b'\n', &mut bytes)? > 0 {
                let container = claimed_container(&bytes);
                number += 1;
                if only.is_none() || only == container.map(|it| it.application) {
                    lines.extend(open(&bytes).map(|record| Line {
                        segment,
                        number,
                        container,
                        record,
                    }));
                }
                bytes.clear();
            }
            io::Result::Ok(())
        };
        match read() {
            // Retention may have taken it since it was listed.
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(AuditError::Unreadable { path, error })
            }
            _ => Ok(lines),
        }
    }

    /// A chain's records after this sequence number, oldest first. An error is one bad line or
    /// file, and reading goes on past it.
    pub fn read(
        &self,
        chain: Chain,
        after: u64,
    ) -> impl Iterator<Item = Result<Sealed, AuditError>> {
        let (segments, error) = match self.segments() {
            Ok(chains) => (chains[chain as usize].clone(), None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let behind = segments
            .partition_point(|segment| segment.first <= after.saturating_add(1))
            .saturating_sub(1);
        let records =
            segments.into_iter().skip(behind).flat_map(|segment| match self.lines(segment, None) {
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
        let lines = self.lines_of(application)?.into_iter();
        let mut records = lines.map(Line::into_record).collect::<Result<Vec<_>, _>>()?;
        records.sort_by_key(|sealed| sealed.record.ended);
        Ok(records)
    }

    /// Whether a container has a sound record, whatever has become of its siblings'.
    pub fn holds(&self, container: ContainerId) -> bool {
        self.find(container).is_some()
    }

    /// That record.
    pub fn find(&self, container: ContainerId) -> Option<Sealed> {
        let lines = self.lines_of(container.application).ok()?.into_iter();
        lines.filter(|line| line.container == Some(container)).find_map(|line| line.record.ok())
    }

    fn lines_of(&self, application: ApplicationId) -> Result<Vec<Line>, AuditError> {
        let mut lines = Vec::new();
        for (chain, segments) in Chain::BOTH.into_iter().zip(self.segments()?) {
            let index = Index::load(&self.dir, chain);
            for segment in segments.into_iter().filter(|&it| index.may_hold(it, application)) {
                lines.extend(self.lines(segment, Some(application))?);
            }
        }
        Ok(lines)
    }

    /// The later of the two chains' last sound records.
    pub fn newest(&self) -> Result<Option<Sealed>, AuditError> {
        let mut lasts = Vec::new();
        for segments in self.segments()? {
            for &segment in segments.iter().rev() {
                let mut lines = self.lines(segment, None)?.into_iter().rev();
                if let Some(last) = lines.find_map(|line| line.record.ok()) {
                    lasts.push(last);
                    break;
                }
            }
        }
        Ok(lasts.into_iter().max_by_key(|sealed| sealed.record.ended))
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
        for &segment in &self.segments()?[chain as usize] {
            for line in self.lines(segment, None)? {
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

/// `None` for a blank line, and for a write that is under way or was cut short, which is no flaw.
fn open(line: &[u8]) -> Option<Result<Sealed, Flaw>> {
    let record = match str::from_utf8(line) {
        Ok(text) if text.trim().is_empty() => return None,
        Ok(text) => Sealed::open(text),
        Err(error) => Err(Flaw::Unreadable(error.to_string())),
    };
    let is_ended = line.iter().any(|byte| b"\r\n".contains(byte));
    let is_torn = matches!(record, Err(Flaw::Unreadable(_))) && !is_ended;
    (!is_torn).then_some(record)
}
