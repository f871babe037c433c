//! Resources as plain vectors, and the names of their dimensions.

use std::{array, iter::Sum, ops};

use heddle_proto::{Bytes, Cpus, Resources};

use super::{Size, offers::Offer, settings::Amounts};

pub const MEMORY: usize = 0;
pub const CPUS: usize = 1;
pub const DIMENSIONS: usize = 8;
pub const COUNTS: ops::Range<usize> = 2..DIMENSIONS;
/// The most of anything on one node, so that an absurd claim cannot overflow the cluster's total.
const MAX_QUANTITY: u64 = Offer::MOST;

/// Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(pub [u64; DIMENSIONS]);

impl Amount {
    pub const NONE: Self = Self([0; DIMENSIONS]);
    pub const UNLIMITED: Self = Self([u64::MAX; DIMENSIONS]);

    pub fn with(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(array::from_fn(|d| combine(self[d], other[d])))
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.lacking(room).next().is_none()
    }

    /// The dimensions in which it does not fit.
    pub fn lacking(self, room: Self) -> impl Iterator<Item = usize> {
        (0..DIMENSIONS).filter(move |&d| self[d] > room[d])
    }

    /// Whether both have some of the same resource.
    pub fn overlaps(self, other: Self) -> bool {
        self.with(other, u64::min) != Self::NONE
    }

    /// Its fraction of each dimension that `whole` has.
    pub fn fractions(self, whole: Self) -> impl Iterator<Item = (usize, f64)> {
        let present = (0..DIMENSIONS).filter(move |&d| whole[d] > 0);
        present.map(move |d| (d, self[d] as f64 / whole[d] as f64))
    }

    /// Its dominant fraction of `whole`, which is infinite if that is nothing.
    pub fn ratio(self, whole: Self) -> f64 {
        self.fractions(whole).map(|(_, part)| part).reduce(f64::max).unwrap_or(f64::INFINITY)
    }

    pub fn resources(self) -> Resources {
        Resources { memory: Bytes(self[MEMORY]), cpus: Cpus(self[CPUS]) }
    }
}

impl ops::Index<usize> for Amount {
    type Output = u64;

    fn index(&self, dimension: usize) -> &u64 {
        &self.0[dimension]
    }
}

impl ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }
}

impl ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.with(other, u64::saturating_sub)
    }
}

impl ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::NONE, ops::Add::add)
    }
}

/// Names are learnt from nodes and their containers, so that no request can use one up.
#[derive(Default)]
pub struct Dimensions {
    names: Vec<String>,
    pub ignore_cpus: bool,
}

impl Dimensions {
    pub fn learn(&mut self, size: &Size) -> Amount {
        for name in size.counts.keys() {
            if self.names.len() < COUNTS.len() && !self.names.contains(name) {
                self.names.push(name.clone());
            }
        }
        Amount(self.amount(size).0.map(|quantity| quantity.min(MAX_QUANTITY)))
    }

    pub fn knows(&self, size: &Size) -> bool {
        size.counts.iter().all(|(name, &count)| count == 0 || self.names.contains(name))
    }

    /// Leaves out the counts that it does not know.
    pub fn amount(&self, size: &Size) -> Amount {
        self.vector(size.resources.memory.0, size.resources.cpus.0, |name| size.count(name))
    }

    pub fn written(&self, amounts: &Amounts, unset: u64) -> Amount {
        let memory = amounts.memory.map_or(unset, |memory| memory.0);
        let cpus = amounts.cpus.map_or(unset, |cpus| cpus.0);
        self.vector(memory, cpus, |name| amounts.counts.get(name).copied().unwrap_or(unset))
    }

    fn vector(&self, memory: u64, cpus: u64, count: impl Fn(&str) -> u64) -> Amount {
        Amount(array::from_fn(|d| match d {
            MEMORY => memory,
            CPUS => cpus,
            _ => self.names.get(d - COUNTS.start).map_or(0, |name| count(name)),
        }))
    }

    /// The part that the calculator counts.
    pub fn counted(&self, mut amount: Amount) -> Amount {
        if self.ignore_cpus {
            amount.0[CPUS] = 0;
        }
        amount
    }

    /// What must be free for a container of this size.
    pub fn need(&self, size: &Size) -> Amount {
        if self.knows(size) { self.counted(self.amount(size)) } else { Amount::UNLIMITED }
    }

    pub fn size(&self, amount: Amount) -> Size {
        let counts = self.names.iter().zip(COUNTS).filter(|&(_, d)| amount[d] > 0);
        let counts = counts.map(|(name, d)| (name.clone(), amount[d])).collect();
        Size { resources: amount.resources(), counts }
    }

    pub fn name(&self, dimension: usize) -> &str {
        match dimension {
            MEMORY => "memory",
            CPUS => "CPUs",
            _ => self.names.get(dimension - COUNTS.start).map_or("", String::as_str),
        }
    }

    /// A quantity with its unit.
    pub fn show(&self, dimension: usize, quantity: u64) -> String {
        match dimension {
            MEMORY => Bytes(quantity).to_string(),
            CPUS if quantity == Cpus::whole(1).0 => "1 CPU".into(),
            CPUS => format!("{} CPUs", Cpus(quantity)),
            _ => format!("{quantity} {}", self.name(dimension)),
        }
    }
}
