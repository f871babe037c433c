//! Reading one log by its name, from anywhere in it, across broken connections.

use anyhow::Result;
use heddle_proto::v1;
use rustix::stdio::stdout;

use crate::{
    client::{Client, RETRY_PAUSE, is_break},
    console,
    link::refusal,
};

const FIRST_BLOCK: u64 = 64 << 10;
const LARGEST_BLOCK: u64 = 4 << 20;

pub struct Log<'a> {
    pub client: &'a Client,
    pub target: &'a str,
    pub name: &'a [u8],
}

impl Log<'_> {
    pub async fn print(&self, offset: u64, follow: bool) -> Result<()> {
        self.read(offset, None, follow, async |bytes| console::write(stdout(), &bytes)).await
    }

    /// Where its last `lines` begin, when it is `size` long.
    pub async fn tail(&self, size: u64, lines: u64) -> Result<u64> {
        let block = async |start, end| {
            let mut block = Vec::new();
            let gather = async |bytes: Vec<u8>| {
                block.extend(bytes);
                Ok(())
            };
            self.read(start, Some(end), false, gather).await.map(|()| block)
        };
        find_tail(size, lines, FIRST_BLOCK, block).await
    }

    pub async fn read(
        &self,
        mut offset: u64,
        end: Option<u64>,
        follow: bool,
        mut take: impl AsyncFnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        while end.is_none_or(|end| offset < end) {
            let (target, name) = (self.target.into(), self.name.into());
            let limit = end.map_or(0, |end| end - offset);
            let request = v1::ReadLogRequest { target, name, offset, limit, follow };
            let mut chunks =
                self.client.call(async |stub| stub.read_log(request.clone()).await).await?;
            loop {
                match chunks.message().await {
                    Ok(Some(v1::Chunk { data })) => {
                        offset += data.len() as u64;
                        take(data).await?;
                    }
                    Ok(None) => return Ok(()),
                    Err(status) if is_break(&status) => break,
                    Err(status) => return Err(refusal(status)),
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}

/// Reads backwards, in ever larger blocks.
async fn find_tail(
    size: u64,
    mut lines: u64,
    mut step: u64,
    read: impl AsyncFn(u64, u64) -> Result<Vec<u8>>,
) -> Result<u64> {
    if lines == 0 {
        return Ok(size);
    }
    // A line break in the last byte begins no line.
    let mut end = size.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(step);
        let block = read(start, end).await?;
        for (at, _) in block.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(start + at as u64 + 1);
            }
        }
        (end, step) = (start, (2 * step).min(LARGEST_BLOCK));
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_tail_is_found_by_reading_little_more_than_itself(log in "[ab\n]{0,200}", lines in 0..12usize) {
            let read = Cell::new(0);
            let block = async |start: u64, end: u64| {
                read.set(read.get() + (end - start) as usize);
                Ok(log[start as usize..end as usize].into())
            };
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let offset = runtime.block_on(find_tail(log.len() as u64, lines as u64, 2, block)).unwrap();
            let all: Vec<_> = log.split_inclusive('\n').collect();
            let tail = all[all.len().saturating_sub(lines)..].concat();
            prop_assert_eq!(&log[offset as usize..], &tail);
            prop_assert!(read.get() <= 2 * tail.len() + 2);
        }
    }
}
