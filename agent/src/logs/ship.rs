//! Sends the scheduler whatever it lacks of one container's logs.

use std::{io, sync::Arc};

use heddle_proto::{
    text,
    v1::{self, deposit_request::Kind},
};
use serde_bytes::{ByteBuf, Bytes as Name};
use tonic::{Code, Status};

use super::{
    Logs,
    ledger::Ledger,
    parts::{Part, Pass},
    shelf::{self, Shelf},
};

/// Why the scheduler does not have it all.
#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error("{0}")]
    Passing(String),
    /// By the scheduler, a limit or a file's mode. Trying again will hardly help.
    #[error("{0}")]
    Refused(String),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::Passing(format!("cannot read them: {error}"))
    }
}

impl From<Status> for Setback {
    fn from(status: Status) -> Self {
        let why = text::line(status.message());
        match status.code() {
            Code::InvalidArgument
            | Code::FailedPrecondition
            | Code::PermissionDenied
            | Code::NotFound => Self::Refused(why),
            // That includes a lack of room, which expiry or an operator may mend.
            _ => Self::Passing(why),
        }
    }
}

impl Logs {
    /// Once the container has ended, every byte of its own files is compared, because the job may
    /// have rewritten them.
    pub(super) async fn ship(
        &self,
        shelf: &Arc<Shelf>,
        ledger: &mut Ledger,
    ) -> Result<(), Setback> {
        let _turn = self.shippers.turn(&ledger.user).await;
        let Ledger { user, ended, shipped, .. } = ledger;
        let shelf::Contents { logs, mut gap } = shelf.contents(Some(user)).await?;
        shipped.retain(|known, _| logs.iter().any(|(name, _)| name == &known[..]));
        let mut room = self.settings.max_own_size.0;
        for (name, mark) in logs {
            let is_own = shelf::stream(&name).is_none();
            let Some(left) = room.checked_sub(if is_own { mark.size } else { 0 }) else {
                let most = self.settings.max_own_size;
                gap = Some(format!("its own files pass logs.max_own_size, which is {most}"));
                continue;
            };
            room = left;
            let thorough = is_own && ended.is_some();
            let known = shipped.get(Name::new(&name));
            if known.map_or(mark.size == 0, |known| known.mark == mark && !thorough) {
                continue;
            }
            let file = match shelf.open(Some(user), &name, Ok).await {
                Err(error) if is_own && error.kind() == io::ErrorKind::NotFound => {
                    gap = Some(format!("cannot open {}", name.escape_ascii()));
                    continue;
                }
                file => file?,
            };
            let known = shipped.entry(ByteBuf::from(&name[..])).or_default();
            let mut pass = Pass::new(known, file, mark, thorough);
            while let Some(Part { offset, length, frame }) = pass.next().await? {
                let (container, user) = (shelf.container.to_string(), user.to_string());
                let header = v1::LogPart { container, user, name: name.clone(), offset, length };
                self.depot.deposit(Kind::Log(header), tokio_stream::iter(pieces(frame))).await?;
            }
        }
        gap.map_or(Ok(()), |why| Err(Setback::Refused(text::line(&why))))
    }
}

fn pieces(frame: Vec<u8>) -> impl Iterator<Item = Kind> {
    let chunks = (0..frame.len()).step_by(v1::MAX_PIECE).map(move |start| {
        let data = frame[start..frame.len().min(start + v1::MAX_PIECE)].to_vec();
        Kind::Chunk(v1::Chunk { data })
    });
    chunks.chain([Kind::End(true)])
}
