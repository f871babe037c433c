//! The conversation with a worker, over two pipes that never block us.

use std::{
    io::{ErrorKind, PipeReader},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::PathBuf,
    time::Duration,
};

use heddle_proto::{Bytes, Cause};
use rustix::{
    buffer::spare_capacity,
    io::{fcntl_dupfd_cloexec, ioctl_fionbio, ioctl_fionread},
};

use super::{
    frame::{self, Done, Fault, Message},
    growth::Growth,
    history::Left,
};
use crate::{
    error::{Context, OsResult},
    ipc::{
        keeper::{Decision, Refusal},
        tasks::{Job, Task},
    },
    keeper::{Tenant, input::Input, launch, ward::Ward},
};

/// A worker that is exiting closes its pipe a little before it ends.
const SILENCE: Duration = Duration::from_secs(5);
/// In a row, so that a worker that reports without pause cannot keep us from our watch.
const MAX_READS: usize = 4;

pub struct Worker<'a> {
    to: Input,
    /// Its own end of that pipe, which shows what it has not read.
    unread: PipeReader,
    /// The size of the last task's frame.
    sent: usize,
    /// `None` once we no longer listen.
    from: Option<PipeReader>,
    heard: Vec<u8>,
    /// How often the pipe may still be read before we next sleep.
    reads: usize,
    its_ends: Vec<OwnedFd>,
    is_ready: bool,
    growth: Growth<'a>,
}

pub enum Heard {
    Ready,
    Progress(Option<f64>),
    Done(Done),
}

impl<'a> Worker<'a> {
    pub fn new(tenant: &'a Tenant, limit: Bytes, max_pids: u64) -> OsResult<Self> {
        const ACTION: &str = "make the worker's pipes";
        let ((unread, to), (from, theirs)) = (launch::pipe(tenant)?, launch::pipe(tenant)?);
        ioctl_fionbio(&from, true).doing(ACTION)?;
        let raised = |end: BorrowedFd| fcntl_dupfd_cloexec(end, 5).doing(ACTION);
        Ok(Self {
            its_ends: vec![raised(unread.as_fd())?, raised(theirs.as_fd())?],
            to: Input::new(Some(to)).doing(ACTION)?,
            unread,
            sent: 0,
            from: Some(from),
            heard: Vec::new(),
            reads: 0,
            is_ready: false,
            growth: Growth::new(tenant, limit, max_pids),
        })
    }

