//! Takes audit records in, and lets the oldest go.

use heddle_proto::{
    NodeName, Timestamp,
    audit::{Chain, Gap, Head, Retention, Sealed},
};
use redb::{ReadableTable, Table, WriteTransaction};

use super::{
    Result,
    chains::ChainCopy,
    tables::{
        Arrival, Author, BY_APPLICATION, BY_CHAIN, BY_CONTAINER, CHAINS, COUNTERS, Cbor,
        ContainerKey, Counters, Entry, Id, RECORDS, author_key, chain_key, container_key, count,
        decode, encode,
    },
};

/// The counter of records that have ever been stored.
pub const ARRIVALS: &str = "arrivals";

/// The tables, open for writing.
pub struct Records<'t> {
    entries: Table<'t, Arrival, Entry>,
    by_application: Table<'t, (Id, Arrival), ()>,
    by_container: Table<'t, (ContainerKey, Arrival), ()>,
    by_chain: Table<'t, (u8, Arrival), (u64, ContainerKey)>,
    chains: Table<'t, (Author, u8), Cbor>,
    counters: Table<'t, &'static str, u64>,
}

/// A stored record of the same container as one that has just come.
struct Rival {
    arrival: Arrival,
    author: String,
    followed: bool,
    stands: bool,
    line: String,
    /// The scheduler wrote it for want of this node's own.
    stands_in_for: Option<NodeName>,
}

impl<'t> Records<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            entries: transaction.open_table(RECORDS)?,
            by_application: transaction.open_table(BY_APPLICATION)?,
            by_container: transaction.open_table(BY_CONTAINER)?,
            by_chain: transaction.open_table(BY_CHAIN)?,
            chains: transaction.open_table(CHAINS)?,
            counters: transaction.open_table(COUNTERS)?,
        })
    }

    pub fn head(&self, author: Option<&NodeName>, chain: Chain) -> Result<Head> {
        Ok(self.copy(author_key(author), chain)?.head)
    }

    /// Every new record is kept, since its chain needs it. But only one stands for a container:
    /// the first from the node that it was placed on, or failing that the scheduler's. Where none does
    /// yet, this one stands if it is `expected`. Returns whether this is now the one.
    pub fn add(
        &mut self,
        author: Option<&NodeName>,
        sealed: &Sealed,
        expected: bool,
        now: Timestamp,
    ) -> Result<bool> {
        let rivals = self.rivals(sealed)?;
        if rivals.iter().any(|rival| rival.line == sealed.line) {
            return Ok(false);
        }
        let stands = match rivals.iter().find(|rival| rival.stands) {
            Some(rival) if author.is_some() && rival.stands_in_for.as_ref() == author => {
                let demoted = (&*rival.author, rival.followed, false, &*rival.line);
                self.entries.insert(rival.arrival, demoted)?;
                true
            }
            Some(_) => false,
            None => expected,
        };
        self.append(author_key(author), sealed, stands, now).map(|()| stands)
    }

    fn rivals(&self, sealed: &Sealed) -> Result<Vec<Rival>> {
        let id = container_key(sealed.record.container);
        let mut rivals = Vec::new();
        for indexed in self.by_container.range((id, 0)..=(id, Arrival::MAX))? {
            let (_, arrival) = indexed?.0.value();
            let Some(entry) = self.entries.get(arrival)? else { continue };
            let (author, followed, stands, line) = entry.value();
            let Ok(Sealed { record, line, .. }) = Sealed::open(line) else { continue };
            let unreported = author.is_empty() && record.gaps.contains(&Gap::NoReport);
            let stands_in_for = record.node.filter(|_| unreported);
            let author = author.to_owned();
            rivals.push(Rival { arrival, author, followed, stands, line, stands_in_for });
        }
        Ok(rivals)
    }

    fn append(
        &mut self,
        author: &str,
        sealed: &Sealed,
        stands: bool,
        now: Timestamp,
    ) -> Result<()> {
        let (id, chain) = (container_key(sealed.record.container), sealed.link.chain);
        let followed = self.change_copy(author, chain, |copy| copy.extend(sealed, now))?;
        let arrival = count(&mut self.counters, ARRIVALS, 1)?;
        self.entries.insert(arrival, (author, followed, stands, &*sealed.line))?;
        self.by_application.insert((id.0, arrival), ())?;
        self.by_container.insert((id, arrival), ())?;
        self.by_chain.insert((chain_key(chain), arrival), (now.0, id))?;
        count(&mut self.counters, size_counter(chain), sealed.line.len() as i64)?;
        Ok(())
    }

    /// Removes up to `most` of the oldest of each kind, and says how many. Age runs from a record's
    /// arrival, so what remains of a chain is always its end, whatever its node's clock said.
    pub fn prune(&mut self, bounds: &Retention, now: Timestamp, most: usize) -> Result<usize> {
        let mut pruned = 0;
        for (chain, keep, max_size) in [
            (Chain::Failures, bounds.keep_failures, bounds.max_failures_size),
            (Chain::Successes, bounds.keep_successes, bounds.max_successes_size),
        ] {
            for _ in 0..most {
                let Some((arrival, arrived, id)) = self.oldest(chain)? else { break };
                let size = self.counters.value(size_counter(chain))?;
                if arrived >= now - keep.0 && size <= max_size.0 {
                    break;
                }
                self.remove(chain, arrival, id)?;
                pruned += 1;
            }
        }
        Ok(pruned)
    }

    fn oldest(&self, chain: Chain) -> Result<Option<(Arrival, Timestamp, ContainerKey)>> {
        let chain = chain_key(chain);
        let first = self.by_chain.range((chain, 0)..=(chain, Arrival::MAX))?.next().transpose()?;
        Ok(first.map(|(key, value)| (key.value().1, Timestamp(value.value().0), value.value().1)))
    }

    fn remove(&mut self, chain: Chain, arrival: Arrival, id: ContainerKey) -> Result<()> {
        self.by_chain.remove((chain_key(chain), arrival))?;
        self.by_application.remove((id.0, arrival))?;
        self.by_container.remove((id, arrival))?;
        let removed = self.entries.remove(arrival)?.map(|entry| {
            let (author, _, _, line) = entry.value();
            (author.to_owned(), line.len() as i64)
        });
        if let Some((author, size)) = removed {
            count(&mut self.counters, size_counter(chain), -size)?;
            self.change_copy(&author, chain, ChainCopy::drop_oldest)?;
        }
        Ok(())
    }

    fn copy(&self, author: &str, chain: Chain) -> Result<ChainCopy> {
        Ok(decode(self.chains.get((author, chain_key(chain)))?)?.unwrap_or_default())
    }

    fn change_copy<T>(
        &mut self,
        author: &str,
        chain: Chain,
        change: impl FnOnce(&mut ChainCopy) -> T,
    ) -> Result<T> {
        let mut copy = self.copy(author, chain)?;
        let result = change(&mut copy);
        self.chains.insert((author, chain_key(chain)), &*encode(&copy)?)?;
        Ok(result)
    }
}

fn size_counter(chain: Chain) -> &'static str {
    match chain {
        Chain::Failures => "failures_bytes",
        Chain::Successes => "successes_bytes",
    }
}
