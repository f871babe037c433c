//! Forwarding the caller's stdin to a container.

use anyhow::Result;
use heddle_proto::v1;
use rustix::fs::{FileType, fstat};

use crate::{client::Client, console};

/// False for a terminal and for /dev/null.
pub fn stdin_is_data() -> bool {
    let kind = fstat(rustix::stdio::stdin()).map(|file| FileType::from_raw_mode(file.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket | FileType::RegularFile))
}

/// Each piece carries its offset, so one that is sent again after a break is written once.
pub async fn forward_stdin(client: &Client, target: &str) -> Result<()> {
    let mut offset = 0;
    loop {
        let data = tokio::task::spawn_blocking(|| console::read(v1::MAX_PIECE)).await??;
        let (length, end) = (data.len() as u64, data.is_empty());
        let input = Some(v1::Input { offset, data, end });
        let request = v1::WriteStdinRequest { target: target.into(), input };
        if client.call(async |stub| stub.write_stdin(request.clone()).await).await?.closed || end {
            return Ok(());
        }
        offset += length;
    }
}
