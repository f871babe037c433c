//! Waiting lines, in which the first member that wants one of some classes is found in
//! logarithmic time, however many others stand before it.
//!
//! A short line is a sorted array. A long one is a B-tree whose every section knows what all those
//! in it want.

use smallvec::SmallVec;

use super::slab::Id;

/// A set of classes. Once there are more classes than bits, they share them.
pub type Mask = u64;
/// Lower goes first.
pub type Rank = [u64; 3];

/// A line with more seats than this is split.
const WIDTH: usize = 16;

#[derive(Clone, Copy)]
struct Seat {
    rank: Rank,
    member: u32,
    wants: Mask,
}

impl Seat {
    fn precedes(&self, other: &Self) -> bool {
        let key = |&Self { rank: [first, second, third], member, .. }: &Self| {
            (u128::from(first) << 64 | u128::from(second), third, member)
        };
        key(self) < key(other)
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Line {
    wants: Mask,
    /// If there are any, each seat stands for one: it is its first, with the wants of all.
    sections: Vec<Line>,
    seats: SmallVec<[Seat; 4]>,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    pub fn wants(&self) -> Mask {
        self.wants
    }

    pub fn head<const KIND: char>(&self) -> Option<(Id<KIND>, Rank)> {
        self.seats.first().map(|seat| (Id(seat.member), seat.rank))
    }

    /// Takes a member from its `old` rank, if it had one, to its `new` place, if it gets one.
    pub fn set<const KIND: char>(
        &mut self,
        Id(member): Id<KIND>,
        old: Option<Rank>,
        new: Option<(Rank, Mask)>,
    ) {
        let old = old.map(|rank| Seat { rank, member, wants: 0 });
        let new = new.map(|(rank, wants)| Seat { rank, member, wants });
        if let Some(new) = new.filter(|_| old.is_some() && self.sections.is_empty()) {
            return self.shift(new);
        }
        old.inspect(|seat| self.remove(seat));
        if let Some(second) = new.and_then(|seat| self.insert(seat)) {
            let sections = vec![std::mem::take(self), second];
            let seats = sections.iter().map(Self::summary).collect();
            *self = Self { wants: 0, sections, seats };
            self.sum_wants();
        }
        while self.sections.len() == 1 {
            *self = self.sections.remove(0);
        }
    }

    /// Visits the members that want something in `mask`, in order, until one gives an answer.
    #[inline]
    pub fn find<const KIND: char, T>(
        &self,
        mask: Mask,
        visit: &mut impl FnMut(Id<KIND>, Rank) -> Option<T>,
    ) -> Option<T> {
        let mut wanting = self.seats.iter().enumerate().filter(|(_, seat)| seat.wants & mask != 0);
        wanting.find_map(|(at, seat)| match self.sections.get(at) {
            Some(section) => section.find(mask, visit),
            None => visit(Id(seat.member), seat.rank),
        })
    }

    pub fn for_each<const KIND: char>(&self, visit: &mut impl FnMut(Id<KIND>)) {
        if self.sections.is_empty() {
            self.seats.iter().for_each(|seat| visit(Id(seat.member)));
        }
        self.sections.iter().for_each(|section| section.for_each(visit));
    }

    /// Moves a member within a line that has no sections.
    fn shift(&mut self, seat: Seat) {
        let seats = &mut self.seats[..];
        let Some(mut at) = seats.iter().position(|old| old.member == seat.member) else { return };
        let wanted = seats[at].wants;
        while at > 0 && seat.precedes(&seats[at - 1]) {
            seats[at] = seats[at - 1];
            at -= 1;
        }
        while at + 1 < seats.len() && seats[at + 1].precedes(&seat) {
            seats[at] = seats[at + 1];
            at += 1;
        }
        seats[at] = seat;
        if wanted != seat.wants {
            self.sum_wants();
        }
    }

    /// Returns the second half, if it had to split.
    fn insert(&mut self, seat: Seat) -> Option<Self> {
        let behind = self.up_to(&seat);
        let at = behind.saturating_sub(1);
        if let Some(section) = self.sections.get_mut(at) {
            let second = section.insert(seat);
            self.seats[at] = section.summary();
            if let Some(second) = second {
                self.seats.insert(at + 1, second.summary());
                self.sections.insert(at + 1, second);
            }
        } else {
            self.seats.insert(behind, seat);
        }
        self.wants |= seat.wants;
        (self.seats.len() > WIDTH).then(|| {
            let sections = self.sections.split_off(self.sections.len().min(WIDTH / 2));
            let seats = self.seats.drain(WIDTH / 2..).collect();
            let mut second = Self { wants: 0, sections, seats };
            self.sum_wants();
            second.sum_wants();
            second
        })
    }

    fn remove(&mut self, seat: &Seat) {
        let at = self.up_to(seat) - 1;
        self.sections.get_mut(at).into_iter().for_each(|section| section.remove(seat));
        match self.sections.get(at) {
            Some(section) if !section.is_empty() => self.seats[at] = section.summary(),
            Some(_) => _ = (self.sections.remove(at), self.seats.remove(at)),
            None => _ = self.seats.remove(at),
        }
        self.sum_wants();
    }

    /// How many seats come no later than this one.
    fn up_to(&self, seat: &Seat) -> usize {
        self.seats.iter().take_while(|other| !seat.precedes(other)).count()
    }

    fn summary(&self) -> Seat {
        Seat { wants: self.wants, ..self.seats[0] }
    }

    fn sum_wants(&mut self) {
        self.wants = self.seats.iter().fold(0, |all, seat| all | seat.wants);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_finds_what_a_sorted_list_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for members in [3, WIDTH, WIDTH * WIDTH * 2] {
            let (mut line, mut model) = (Line::default(), vec![None; members]);
            for step in 0..6000 {
                let member = random.usize(..members);
                // It grows, and then all but empties.
                let stays = random.u8(..32) < if step < 3000 { 24 } else { 1 };
                let new = stays.then(|| ([random.u64(..9), 0, 0], 1 << random.u32(..16)));
                let old = std::mem::replace(&mut model[member], new);
                line.set(Id::<'t'>(member as u32), old.map(|(rank, _)| rank), new);

                let listed = (0..).zip(&model).filter_map(|(id, &place)| Some((place?, id)));
                assert_eq!(line.wants(), listed.clone().fold(0, |all, ((_, it), _)| all | it));
                let mask = 3 << random.u32(..16);
                let wanted = listed.filter(|&((_, wants), id)| wants & mask != 0 && id % 3 > 0);
                let accept = &mut |Id::<'t'>(id), rank| (id % 3 > 0).then_some((rank, id));
                assert_eq!(line.find(mask, accept), wanted.map(|(it, id)| (it.0, id)).min());
            }
        }
    }
}
