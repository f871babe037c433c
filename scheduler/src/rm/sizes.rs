//! Turns a request into a size: defaults, rounding, what no node could hold, and what fits.

use std::collections::BTreeMap;

use heddle_proto::{Bytes, Cpus, Resources, text, v1};

use super::{
    Refusal, ResourceManager, Size,
    amount::{Amount, CPUS, DIMENSIONS, MEMORY},
    settings::Amounts,
};

const DEFAULT: Resources = Resources { memory: Bytes::gib(1), cpus: Cpus::whole(1) };
const MEMORY_STEP: Bytes = Bytes::mib(16);

/// The capacities that there are.
#[derive(Default)]
pub struct Capacities {
    nodes: BTreeMap<Amount, usize>,
    /// Those that fit in no other. There are few, even if no two nodes are quite alike.
    largest: Vec<Amount>,
}

impl Capacities {
    /// Returns whether the largest changed.
    pub fn replace(&mut self, old: Option<Amount>, new: Amount) -> bool {
        let before = self.largest.clone();
        *self.nodes.entry(new).or_default() += 1;
        admit(&mut self.largest, new);
        if let Some(old) = old {
            self.nodes.entry(old).and_modify(|count| *count -= 1);
            if self.nodes.get(&old) == Some(&0) {
                self.nodes.remove(&old);
                self.largest.clear();
                self.nodes.keys().for_each(|&capacity| admit(&mut self.largest, capacity));
            }
        }
        self.largest != before
    }
}

fn admit(largest: &mut Vec<Amount>, capacity: Amount) {
    if !largest.iter().any(|&other| capacity.fits_in(other)) {
        largest.retain(|other| !other.fits_in(capacity));
        largest.push(capacity);
        largest.sort();
    }
}

impl ResourceManager {
    /// The size that a request gets. Neither a default nor rounding makes it outgrow the maximum,
    /// or every node that could hold it.
    pub fn size_for(&self, asked: &Size) -> Size {
        let sizes = &self.settings.sizes;
        let mut step = self.bound(&sizes.step, 0);
        if step[MEMORY] == 0 {
            step.0[MEMORY] = MEMORY_STEP.0;
        }
        let (exact, minimum) = (self.dimensions.amount(asked), self.bound(&sizes.minimum, 0));
        let rounded = Amount(std::array::from_fn(|d| {
            let raised = match (d, exact[d]) {
                (MEMORY, 0) => DEFAULT.memory.0,
                (CPUS, 0) => DEFAULT.cpus.0,
                (_, 0) => return 0,
                (_, quantity) => quantity,
            }
            .max(minimum[d]);
            raised.checked_next_multiple_of(step[d]).unwrap_or(raised)
        }));
        let capped = |cap| rounded.with(cap, u64::min).with(exact, u64::max);
        let holders = self.caps().filter(|&cap| exact.fits_in(cap));
        let amount = holders.map(capped).max().unwrap_or_else(|| capped(self.maximum()));
        let mut size = self.dimensions.size(amount);
        for (name, &count) in asked.counts.iter().filter(|&(_, &count)| count > 0) {
            size.counts.entry(name.clone()).or_insert(count);
        }
        size
    }

    /// The largest container that may be asked for, by memory first.
    pub fn largest(&self) -> Resources {
        let capacities = self.capacities.largest.iter();
        let capped = capacities.map(|capacity| capacity.with(self.maximum(), u64::min));
        capped.max().unwrap_or_default().resources()
    }

