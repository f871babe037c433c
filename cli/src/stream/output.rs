//! Copying a container's output to the caller's, byte for byte, across broken connections.

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use heddle_proto::{
    Bytes, Cause,
    audit::{LaunchFailure, Record},
    v1::{self, OutputStream, attach_response::Event},
};
use rustix::stdio::{stderr, stdout};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Streaming;

use crate::{
    FAILED, KILLED,
    client::{Client, RETRY_PAUSE, is_break, open_record},
    console,
    link::refusal,
    report,
};

/// A wait shorter than this is not worth a word.
const NOTICEABLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    /// Each to the caller's stream of the same name.
    Both,
    /// This one, to the caller's stdout.
    Only(OutputStream),
}

pub struct Relay<'a> {
    client: &'a Client,
    target: String,
    streams: Streams,
    position: v1::OutputPosition,
    /// When to tell a watching person that the job waits, and what to say.
    waiting: Option<(Instant, String)>,
    /// A message of ours would land in the middle of the job's line.
    mid_line: bool,
    /// Some output could not be had.
    pub incomplete: bool,
}

impl<'a> Relay<'a> {
    pub fn new(client: &'a Client, target: String, streams: Streams) -> Self {
        let position = v1::OutputPosition::default();
        Self {
            client,
            target,
            streams,
            position,
            waiting: None,
            mid_line: false,
            incomplete: false,
        }
    }

    /// Copies all the output, says how the job ended, and returns the code to exit with.
    pub async fn finish(mut self, asked: Option<&v1::ContainerSpec>) -> Result<ExitCode> {
        let client = self.client;
        let record = tokio::select! {
            record = self.copy(true) => record?.context("the job ended without a record")?,
            never = client.keep_local_nodes_up() => never,
        };
        for unmet in asked.map(|asked| report::unmet(asked, &record)).unwrap_or_default() {
            self.end_line();
            console::note(unmet);
        }
        let closing = report::closing(&record, console::is_watched());
        if !closing.is_empty() {
            self.end_line();
            console::eprint(closing);
        }
        // Whoever reads the output must not take a part of it for the whole.
        let is_whole = !self.incomplete && record.output.lost_bytes == Bytes(0);
        Ok(if record.succeeded() && !is_whole { FAILED } else { exit_code(&record) }.into())
    }

    /// Copies output up to the job's end if `follow`, and otherwise as much as there is now.
    pub async fn copy(&mut self, follow: bool) -> Result<Option<Record>> {
        loop {
            let (target, position) = (self.target.clone(), Some(self.position));
            let request = v1::AttachRequest { target, position, follow };
            let mut events =
                self.client.call(async |stub| stub.attach(request.clone()).await).await?;
            loop {
                match self.next(&mut events).await {
                    Ok(Some(v1::AttachResponse { event })) => match event {
                        Some(Event::Application(application)) => self.observe(application),
                        Some(Event::Output(output)) => self.write(output).await?,
                        Some(Event::OutputLost(why)) => self.lose(&why),
                        Some(Event::Record(line)) => return Ok(Some(open_record(&line)?.record)),
                        None => {}
                    },
                    Ok(None) if !follow => return Ok(None),
                    Err(status) if !is_break(&status) => return Err(refusal(status)),
                    Ok(None) | Err(_) => break,
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn next(
        &mut self,
        events: &mut Streaming<v1::AttachResponse>,
    ) -> tonic::Result<Option<v1::AttachResponse>> {
        if let Some((deadline, news)) = &self.waiting {
            match timeout_at(*deadline, events.message()).await {
                Ok(event) => return event,
                Err(_) => console::note(news),
            }
            self.waiting = None;
        }
        events.message().await
    }

    fn observe(&mut self, application: v1::Application) {
        let waits = application.state() == v1::ApplicationState::Accepted && console::is_watched();
        let deadline = self.waiting.take().map_or(Instant::now() + NOTICEABLE, |(due, _)| due);
        self.waiting = waits.then(|| (deadline, report::standing(&application)));
        if let Some(stuck) = report::stuck(&application) {
            self.end_line();
            console::note(stuck);
        }
        // By the time that we attach again, `last` may mean another job.
        self.target = application.id;
    }

    async fn write(&mut self, output: v1::Output) -> Result<()> {
        let stream = output.stream();
        let is_stderr = stream == OutputStream::Stderr;
        let position =
            if is_stderr { &mut self.position.stderr } else { &mut self.position.stdout };
        *position = output.offset.saturating_add(output.data.len() as u64);
        let to = match self.streams {
            Streams::Only(wanted) if wanted != stream => return Ok(()),
            Streams::Both if is_stderr => stderr(),
            _ => stdout(),
        };
        if is_stderr || console::is_watched() && to.is_terminal() {
            self.mid_line = output.data.last().map_or(self.mid_line, |&byte| byte != b'\n');
        }
        // On a thread of its own, so that a blocked reader holds up neither the lease nor Ctrl-C.
        tokio::task::spawn_blocking(move || console::write(to, &output.data)).await?
    }

    fn lose(&mut self, why: &str) {
        self.incomplete = true;
        self.end_line();
        console::note(format_args!("the rest of the output is unavailable: {why}"));
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            console::eprint('\n');
        }
    }
}

fn exit_code(record: &Record) -> u8 {
    match (record.cause, record.launch_failure) {
        (Cause::LaunchFailed, Some(LaunchFailure::NotFound)) => 127,
        (Cause::LaunchFailed, Some(LaunchFailure::NotExecutable)) => 126,
        (Cause::LaunchFailed | Cause::NodeLost, _) => FAILED,
        (Cause::Timeout, _) => 124,
        _ => record.exit_status.0.try_into().unwrap_or(KILLED),
    }
}

#[cfg(test)]
mod tests {
    use heddle_proto::ExitStatus;

    use super::*;
    use crate::report::tests::record;

    #[test]
    fn a_commands_own_code_comes_back_unchanged() {
        for code in 0..=255 {
            let exit_status = ExitStatus(code.into());
            assert_eq!(exit_code(&Record { exit_status, ..record(Cause::Exited) }), code);
        }
    }

    #[test]
    fn heddles_verdicts_have_their_own_codes() {
        for (cause, launch_failure, code) in [
            (Cause::MemoryLimit, None, 137),
            (Cause::UserRequest, None, 137),
            (Cause::ApplicationFinished, None, 137),
            (Cause::Timeout, None, 124),
            (Cause::NodeLost, None, 125),
            (Cause::LaunchFailed, Some(LaunchFailure::Setup), 125),
            (Cause::LaunchFailed, Some(LaunchFailure::NotExecutable), 126),
            (Cause::LaunchFailed, Some(LaunchFailure::NotFound), 127),
        ] {
            assert_eq!(exit_code(&Record { launch_failure, ..record(cause) }), code, "{cause}");
        }
    }
}
