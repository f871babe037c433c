//! What the index needs in order to be shared by several schedulers.

use std::collections::BTreeSet;

use heddle_proto::Timestamp;
use redb::{ReadableTable, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::{Blob, Part, Thing, books::Things};
use crate::store::{
    Result, Store,
    tables::{BLOBS, PARTS},
};

/// A change as it was made, since only the leader knows what was in use. Times are in microseconds.
#[derive(Serialize, Deserialize)]
pub enum Step {
    Add(Thing, String, Part, u64),
    Renew(Thing, u64),
    Remove(Thing),
}

pub fn replay(transaction: &WriteTransaction, steps: &[Step]) -> Result<()> {
    let mut things = Things::open(transaction)?;
    steps.iter().try_for_each(|step| match step {
        Step::Add(thing, owner, part, at) => things.add(thing, owner, part, Timestamp(*at)),
        Step::Renew(thing, at) => things.renew(thing, Timestamp(*at)),
        Step::Remove(thing) => things.remove(thing),
    })
}

impl Store {
    /// Notes that local blobs are now in the archive. No journal hears of it.
    pub fn mark_archived(&self, moved: &BTreeSet<Blob>) -> Result<()> {
        let transaction = self.database.begin_write()?;
        let (mut parts, mut blobs) =
            (transaction.open_table(PARTS)?, transaction.open_table(BLOBS)?);
        for entry in self.snapshot()?.open_table(PARTS)?.iter()? {
            let (place, part) = entry?;
            let ((archived, run, number), length, size) = part.value();
            if moved.contains(&Blob { archived, run, number }) {
                parts.insert(place.value(), ((true, run, number), length, size))?;
                blobs.remove((archived, run, number))?;
                blobs.insert((true, run, number), ())?;
            }
        }
        drop((parts, blobs));
        Ok(transaction.commit()?)
    }
}
