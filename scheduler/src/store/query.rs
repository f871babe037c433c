//! Finds audit records, by the narrowest index that a filter allows.

use heddle_proto::{
    ApplicationId, ContainerId,
    audit::{Chain, Record, Sealed},
    v1::RecordFilter,
};
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable};

use super::{
    Result, Store,
    records::ARRIVALS,
    tables::{
        Arrival, BY_APPLICATION, BY_CHAIN, BY_CONTAINER, COUNTERS, Counters, Entry, RECORDS,
        chain_key, container_key, key,
    },
};

/// A page ends once it holds this much, or has looked at this many records.
const PAGE_BYTES: usize = 512 << 10;
const PAGE_VISITS: usize = 4096;

/// The first record that a listing has not passed yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(Arrival);

pub struct Page {
    pub lines: Vec<String>,
    pub next: Cursor,
    /// Nothing more is stored for now.
    pub is_last: bool,
}

/// The records that pass a filter, as they stood at one moment.
pub struct Query<'a> {
    snapshot: ReadTransaction,
    entries: ReadOnlyTable<Arrival, Entry>,
    filter: &'a RecordFilter,
}

type Arrivals = Box<dyn DoubleEndedIterator<Item = Result<Arrival>>>;

impl Store {
    pub fn query<'a>(&self, filter: &'a RecordFilter) -> Result<Query<'a>> {
        let snapshot = self.snapshot()?;
        Ok(Query { entries: snapshot.open_table(RECORDS)?, snapshot, filter })
    }

    /// The records that stand for an application's `most` latest containers to end, oldest first.
    pub fn records_of(&self, application: ApplicationId, most: usize) -> Result<Vec<Sealed>> {
        let filter = RecordFilter { application: application.to_string(), ..Default::default() };
        let query = self.query(&filter)?;
        let newest = query.candidates(Cursor::default())?.rev();
        let mut records: Vec<_> = query.standing(newest).take(most).collect::<Result<_>>()?;
        records.reverse();
        Ok(records)
    }

    /// The record that stands for a container.
    pub fn record_of(&self, container: ContainerId) -> Result<Option<Sealed>> {
        let (filter, id) = (RecordFilter::default(), container_key(container));
        let query = self.query(&filter)?;
        let index = query.snapshot.open_table(BY_CONTAINER)?;
        let range = index.range((id, 0)..=(id, Arrival::MAX))?;
        query.standing(range.map(|entry| Ok(entry?.0.value().1))).next().transpose()
    }
}

impl Query<'_> {
    /// Where the newest `count` matches begin.
    pub fn newest(&self, mut count: u32) -> Result<Cursor> {
        for arrival in self.candidates(Cursor::default())?.rev() {
            let arrival = arrival?;
            count -= u32::from(self.read(arrival)?.is_some());
            if count == 0 {
                return Ok(Cursor(arrival));
            }
        }
        Ok(Cursor::default())
    }

    pub fn page(&self, from: Cursor) -> Result<Page> {
        let (mut lines, mut bytes) = (Vec::new(), 0);
        for (visits, arrival) in self.candidates(from)?.enumerate() {
            let arrival = arrival?;
            if bytes >= PAGE_BYTES || visits == PAGE_VISITS {
                return Ok(Page { lines, next: Cursor(arrival), is_last: false });
            }
            if let Some(sealed) = self.read(arrival)? {
                bytes += sealed.line.len();
                lines.push(sealed.line);
            }
        }
        let next = Cursor(self.snapshot.open_table(COUNTERS)?.value(ARRIVALS)? + 1);
        Ok(Page { lines, next, is_last: true })
    }

    /// Shows a page's worth of records to `visitor`. Returns where to go on, unless that was all.
    pub fn visit(&self, from: Cursor, mut visitor: impl FnMut(&Record)) -> Result<Option<Cursor>> {
        let mut arrivals = self.candidates(from)?;
        for sealed in self.standing(arrivals.by_ref().take(PAGE_VISITS)) {
            visitor(&sealed?.record);
        }
        Ok(arrivals.next().transpose()?.map(Cursor))
    }

    fn candidates(&self, Cursor(from): Cursor) -> Result<Arrivals> {
        Ok(if let Ok(id) = self.filter.application.parse().map(key) {
            let index = self.snapshot.open_table(BY_APPLICATION)?;
            let range = index.range_owned((id, from)..=(id, Arrival::MAX))?;
            Box::new(range.map(|entry| Ok(entry?.0.value().1)))
        } else if self.filter.failed {
            let (index, chain) = (self.snapshot.open_table(BY_CHAIN)?, chain_key(Chain::Failures));
            let range = index.range_owned((chain, from)..=(chain, Arrival::MAX))?;
            Box::new(range.map(|entry| Ok(entry?.0.value().1)))
        } else {
            Box::new(self.entries.range_owned(from..)?.map(|entry| Ok(entry?.0.value())))
        })
    }

    fn standing(
        &self,
        arrivals: impl Iterator<Item = Result<Arrival>>,
    ) -> impl Iterator<Item = Result<Sealed>> {
        arrivals.filter_map(|arrival| arrival.and_then(|arrival| self.read(arrival)).transpose())
    }

    fn read(&self, arrival: Arrival) -> Result<Option<Sealed>> {
        let Some(entry) = self.entries.get(arrival)? else { return Ok(None) };
        let (_, _, stands, line) = entry.value();
        let sealed = stands.then(|| Sealed::open(line)).transpose()?;
        Ok(sealed.filter(|sealed| self.filter.matches(&sealed.record)))
    }
}
