//! The partitions that a fetch still lacks: whom to ask for them now, and when to call them lost.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use heddle_proto::NodeName;

use super::{sites::Site, store::MAX_ASKED};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// One partition, and where it is to go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Want {
    /// Which of the vertex's inputs it comes by.
    pub source: usize,
    /// Its producer's place in that vertex.
    pub producer: u64,
    pub partition: u64,
    pub nest: usize,
}

/// Why a partition did not come.
#[derive(Clone, Debug, PartialEq)]
pub struct Miss {
    pub reason: String,
    /// It is missing or damaged. Otherwise its node did not answer.
    pub is_certain: bool,
}

pub struct Item {
    pub want: Want,
    trial: Option<Box<Trial>>,
}

/// How a site has failed so far.
struct Trial {
    site: Site,
    since: Instant,
    retry_at: Instant,
    told: Option<Instant>,
}

/// One request.
pub struct Visit {
    pub node: Arc<NodeName>,
    /// Each with its producer's attempt.
    pub items: Vec<(Item, u32)>,
}

pub struct Agenda {
    waiting: Vec<Item>,
    patience: Duration,
}

impl Agenda {
    pub fn new(wants: Vec<Want>, patience: Duration) -> Self {
        Self {
            waiting: wants.into_iter().map(|want| Item { want, trial: None }).collect(),
            patience,
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Takes all that can be asked for now. Also says when more can, if no site changes.
    pub fn take_due<'a>(
        &mut self,
        site_of: impl Fn(&Want) -> Option<&'a Site>,
        now: Instant,
    ) -> (Vec<Visit>, Option<Instant>) {
        let mut next = None::<Instant>;
        let is_due = |item: &mut Item| {
            let site = site_of(&item.want);
            item.trial.take_if(|trial| Some(&trial.site) != site);
            let later = item.trial.as_ref().map(|trial| trial.retry_at).filter(|at| *at > now);
            next = next.into_iter().chain(later).min();
            site.is_some() && later.is_none()
        };
        // The order differs for each consumer, so that they do not all go to one node first.
        let (mut open, mut visits) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for item in self.waiting.extract_if(.., is_due) {
            let Some(Site { node, attempt }) = site_of(&item.want) else { continue };
            let items = open.entry(node).or_default();
            items.push((item, *attempt));
            if items.len() == MAX_ASKED {
                visits.push(Visit { node: Arc::clone(node), items: std::mem::take(items) });
            }
        }
        let rest = open.into_iter().filter(|(_, items)| !items.is_empty());
        visits.extend(rest.map(|(node, items)| Visit { node: Arc::clone(node), items }));
        (visits, next)
    }

    /// Puts back what did not come from `site`. Returns whether the scheduler is now to be told.
    pub fn missed(&mut self, mut item: Item, site: Site, miss: &Miss, now: Instant) -> bool {
        let first = || Box::new(Trial { site, since: now, retry_at: now, told: None });
        let trial = item.trial.get_or_insert_with(first);
        let is_due = |since| now.duration_since(since) >= self.patience;
        let tells = trial.told.map_or(miss.is_certain || is_due(trial.since), is_due);
        if tells {
            trial.told = Some(now);
        }
        // What is lost for certain is tried again only in case the scheduler did not hear.
        let pause = (now - trial.since).clamp(FIRST_RETRY, SLOWEST_RETRY);
        trial.retry_at = now + if miss.is_certain { self.patience } else { pause };
        self.waiting.push(item);
        tells
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(10);

    fn site(node: u8, attempt: u32) -> Site {
        Site { node: Arc::new(format!("n{node}").parse().unwrap()), attempt }
    }

    fn agenda(count: usize) -> Agenda {
        let want = |producer| Want { source: 0, producer, partition: 0, nest: 0 };
        Agenda::new((0..count as u64).map(want).collect(), PATIENCE)
    }

    /// When the scheduler is told, in whole seconds, of a site that always fails in this way.
    fn tellings(is_certain: bool) -> Vec<u64> {
        let (mut agenda, site, start) = (agenda(1), site(1, 1), Instant::now());
        let (miss, mut now, mut told) = (Miss { reason: String::new(), is_certain }, start, vec![]);
        while now - start < PATIENCE * 5 / 2 {
            let (visits, next) = agenda.take_due(|_| Some(&site), now);
            for (item, _) in visits.into_iter().flat_map(|visit| visit.items) {
                let tells = agenda.missed(item, site.clone(), &miss, now);
                told.extend(tells.then_some((now - start).as_secs()));
            }
            now = next.unwrap_or(now);
        }
        told
    }

    #[test]
    fn damage_is_told_at_once_and_silence_after_a_while_and_both_again() {
        assert_eq!((tellings(true), tellings(false)), (vec![0, 10, 20], vec![10, 20]));
    }

    #[test]
    fn a_newer_site_is_tried_at_once() {
        let (mut agenda, now, old, new) = (agenda(1), Instant::now(), site(1, 1), site(1, 2));
        let (item, _) = agenda.take_due(|_| Some(&old), now).0.remove(0).items.remove(0);
        agenda.missed(item, old.clone(), &Miss { reason: String::new(), is_certain: true }, now);
        assert!(agenda.take_due(|_| Some(&old), now).0.is_empty());
        assert_eq!(agenda.take_due(|_| Some(&new), now).0[0].items[0].1, 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(8),
            cases: 32,
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_known_partition_is_asked_of_its_node_once_in_few_requests(
            nodes in vec(proptest::option::of(0..2u8), 0..5000),
        ) {
            let sites: Vec<_> = nodes.iter().map(|node| node.map(|node| site(node, 1))).collect();
            let mut agenda = agenda(sites.len());
            let site_of = |want: &Want| sites[want.producer as usize].as_ref();
            let (visits, _) = agenda.take_due(site_of, Instant::now());
            let mut asked = vec![None; sites.len()];
            for Visit { node, items } in &visits {
                prop_assert!((1..=MAX_ASKED).contains(&items.len()));
                for (item, attempt) in items {
                    let site = Site { node: Arc::clone(node), attempt: *attempt };
                    prop_assert_eq!(asked[item.want.producer as usize].replace(site), None);
                }
            }
            prop_assert_eq!(agenda.len(), nodes.iter().filter(|node| node.is_none()).count());
            prop_assert!(asked == sites && visits.len() <= 2 + sites.len() / MAX_ASKED);
        }
    }
}
