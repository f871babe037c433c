//! Puts results in the order of their items.

use std::collections::BTreeMap;

use heddle_proto::v1;
use heddle_report::Attempt;
use prost::Message;

/// Beyond this, output that waits for its turn is read again when that comes.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Results that came before their turn.
#[derive(Default)]
pub struct Order {
    next: u64,
    held: BTreeMap<u64, v1::TaskResult>,
    bytes: usize,
}

impl Order {
    /// Once the job is over, no gap will be filled.
    pub fn release(&mut self, results: Vec<v1::TaskResult>, is_over: bool) -> Vec<v1::TaskResult> {
        for mut result in results {
            if let Some(end) = result.end.as_mut().filter(|_| self.bytes > MAX_HELD_BYTES) {
                end.stdout.iter_mut().chain(&mut end.stderr).for_each(|it| it.data = Vec::new());
            }
            self.bytes += result.encoded_len();
            self.held.insert(Attempt::of(&result).index, result);
        }
        let mut ready = Vec::new();
        while let Some(first) =
            self.held.first_entry().filter(|it| is_over || *it.key() == self.next)
        {
            self.next += 1;
            self.bytes -= first.get().encoded_len();
            ready.push(first.remove());
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_waits_for_those_before_it_until_the_job_is_over() {
        let mut order = Order::default();
        let mut release = |indexes: &[u64], is_over| {
            let result = |&index| {
                let id = Some(v1::AttemptId { index, ..Default::default() });
                v1::TaskResult {
                    end: Some(v1::TaskEnd { id, ..Default::default() }),
                    ..Default::default()
                }
            };
            let ready = order.release(indexes.iter().map(result).collect(), is_over);
            ready.iter().map(|result| Attempt::of(result).index).collect::<Vec<_>>()
        };
        assert_eq!(release(&[2, 1, 6], false), [0u64; 0]);
        assert_eq!(release(&[0, 4], false), [0, 1, 2]);
        assert_eq!(release(&[], true), [4, 6]);
    }
}
