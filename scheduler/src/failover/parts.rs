//! Cuts the journal's entries into parts that etcd will take, and joins them again.
//!
//! Parts are numbered from 1, and no number is used twice. An entry's position is its last part's
//! number. One whose leader fell before that part was never confirmed, and is passed over.

/// Well within etcd's limit on a request.
const MAX_PART: usize = 256 << 10;
/// Flags in a part's first byte.
const FIRST: u8 = 1;
const LAST: u8 = 2;

pub fn split(entry: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let count = entry.len().div_ceil(MAX_PART);
    entry.chunks(MAX_PART).enumerate().map(move |(index, bytes)| {
        let flags = (u8::from(index == 0) * FIRST) | (u8::from(index + 1 == count) * LAST);
        [&[flags][..], bytes].concat()
    })
}

pub struct Joiner {
    /// The number of the last part that it has had.
    pub seen: u64,
    unfinished: Option<Vec<u8>>,
}

impl Joiner {
    pub fn after(position: u64) -> Self {
        Self { seen: position, unfinished: None }
    }

    /// Takes the next part. If that ends an entry, it gives the entry with its position.
    pub fn push(&mut self, part: &[u8]) -> Result<Option<(u64, Vec<u8>)>, String> {
        self.seen += 1;
        let damaged = || format!("part {} of the journal in etcd is damaged", self.seen);
        let (&flags, bytes) = part.split_first().ok_or_else(damaged)?;
        let begun = if flags & FIRST == 0 { self.unfinished.take() } else { Some(Vec::new()) };
        let mut entry = begun.ok_or_else(damaged)?;
        entry.extend_from_slice(bytes);
        if flags & LAST == 0 {
            self.unfinished = Some(entry);
            return Ok(None);
        }
        self.unfinished = None;
        Ok(Some((self.seen, entry)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_entries_come_back_and_torn_ones_never_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut parts, mut whole, mut torn) = (Vec::new(), Vec::new(), 0);
        for byte in 0..60 {
            let entry =
                vec![byte; random.usize(..3) * MAX_PART + [1, 9, MAX_PART][random.usize(..3)]];
            let count = split(&entry).count();
            let written = if random.bool() { count } else { random.usize(..count) };
            parts.extend(split(&entry).take(written));
            whole.extend((written == count).then_some((parts.len() as u64, entry)));
            torn += usize::from((1..count).contains(&written));
        }
        assert!(torn > 3 && parts.iter().all(|part| part.len() <= MAX_PART + 1));

        for (skipped, position) in [(0, 0), (5, whole[4].0)] {
            let mut joiner = Joiner::after(position);
            let rest = parts[position as usize..].iter();
            let joined: Vec<_> = rest.filter_map(|part| joiner.push(part).unwrap()).collect();
            assert!(joined == whole[skipped..]);
        }
    }

    #[test]
    fn a_part_without_a_beginning_is_damage() {
        assert!(Joiner::after(0).push(&[LAST, 7]).is_err());
        assert!(Joiner::after(0).push(&[]).is_err());
    }
}
