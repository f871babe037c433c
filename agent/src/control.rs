//! The socket on which whoever runs a node tells it to reload or drain, and hears how that went.

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_proto::{Span, daemon::Dir};
use nix::poll::PollFlags;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Context, OsResult},
    ipc::{Channel, Listener},
};

/// Its name in the node's `state_dir`, unless it is put elsewhere.
pub const SOCKET: &str = "control.sock";

/// An upgraded `heddle` speaks to the executor that it is about to replace, so only add to these.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Command {
    Reload,
    Drain { timeout: Span },
}

/// The settings that need a restart, or why nothing was done.
type Answer = Result<Vec<String>, String>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no node answers at {} ({error}): start it, or ask as the user who did", .socket.display())]
    Unreachable { socket: PathBuf, error: io::Error },
    #[error("the node stopped before it had done that")]
    Unanswered,
    #[error("{0}")]
    Refused(String),
}

/// Waits until the command has been carried out. Returns the settings that need a restart.
pub fn ask(socket: &Path, command: Command) -> Result<Vec<String>, Error> {
    let send = || -> io::Result<_> {
        let (_dir, reach) = Dir::around(socket)?;
        let channel = Channel::<Command, Answer>::connect(&reach)?;
        channel.send(&command, &[]).map(|()| channel)
    };
    let channel = send().map_err(|error| Error::Unreachable { socket: socket.into(), error })?;
    loop {
        channel.wait(PollFlags::POLLIN, None);
        match channel.receive() {
            Ok((answer, _)) => return answer.map_err(Error::Refused),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return Err(Error::Unanswered),
        }
    }
}

/// The executor's end. Under its umask, only its own user can connect.
pub(crate) struct Desk(Listener);

pub(crate) struct Asker(Channel<Answer, Command>);

impl Desk {
    pub fn open(socket: &Path) -> OsResult<Self> {
        let bind = || {
            let (_dir, reach) = Dir::around(socket)?;
            let _ = fs::remove_file(&reach);
            Listener::bind(&reach)
        };
        bind().map(Self).doing(format_args!("listen on {}", socket.display()))
    }

    pub fn next(&self) -> Option<(Command, Asker)> {
        let channel = self.0.accept().ok()?;
        channel.wait(PollFlags::POLLIN, Some(Duration::from_secs(1)));
        let (command, _) = channel.receive().ok()?;
        Some((command, Asker(channel)))
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

impl Asker {
    pub fn answer(self, answer: &Answer) {
        let _gone = self.0.send(answer, &[]);
    }
}
