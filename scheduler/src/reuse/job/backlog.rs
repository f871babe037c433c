//! The bodies of tasks, packed tightly.

use std::collections::BTreeMap;

use heddle_proto::v1;
use prost::Message;

/// A page is freed when the last of its tasks is taken, so it is kept small.
const PAGE_BYTES: usize = 32 << 10;
/// What a page costs besides its tasks.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub struct Backlog {
    /// By the index of their first tasks.
    pages: BTreeMap<u64, Page>,
    /// How many tasks there have ever been.
    pub added: u64,
    pub bytes: usize,
}

struct Page {
    left: u64,
    items: Items,
}

enum Items {
    Numbers {
        start: i64,
        step: i64,
    },
    /// Encoded tasks, end to end.
    Listed {
        data: Box<[u8]>,
        ends: Box<[u32]>,
    },
}

impl Items {
    fn bytes(&self) -> usize {
        match self {
            Self::Numbers { .. } => OVERHEAD,
            Self::Listed { data, ends } => OVERHEAD + data.len() + size_of_val(&**ends),
        }
    }

    fn get(&self, offset: u64) -> v1::Task {
        match self {
            Self::Numbers { start, step } => {
                let number = start.wrapping_add(step.wrapping_mul(offset as i64));
                v1::Task { item: number.to_string().into_bytes(), ..Default::default() }
            }
            Self::Listed { data, ends } => {
                let start = offset.checked_sub(1).map_or(0, |before| ends[before as usize]);
                let bytes = &data[start as usize..ends[offset as usize] as usize];
                v1::Task::decode(bytes).expect("a task decodes as it was encoded")
            }
        }
    }
}

impl Backlog {
    pub fn add(&mut self, tasks: &[v1::Task], range: Option<v1::TaskRange>) {
        let (mut data, mut ends) = (Vec::new(), Vec::new());
        for (position, task) in tasks.iter().enumerate() {
            task.encode(&mut data).expect("a vector grows as needed");
            ends.push(data.len() as u32);
            if data.len() + size_of_val(&*ends) >= PAGE_BYTES || position + 1 == tasks.len() {
                let items = Items::Listed { data: data[..].into(), ends: ends[..].into() };
                self.push(ends.len() as u64, items);
                data.clear();
                ends.clear();
            }
        }
        if let Some(v1::TaskRange { start, step, count: count @ 1.. }) = range {
            self.push(count, Items::Numbers { start, step });
        }
    }

    fn push(&mut self, count: u64, items: Items) {
        let first = self.added;
        self.added += count;
        self.bytes += items.bytes();
        self.pages.insert(first, Page { left: count, items });
    }

    pub fn get(&self, index: u64) -> Option<v1::Task> {
        let (first, page) =
            self.pages.range(..=index).next_back().filter(|_| index < self.added)?;
        Some(page.items.get(index - first))
    }

    /// Once for each task, which must not be asked for again.
    pub fn take(&mut self, index: u64) -> Option<v1::Task> {
        let (&first, page) = self.pages.range_mut(..=index).next_back()?;
        let task = page.items.get(index - first);
        page.left -= 1;
        if page.left == 0 {
            self.bytes -= page.items.bytes();
            self.pages.remove(&first);
        }
        Some(task)
    }

    /// The tasks with the chosen indexes, but for those of ranges.
    pub fn listed(&self, is_chosen: impl Fn(u64) -> bool + Copy) -> impl Iterator<Item = v1::Task> {
        self.pages.iter().flat_map(move |(first, page)| {
            let count = if let Items::Listed { ends, .. } = &page.items { ends.len() } else { 0 };
            let chosen = (0..count as u64).filter(move |offset| is_chosen(first + offset));
            chosen.map(|offset| page.items.get(offset))
        })
    }
}