    pub(super) fn check_size(&self, asked: &Size) -> Result<(), Refusal> {
        let excess = self.settings.sizes.maximum.as_ref().and_then(|most| most.passed_by(asked));
        if let Some(most) = excess {
            return Err(Refusal::Forbidden(format!("a container may have at most {most}")));
        }
        let exact = self.dimensions.amount(asked);
        // The best advice changes as little of the request as it can.
        let merit = |cap: &Amount| {
            (std::cmp::Reverse((exact - *cap).0[CPUS..].to_vec()), cap[MEMORY], cap[CPUS])
        };
        let Some(largest) = self.caps().max_by_key(merit) else { return Ok(()) };
        if self.dimensions.knows(asked) && exact.fits_in(largest) {
            return Ok(());
        }
        let (wanted, most) = (asked.resources, self.dimensions.size(largest));
        if let Some((name, count)) = asked.counts.iter().find(|&(name, &n)| n > most.count(name)) {
            let (shown, most) = (text::line(name), most.count(name));
            return Err(Refusal::TooLarge(format!(
                "no node has {count} {shown}; the most that would fit is {most}"
            )));
        }
        let Resources { memory, cpus } = most.resources;
        let problem = match (wanted.memory > memory, wanted.cpus > cpus) {
            (true, false) if wanted.cpus.0 == 0 => format!("no node can hold {}", wanted.memory),
            (false, true) if wanted.memory.0 == 0 => format!("no node has {} CPUs", wanted.cpus),
            _ => format!("no node can hold {asked}"),
        };
        // Rounded down, so that the advice is both short and certain to be accepted.
        let whole_mib = Bytes::mib(memory.0 >> 20);
        let memory = if whole_mib.0 == 0 { memory } else { whole_mib }.exact();
        let cpus =
            if self.dimensions.ignore_cpus { String::new() } else { format!(" --cpus {cpus}") };
        Err(Refusal::TooLarge(format!(
            "{problem}; the largest that would fit is --mem {memory}{cpus}"
        )))
    }

    /// How many containers of one size each kind of open node holds, and what is then stranded.
    pub fn fit(&self, asked: &Size) -> v1::FitResponse {
        let size = self.size_for(asked);
        let (amount, need) = (self.dimensions.amount(&size), self.dimensions.need(&size));
        let times = |room: Amount| {
            let each = (0..DIMENSIONS).filter_map(|d| Some((room[d].checked_div(need[d])?, d)));
            each.min().unwrap_or_default()
        };
        let unknown = size.counts.keys().find(|&name| {
            !self.dimensions.knows(&Size { counts: [(name.clone(), 1)].into(), ..Size::default() })
        });
        let mut kinds = BTreeMap::new();
        for (_, node) in self.nodes.iter() {
            let Some(capacity) = node.offered() else { continue };
            let kind = kinds.entry(capacity).or_insert_with(|| {
                let (containers, limit) = times(capacity);
                let left = capacity
                    .with(amount, |all, each| all.saturating_sub(each.saturating_mul(containers)));
                v1::NodeFit {
                    capacity: Some(capacity.resources().into()),
                    containers,
                    stranded: Some(left.resources().into()),
                    limited_by: unknown.map_or(self.dimensions.name(limit), |name| name).into(),
                    ..Default::default()
                }
            });
            kind.nodes += 1;
            kind.containers_now += node.free().map_or(0, |free| times(free).0);
        }
        let nodes = kinds.into_values().rev().collect();
        v1::FitResponse { resources: Some(size.resources.into()), nodes }
    }

    /// The smallest container, which is the grain of user limits.
    pub(super) fn grain(&self) -> Amount {
        let least = Resources { memory: Bytes(1), cpus: Cpus(1) };
        self.dimensions.amount(&self.size_for(&least.into()))
    }

    fn bound(&self, amounts: &Option<Amounts>, unset: u64) -> Amount {
        self.dimensions.written(amounts.as_ref().unwrap_or(&Amounts::default()), unset)
    }

    fn maximum(&self) -> Amount {
        self.bound(&self.settings.sizes.maximum, u64::MAX)
    }

    /// The most that a container can have on each of the largest nodes.
    fn caps(&self) -> impl Iterator<Item = Amount> {
        let uncounted = Amount::UNLIMITED - self.dimensions.counted(Amount::UNLIMITED);
        let maximum = self.maximum();
        self.capacities.largest.iter().map(move |&node| (node + uncounted).with(maximum, u64::min))
    }
}

impl Amounts {
    /// The first of these amounts that `size` is above.
    pub(super) fn passed_by(&self, size: &Size) -> Option<String> {
        let memory = self.memory.filter(|&most| size.resources.memory > most);
        let cpus = self.cpus.filter(|&most| size.resources.cpus > most);
        let count = self.counts.iter().find(|&(name, &most)| size.count(name) > most);
        (memory.map(|most| most.to_string()))
            .or_else(|| cpus.map(|most| format!("{most} CPUs")))
            .or_else(|| count.map(|(name, most)| format!("{most} {name}")))
    }
}