    pub fn its_ends(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.its_ends)
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.from.as_ref().map(AsFd::as_fd)
    }

    pub fn waiting_on(&self) -> Option<BorrowedFd<'_>> {
        self.to.waiting_on()
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// For each time that we wake.
    pub fn attend(&mut self) {
        self.reads = MAX_READS;
        if self.to.waiting_on().is_some() {
            self.to.write();
        }
    }

    pub fn assign(
        &mut self,
        job: &Job,
        last: Option<&Job>,
        task: &Task,
        files: &[PathBuf],
        secrets: &[PathBuf],
    ) -> Result<(), Refusal> {
        let changed = match last.filter(|last| last.id == job.id) {
            Some(last) if last.vertex == job.vertex => "none",
            Some(_) => "vertex",
            None if last.is_some_and(|last| last.session != job.session) => "session",
            None => "dag",
        };
        let numbers =
            [job.id.to_string(), job.place_of(task).to_string(), task.attempt.to_string()];
        let fields = [
            ("job", numbers[0].as_bytes()),
            ("vertex", job.vertex.as_bytes()),
            ("index", numbers[1].as_bytes()),
            ("attempt", numbers[2].as_bytes()),
            ("item", &task.item[..]),
            ("changed", changed.as_bytes()),
        ];
        let files = files.iter().map(|path| ("file", path.as_os_str().as_bytes()));
        let secrets = secrets.iter().map(|path| ("secret", path.as_os_str().as_bytes()));
        let wiring = wiring_fields(job, task);
        let wiring = wiring.iter().map(|(name, value)| (*name, &value[..]));
        let frame =
            frame::encode("task", fields.into_iter().chain(files).chain(secrets).chain(wiring));
        if frame.len() - 4 > frame::MAX_BODY {
            return Err(Refusal::setup("the task does not fit a worker's frame of 4 MiB"));
        }
        self.sent = frame.len();
        self.to.append(frame, false);
        Ok(())
    }

    pub fn left_task_unread(&self) -> bool {
        let in_pipe = ioctl_fionread(&self.unread).unwrap_or(0) as usize;
        self.sent > 0 && in_pipe + self.to.pending() >= self.sent
    }

    /// Tells it to exit, and gives it the grace for that.
    pub fn dismiss(&mut self, ward: &mut Ward, decision: Decision) {
        if ward.is_alive() {
            self.to.append(frame::encode("exit", [("reason", decision.rule.as_bytes())]), true);
            self.sent = 0;
            ward.dismiss(decision);
        }
    }

    /// The next thing that it has said. One that breaks the protocol is killed.
    pub fn hear(&mut self, ward: &mut Ward, has_task: bool) -> Option<Heard> {
        let message = self.read(ward).transpose()?;
        // Its fate is sealed, so that it is only kept from blocking.
        if !ward.is_undecided() {
            self.heard.clear();
            return None;
        }
        let fault = match message {
            Ok(Message::Ready) if !self.is_ready => {
                self.is_ready = true;
                self.growth.accept_all();
                return Some(Heard::Ready);
            }
            Ok(Message::Progress(share)) => return Some(Heard::Progress(share)),
            Ok(Message::Done(done)) if has_task => {
                self.sent = 0;
                return Some(Heard::Done(done));
            }
            Ok(Message::Ready) => Fault::OutOfTurn("ready"),
            Ok(Message::Done(_)) => Fault::OutOfTurn("done"),
            Err(fault) => fault,
        };
        // Its pipe stays open, so that it dies of our signal and not of SIGPIPE.
        self.its_ends.extend(self.from.take().map(OwnedFd::from));
        let decision = Decision::by_agent(Cause::Crashed, format!("its worker sent {fault}"));
        ward.kill(decision.clone(), false);
        ward.outcome.decision.get_or_insert(decision);
        None
    }

    fn read(&mut self, ward: &mut Ward) -> Result<Option<Message>, Fault> {
        while let Some(pipe) = &self.from {
            if let Some(message) = frame::decode(&mut self.heard)? {
                return Ok(Some(message));
            }
            if self.reads == 0 && !ward.is_empty() {
                break;
            }
            self.reads = self.reads.saturating_sub(1);
            self.heard.reserve(16 << 10);
            match rustix::io::read(pipe, spare_capacity(&mut self.heard)) {
                Ok(1..) => {}
                Err(errno) if errno.kind() == ErrorKind::WouldBlock => break,
                _ => {
                    self.from = None;
                    let rule = "its worker closed descriptor 4, and did not exit";
                    ward.kill_after(SILENCE, Decision::by_agent(Cause::Crashed, rule.into()));
                }
            }
        }
        Ok(None)
    }

    /// Notes what a task has left in it. Returns a lower bound on the memory that it now holds.
    pub fn inspect(&mut self, ward: &mut Ward, cached: bool, left: &mut Left) -> Bytes {
        // Another of its threads may have been reporting as the task ended.
        let mut next = || frame::decode(&mut self.heard);
        let last = std::iter::repeat_with(&mut next)
            .find(|it| !matches!(it, Ok(Some(Message::Progress(_)))));
        if last != Some(Ok(None)) || !self.heard.is_empty() {
            left.note_lasting("stray bytes on the worker's descriptor 4".into());
            self.heard.clear();
        }
        self.growth.inspect(ward, cached, left)
    }
}

fn wiring_fields(job: &Job, task: &Task) -> Vec<(&'static str, Vec<u8>)> {
    let Some(wiring) = &job.wiring else { return Vec::new() };
    let path = |path: &PathBuf| path.as_os_str().as_bytes().to_vec();
    let mut fields = vec![("count", wiring.tasks.to_string().into())];
    fields.extend(task.inputs.as_ref().map(|inputs| ("inputs", path(&inputs.path))));
    fields.extend((!wiring.outlets.is_empty()).then(|| ("outputs", path(&wiring.outputs))));
    for outlet in &wiring.outlets {
        let Some(count) = outlet.scattered else { continue };
        fields.push(("partitions", format!("{}={count}", outlet.consumer).into()));
    }
    fields
}
