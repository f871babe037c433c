//! The scheduler's copy of each audit chain: its head, its breaks, and whether it is sound.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{
    NodeName, Timestamp,
    audit::{Chain, Flaw, Head, Sealed, Verifier},
    v1,
};
use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::{
    Result, Store,
    tables::{CHAINS, RECORDS, chain_key, decode},
};

/// Of each kind, the newest so many are remembered.
const MAX_BREAKS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct ChainCopy {
    pub head: Head,
    /// How many of its records are stored.
    held: u64,
    /// Where the node went back on what it had sent.
    breaks: Vec<Break>,
    /// Where it skipped ahead, until a later record shows that its retention did that.
    gaps: Vec<Break>,
}

#[derive(Serialize, Deserialize)]
struct Break {
    at: Timestamp,
    /// The record that did not follow.
    sequence: u64,
    flaw: String,
}

impl ChainCopy {
    /// Makes `sealed` the head, and says whether it followed the one before.
    pub fn extend(&mut self, sealed: &Sealed, now: Timestamp) -> bool {
        let (expected, sequence) = (self.head.sequence.saturating_add(1), sealed.link.sequence);
        let outcome = sealed.follows(&self.head);
        if let Err(flaw) = &outcome {
            let (list, flaw) = match flaw {
                _ if sequence > expected => {
                    (&mut self.gaps, Flaw::Missing { from: expected, to: sequence - 1 })
                }
                Flaw::OutOfPlace { .. } => (&mut self.breaks, Flaw::Rewritten(sequence)),
                flaw => (&mut self.breaks, flaw.clone()),
            };
            if list.len() == MAX_BREAKS {
                list.remove(0);
            }
            list.push(Break { at: now, sequence, flaw: flaw.to_string() });
        }
        self.gaps.retain(|gap| gap.sequence > sealed.link.kept_from);
        self.head = sealed.head();
        self.held += 1;
        outcome.is_ok()
    }

    pub fn drop_oldest(&mut self) {
        self.held = self.held.saturating_sub(1);
    }

    fn check(&self, walk: &Walk, since: Timestamp) -> std::result::Result<(), String> {
        let recent = self.breaks.iter().chain(&self.gaps).filter(|broken| broken.at >= since);
        if let Some(Break { at, sequence, flaw }) = recent.min_by_key(|broken| broken.at) {
            return Err(format!("record {sequence}, received at {at}: {flaw}"));
        }
        if walk.count != self.held {
            return Err(format!("{} records are stored, but {} should be", walk.count, self.held));
        }
        if walk.count > 0 && walk.last != self.head {
            return Err(Flaw::Rewritten(self.head.sequence).to_string());
        }
        Ok(())
    }
}

/// Progress through one chain's stored records.
#[derive(Default)]
struct Walk {
    verifier: Verifier,
    last: Head,
    count: u64,
}

/// Progress through both chains of one author.
#[derive(Default)]
struct Check {
    walks: BTreeMap<Chain, Walk>,
    result: v1::Verification,
}

impl Check {
    fn push(&mut self, line: &str, followed: bool) -> std::result::Result<(), String> {
        let sealed = Sealed::open(line)
            .map_err(|flaw| format!("stored record {}: {flaw}", self.result.records + 1))?;
        let (chain, sequence) = (sealed.link.chain, sealed.link.sequence);
        let walk = self.walks.entry(chain).or_default();
        if !followed {
            // That break was judged when the record came.
            walk.verifier = Verifier::default();
        }
        walk.verifier
            .push(&sealed)
            .map_err(|flaw| format!("{chain}, record {sequence}: {flaw}"))?;
        walk.last = sealed.head();
        walk.count += 1;
        self.result.records += 1;
        Ok(())
    }
}

impl Store {
    pub fn heads(&self, node: &NodeName) -> Result<Vec<v1::ChainHead>> {
        let chains = self.snapshot()?.open_table(CHAINS)?;
        let mut heads = Vec::new();
        for chain in Chain::BOTH {
            let copy: Option<ChainCopy> = decode(chains.get((node.as_str(), chain_key(chain)))?)?;
            heads.extend(copy.map(|copy| copy.head.to_wire(chain)));
        }
        Ok(heads)
    }

    /// Checks the records of one node, or of every author. The scheduler's own are under "".
    pub fn verify(
        &self,
        only: Option<&NodeName>,
        now: Timestamp,
    ) -> Result<BTreeMap<String, v1::Verification>> {
        let snapshot = self.snapshot()?;
        let chains = snapshot.open_table(CHAINS)?;
        let authors = chains.iter()?.map(|entry| Ok(entry?.0.value().0.to_owned()));
        let mut checks: BTreeMap<_, _> = authors
            .collect::<Result<BTreeSet<_>>>()?
            .into_iter()
            .filter(|author| only.is_none_or(|node| node.as_str() == author))
            .map(|author| (author, Check::default()))
            .collect();

        for entry in snapshot.open_table(RECORDS)?.iter()? {
            let (_, entry) = entry?;
            let (author, followed, _, line) = entry.value();
            if let Some(check) = checks.get_mut(author)
                && check.result.flaw.is_empty()
                && let Err(flaw) = check.push(line, followed)
            {
                check.result.flaw = flaw;
            }
        }

        let since = now - self.config.audit.keep_failures.0;
        for (author, Check { walks, result }) in &mut checks {
            for chain in Chain::BOTH {
                let copy = decode(chains.get((author.as_str(), chain_key(chain)))?)?;
                let copy: ChainCopy = copy.unwrap_or_default();
                if result.flaw.is_empty()
                    && let Err(flaw) = copy.check(walks.entry(chain).or_default(), since)
                {
                    result.flaw = format!("{chain}, {flaw}");
                }
            }
        }
        Ok(checks.into_iter().map(|(author, check)| (author, check.result)).collect())
    }
}
