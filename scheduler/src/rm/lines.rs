//! Waiting lines, in which the first member that wants one of some classes is found in
//! logarithmic time, however many others stand before it.
//!
//! A line is a treap whose every link knows what all those below it want.

use super::slab::Id;

/// A set of classes. Once there are more classes than bits, they share them.
pub type Mask = u64;
/// Lower goes first.
pub type Rank = [u64; 3];

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Line(Option<u32>);

impl Line {
    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }
}

#[derive(Clone, Copy, Default)]
struct Link {
    rank: Rank,
    wants: Mask,
    all_want: Mask,
    before: Line,
    after: Line,
    listed: bool,
}

/// The links of many lines. A member is in one at most.
#[derive(Default)]
pub struct Lines<const KIND: char>(Vec<Link>);

impl<const KIND: char> Lines<KIND> {
    /// Puts a member in the line, moves it, or with `None` takes it out.
    pub fn set(&mut self, line: &mut Line, Id(member): Id<KIND>, place: Option<(Rank, Mask)>) {
        if self.0.len() <= member as usize {
            self.0.resize(member as usize + 1, Link::default());
        }
        let old = self.link(member);
        if old.listed.then_some((old.rank, old.wants)) == place {
            return;
        }
        if old.listed {
            *line = self.remove(*line, member);
        }
        let (rank, wants) = place.unwrap_or_default();
        self.0[member as usize] = Link { rank, wants, listed: place.is_some(), ..Link::default() };
        if place.is_some() {
            *line = self.insert(*line, member);
        }
    }

    pub fn wants(&self, line: Line) -> Mask {
        line.0.map_or(0, |top| self.link(top).all_want)
    }

    pub fn rank(&self, Id(member): Id<KIND>) -> Rank {
        self.link(member).rank
    }

    pub fn head(&self, line: Line) -> Option<Id<KIND>> {
        std::iter::successors(line.0, |&at| self.link(at).before.0).last().map(Id)
    }

    /// The first member that wants something in `mask` and is accepted.
    pub fn find(
        &self,
        line: Line,
        mask: Mask,
        accept: &mut impl FnMut(Id<KIND>) -> bool,
    ) -> Option<Id<KIND>> {
        let top = line.0.filter(|_| self.wants(line) & mask != 0)?;
        let link = self.link(top);
        self.find(link.before, mask, accept)
            .or_else(|| (link.wants & mask != 0 && accept(Id(top))).then_some(Id(top)))
            .or_else(|| self.find(link.after, mask, accept))
    }

    pub fn for_each(&self, line: Line, visit: &mut impl FnMut(Id<KIND>)) {
        let Some(top) = line.0 else { return };
        self.for_each(self.link(top).before, visit);
        visit(Id(top));
        self.for_each(self.link(top).after, visit);
    }

    fn link(&self, member: u32) -> &Link {
        &self.0[member as usize]
    }

    fn precedes(&self, a: u32, b: u32) -> bool {
        (&self.link(a).rank, a) < (&self.link(b).rank, b)
    }

    fn join(&mut self, before: Line, top: u32, after: Line) -> Line {
        let below = self.wants(before) | self.wants(after);
        let link = &mut self.0[top as usize];
        (link.before, link.after, link.all_want) = (before, after, link.wants | below);
        Line(Some(top))
    }

    fn sides(&self, top: u32) -> (Line, Line) {
        (self.link(top).before, self.link(top).after)
    }

    /// Rebuilds the side of `top` on which `member` belongs.
    fn descend(
        &mut self,
        top: u32,
        member: u32,
        edit: impl Fn(&mut Self, Line, u32) -> Line,
    ) -> Line {
        let (mut before, mut after) = self.sides(top);
        let side = if self.precedes(member, top) { &mut before } else { &mut after };
        *side = edit(self, *side, member);
        self.join(before, top, after)
    }

    fn insert(&mut self, line: Line, member: u32) -> Line {
        match line.0 {
            Some(top) if height(top) > height(member) => self.descend(top, member, Self::insert),
            _ => {
                let (before, after) = self.split(line, member);
                self.join(before, member, after)
            }
        }
    }

    fn remove(&mut self, line: Line, member: u32) -> Line {
        match line.0 {
            Some(top) if top != member => self.descend(top, member, Self::remove),
            _ => {
                let (before, after) = self.sides(member);
                self.merge(before, after)
            }
        }
    }

    fn split(&mut self, line: Line, member: u32) -> (Line, Line) {
        let Some(top) = line.0 else { return (line, line) };
        let (before, after) = self.sides(top);
        if self.precedes(top, member) {
            let (middle, rest) = self.split(after, member);
            (self.join(before, top, middle), rest)
        } else {
            let (rest, middle) = self.split(before, member);
            (rest, self.join(middle, top, after))
        }
    }

    fn merge(&mut self, first: Line, second: Line) -> Line {
        let (Some(a), Some(b)) = (first.0, second.0) else { return Line(first.0.or(second.0)) };
        if height(a) > height(b) {
            let after = self.merge(self.link(a).after, second);
            self.join(self.link(a).before, a, after)
        } else {
            let before = self.merge(first, self.link(b).before);
            self.join(before, b, self.link(b).after)
        }
    }
}

/// Scattered, which keeps a line balanced whatever its ranks are.
fn height(member: u32) -> u32 {
    let mixed = member.wrapping_mul(0x9E37_79B1);
    (mixed ^ mixed >> 15).wrapping_mul(0x85EB_CA6B)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_finds_what_a_sorted_list_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut lines, mut line) = (Lines::<'t'>::default(), Line::default());
        let mut model = [None; 60];
        for _ in 0..3000 {
            let member = random.u32(..60);
            let place = ([random.u64(..9), 0, 0], 1 << random.u32(..16));
            model[member as usize] = (random.u8(..4) > 0).then_some(place);
            lines.set(&mut line, Id(member), model[member as usize]);

            let mask = 3 << random.u32(..16);
            let listed = (0..).zip(model).filter_map(|(id, place)| Some((place?, Id(id))));
            let wanted = listed.filter(|&((_, wants), id)| wants & mask != 0 && id.0 % 3 > 0);
            let first = wanted.map(|((rank, _), id)| (rank, id)).min().map(|(_, id)| id);
            assert_eq!(lines.find(line, mask, &mut |id| id.0 % 3 > 0), first);
        }
    }
}
