//! The executor's loop: it keeps an agent running, answers it, reaps every child, and obeys the
//! operator. New settings take a new agent, which adopts all that the last one had.

use std::{
    ops::ControlFlow,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use heddle_proto::daemon::{config::Source, notify};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

use super::{
    Error,
    agent::{Agent, FATAL},
    requests::Handler,
    terms::{self, Terms},
};
use crate::{
    Config,
    control::{Asker, Command, Desk},
    error::{Context, OsResult},
    host::Host,
    lifeline::Pulse,
    sys::process::{reset_signal_actions, shrink},
};

/// An agent that keeps dying is started no more often than this.
const RESTART_GAP: Duration = Duration::from_millis(100);

/// Turns the signals that the executor acts on into something to read. Children inherit the mask.
pub fn block_signals() -> OsResult<SignalFd> {
    let signals =
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    // An inherited SIG_IGN for SIGCHLD would make the kernel discard exit codes.
    reset_signal_actions();
    (signals | Signal::SIGPIPE | Signal::SIGXFSZ).thread_block().doing("block signals")?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
        .doing("watch for signals")
}

pub struct Executor<'a> {
    source: &'a Source,
    host: &'a mut Host,
    terms: Terms,
    agent: Agent,
    phase: Phase,
}

enum Phase {
    Starting,
    Serving,
    /// An agent is starting under new settings.
    Reloading {
        fallback: Box<Config>,
        needs_restart: Vec<String>,
        asker: Option<Asker>,
    },
    Draining {
        since: Instant,
        patience: Duration,
        asker: Asker,
    },
}

impl<'a> Executor<'a> {
    pub fn start(source: &'a Source, config: Config, host: &'a mut Host) -> Result<Self, Error> {
        let terms = Terms::settle(config, host)?;
        let agent = Agent::start(host, &terms.setup)?;
        Ok(Self { source, host, terms, agent, phase: Phase::Starting })
    }

    pub fn run(mut self, signals: &SignalFd, desk: &Desk) -> Result<(), Error> {
        // Reading the settings and loading the probes took far more code than serving ever will.
        shrink();
        loop {
            let probes = self.host.probes.as_mut().ok();
            let timeout = probes.and_then(|probes| probes.detach_when_idle());
            let sources =
                [signals.as_fd(), desk.as_fd()].into_iter().chain(self.agent.descriptors());
            let mut watched: Vec<_> =
                sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let _ = ppoll(&mut watched, timeout.map(Into::into), None);
            let [signalled, asked] = [0, 1].map(|source| watched[source].any() == Some(true));

            let Terms { setup, site, .. } = &self.terms;
            self.agent.serve(&mut Handler { config: &setup.config, host: self.host, site });
            if let Some(pulse) = self.agent.pulse() {
                self.on_pulse(&pulse);
            }
            match asked.then(|| desk.next()).flatten() {
                Some((Command::Reload, asker)) => self.reload(Some(asker))?,
                Some((Command::Drain { timeout }, asker)) => self.drain(timeout.0, asker),
                None => {}
            }
            let signal = signalled.then(|| signals.read_signal().ok().flatten()).flatten();
            match signal.map(|signal| signal.ssi_signo as i32) {
                None => {}
                Some(libc::SIGHUP) => self.reload(None)?,
                Some(libc::SIGCHLD) if self.on_deaths()?.is_break() => break,
                Some(libc::SIGCHLD) => {}
                Some(_) => {
                    self.agent.end();
                    return Ok(());
                }
            }
        }
        if let Phase::Draining { asker, .. } = self.phase {
            asker.answer(&Ok(Vec::new()));
        }
        Ok(())
    }

