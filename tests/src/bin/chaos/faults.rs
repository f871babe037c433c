//! The faults, and the order in which a seed deals them.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Daemon {
    Leader,
    Standby,
    Etcd,
    Executor,
    Agent,
    Keeper,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill(Daemon),
    Pause(Daemon),
    /// The leader is told to stop, and hands over.
    FailOver,
    /// This daemon's machine is cut off.
    Cut(Daemon),
    /// The disk with this daemon's state has no room left.
    Fill(Daemon),
    /// So has a node's for work directories, the cache and logs.
    FillData,
    FillDepot,
    /// Every file in a node's cache is changed, cut short or removed.
    DamageCache,
}

/// Each kind, and how often it is in a deck.
const DECK: [(Kind, usize); 22] = {
    use {Daemon::*, Kind::*};
    [
        (Kill(Leader), 1),
        (Kill(Standby), 1),
        (Kill(Etcd), 1),
        (Kill(Executor), 3),
        (Kill(Agent), 5),
        (Kill(Keeper), 5),
        (Pause(Leader), 1),
        (Pause(Standby), 1),
        (Pause(Etcd), 1),
        (Pause(Executor), 2),
        (Pause(Agent), 2),
        (Pause(Keeper), 3),
        (FailOver, 1),
        (Cut(Leader), 1),
        (Cut(Standby), 1),
        (Cut(Agent), 2),
        (Fill(Leader), 1),
        (Fill(Standby), 1),
        (Fill(Agent), 2),
        (FillData, 2),
        (FillDepot, 1),
        (DamageCache, 2),
    ]
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// Chooses the node, the keeper and the damage.
    pub dice: usize,
    /// The rest before it.
    pub after: Duration,
    pub lasts: Duration,
}

/// One shuffled deck after another, so that any 40 faults from the start hold every kind.
pub fn deal(seed: u64) -> impl Iterator<Item = Fault> {
    let mut rng = Rng::with_seed(seed);
    let decks = std::iter::repeat_with(move || {
        let mut kinds: Vec<_> = DECK.iter().flat_map(|&(kind, n)| vec![kind; n]).collect();
        rng.shuffle(&mut kinds);
        let fault = |kind| {
            // A fifth outlast the leader's lease and the nodes' timeout.
            let lasts = if rng.u8(..5) == 0 { rng.u64(2500..4500) } else { rng.u64(..1000) };
            let [after, lasts] = [rng.u64(..600), lasts].map(Duration::from_millis);
            Fault { kind, dice: rng.usize(..1 << 30), after, lasts }
        };
        kinds.into_iter().map(fault).collect::<Vec<_>>()
    });
    decks.flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_deals_the_same_faults_and_soon_every_kind() {
        for seed in 0..50 {
            let [first, again, other] =
                [seed, seed, seed + 1].map(|seed| Vec::from_iter(deal(seed).take(40)));
            assert!(first == again && first != other);
            assert!(DECK.iter().all(|(kind, _)| first.iter().any(|fault| fault.kind == *kind)));
        }
    }
}