    /// Only this feeds the watchdog, which so watches the agent's loop as well as ours.
    fn on_pulse(&mut self, Pulse { containers }: &Pulse) {
        if let Phase::Draining { .. } = self.phase {
            return notify::alive(&format!("Draining; containers: {containers}"));
        }
        let setup = &self.terms.setup;
        let (capacity, mode) = (setup.capacity, setup.mode);
        notify::alive(&format!("Offering {capacity} in {mode} mode; containers: {containers}"));
        if let Phase::Reloading { needs_restart, .. } = &self.phase {
            tracing::info!(?needs_restart, "the settings were reloaded");
        }
        match std::mem::replace(&mut self.phase, Phase::Serving) {
            Phase::Serving => {}
            Phase::Reloading { needs_restart, asker: Some(asker), .. } => {
                notify::ready();
                asker.answer(&Ok(needs_restart));
            }
            _ => notify::ready(),
        }
    }

    /// Breaks if the agent has finished.
    fn on_deaths(&mut self) -> Result<ControlFlow<()>, Error> {
        match reap(self.agent.pid) {
            None => return Ok(ControlFlow::Continue(())),
            Some(WaitStatus::Exited(_, 0)) => return Ok(ControlFlow::Break(())),
            Some(WaitStatus::Exited(_, code)) if code == i32::from(FATAL) => {
                let Phase::Reloading { fallback, asker, .. } =
                    std::mem::replace(&mut self.phase, Phase::Starting)
                else {
                    return Err(Error::AgentFailed);
                };
                self.terms = Terms::settle(*fallback, self.host)?;
                refuse(asker, &Error::AgentFailed);
            }
            Some(status) => {
                tracing::error!("the agent died ({status:?}); starting another");
                thread::sleep(RESTART_GAP.saturating_sub(self.agent.started.elapsed()));
            }
        }
        self.agent = Agent::start(self.host, &self.terms.setup)?;
        if let Phase::Draining { since, patience, .. } = &self.phase {
            self.agent.ask_to_leave(patience.saturating_sub(since.elapsed()));
        }
        Ok(ControlFlow::Continue(()))
    }

    fn reload(&mut self, asker: Option<Asker>) -> OsResult<()> {
        let (terms, needs_restart) = match self.read_again() {
            Ok(new) => new,
            Err(error) => {
                refuse(asker, &error);
                return Ok(());
            }
        };
        notify::reloading();
        self.agent.end();
        let fallback = Box::new(std::mem::replace(&mut self.terms, terms).written);
        self.phase = Phase::Reloading { fallback, needs_restart, asker };
        self.agent = Agent::start(self.host, &self.terms.setup)?;
        Ok(())
    }

    fn read_again(&self) -> Result<(Terms, Vec<String>), Error> {
        if !matches!(self.phase, Phase::Serving) {
            return Err(Error::Busy);
        }
        let new =
            self.source.reload(&self.terms.written, |key| Config::NEEDS_RESTART.contains(&key))?;
        terms::vet(self.source, &new.written)?;
        Ok((Terms::settle(new.now, self.host)?, new.needs_restart))
    }

    /// A second drain takes over from the first, as when a shutdown cannot wait.
    fn drain(&mut self, patience: Duration, asker: Asker) {
        self.agent.ask_to_leave(patience);
        let draining = Phase::Draining { since: Instant::now(), patience, asker };
        match std::mem::replace(&mut self.phase, draining) {
            Phase::Serving => {}
            Phase::Draining { asker, .. } => asker.answer(&Err("another drain took over".into())),
            Phase::Starting | Phase::Reloading { .. } => notify::ready(),
        }
    }
}

fn refuse(asker: Option<Asker>, error: &Error) {
    let refusal = format!("the old settings stay: {error}");
    tracing::error!("{refusal}");
    if let Some(asker) = asker {
        asker.answer(&Err(refusal));
    }
}

/// Reaps keepers and helpers, and returns the agent's status if it has ended too.
fn reap(agent: Pid) -> Option<WaitStatus> {
    let ended =
        || waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().filter(|status| status.pid().is_some());
    std::iter::from_fn(ended).filter(|status| status.pid() == Some(agent)).last()
}
