//! Copying a container's output to the caller's, byte for byte, across broken connections.

use std::{fmt::Display, io::IsTerminal, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use heddle_proto::{
    Bytes, Cause,
    audit::{LaunchFailure, Record, Results},
    v1::{self, OutputStream, attach_response::Event},
};
use rustix::stdio::{stderr, stdout};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Streaming;

use crate::{
    FAILED, KILLED,
    client::{Client, RETRY_PAUSE, is_break, open_record},
    console,
    files::Hints,
    link::refusal,
    progress::Bar,
    report, results,
};

/// A wait shorter than this is not worth a word.
const NOTICEABLE: Duration = Duration::from_secs(1);

pub struct Relay<'a> {
    client: &'a Client,
    target: String,
    pub position: v1::OutputPosition,
    /// When to tell a watching person that the job waits, and what to say.
    waiting: Option<(Instant, String)>,
    /// While its node fetches its files.
    localizing: Option<Bar>,
    /// A message of ours would land in the middle of the job's line.
    mid_line: bool,
    /// Some output could not be had.
    pub incomplete: bool,
}

impl<'a> Relay<'a> {
    pub fn new(client: &'a Client, target: String) -> Self {
        let position = v1::OutputPosition::default();
        Self {
            client,
            target,
            position,
            waiting: None,
            localizing: None,
            mid_line: false,
            incomplete: false,
        }
    }

    /// Copies all the output, says how the job ended, fetches its results if there is an
    /// `output_dir`, and returns the code to exit with.
    pub async fn finish(
        mut self,
        asked: Option<&v1::ContainerSpec>,
        output_dir: Option<&Path>,
    ) -> Result<ExitCode> {
        let client = self.client;
        let record = tokio::select! {
            record = self.copy(true) => record?.context("the job ended without a record")?,
            never = client.keep_local_nodes_up() => never,
        };
        for unmet in asked.map(|asked| report::unmet(asked, &record)).unwrap_or_default() {
            self.note(unmet);
        }
        let closing = report::closing(&record, console::is_watched());
        if !closing.is_empty() {
            self.end_line();
            console::eprint(closing);
        }
        if let Some(spec) = asked.filter(|_| record.cause == Cause::Exited && !record.succeeded()) {
            let hints = Hints { spec, has_task_files: false };
            hints.on(b"", &record.evidence.stderr_tail).inspect(|hint| self.note(hint));
        }
        let is_stored = matches!(record.results, Results::Stored { .. });
        let news = match output_dir.filter(|_| is_stored) {
            Some(dir) => {
                if let Err(error) = results::fetch(self.client, record.container, 0, dir).await {
                    let id = record.application;
                    self.note(format_args!("{error:#}; try again with `heddle fetch {id}`"));
                    return Ok(or_failed(exit_code(&record)).into());
                }
                report::fetched(&record, dir)
            }
            None => report::stored(&record),
        };
        news.filter(|_| console::is_watched()).inspect(|news| self.note(news));
        // Whoever reads the output must not take a part of it for the whole.
        let is_whole = !self.incomplete && record.output.lost_bytes == Bytes(0);
        Ok(if is_whole { exit_code(&record) } else { or_failed(exit_code(&record)) }.into())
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
        let Some(mut bar) = self.localizing.take() else { return events.message().await };
        let event = bar.during(events.message()).await;
        // Anything else may be about to write on the bar's line.
        if let Ok(Some(v1::AttachResponse { event: Some(Event::Application(_)) })) = event {
            self.localizing = Some(bar);
        }
        event
    }

    fn observe(&mut self, application: v1::Application) {
        let waits = application.state() == v1::ApplicationState::Accepted && console::is_watched();
        let deadline = self.waiting.take().map_or(Instant::now() + NOTICEABLE, |(due, _)| due);
        self.waiting = waits.then(|| (deadline, report::standing(&application)));
        let bar = self.localizing.take();
        self.localizing = report::localization(&application).map(|progress| {
            let mut bar = bar.unwrap_or_else(|| Bar::new("fetching files", 0));
            bar.total = progress.total_bytes;
            bar.done.set(progress.done_bytes);
            bar
        });
        report::stuck(&application).inspect(|stuck| self.note(stuck));
        // By the time that we attach again, `last` may mean another job.
        self.target = application.id;
    }

    async fn write(&mut self, output: v1::Output) -> Result<()> {
        let is_stderr = output.stream() == OutputStream::Stderr;
        let position =
            if is_stderr { &mut self.position.stderr } else { &mut self.position.stdout };
        *position = output.offset.saturating_add(output.data.len() as u64);
        let to = if is_stderr { stderr() } else { stdout() };
        if is_stderr || console::is_watched() && to.is_terminal() {
            self.mid_line = output.data.last().map_or(self.mid_line, |&byte| byte != b'\n');
        }
        // On a thread of its own, so that a blocked reader holds up neither the lease nor Ctrl-C.
        tokio::task::spawn_blocking(move || console::write(to, &output.data)).await?
    }

    fn lose(&mut self, why: &str) {
        self.incomplete = true;
        self.note(format_args!("the rest of the output is unavailable: {why}"));
    }

    fn note(&mut self, message: impl Display) {
        self.end_line();
        console::note(message);
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            console::eprint('\n');
        }
    }
}

/// A failure of Heddle's own must not pass for success, nor hide the command's code.
fn or_failed(code: u8) -> u8 {
    if code == 0 { FAILED } else { code }
}

fn exit_code(record: &Record) -> u8 {
    let code = match (record.cause, record.launch_failure) {
        (Cause::LaunchFailed, Some(LaunchFailure::NotFound)) => 127,
        (Cause::LaunchFailed, Some(LaunchFailure::NotExecutable)) => 126,
        (Cause::LaunchFailed | Cause::NodeLost, _) => FAILED,
        (Cause::LocalizationFailed | Cause::DisksFailed, _) => FAILED,
        (Cause::Timeout, _) => 124,
        _ => record.exit_status.0.try_into().unwrap_or(KILLED),
    };
    if matches!(record.results, Results::Failed { .. }) { or_failed(code) } else { code }
}

#[cfg(test)]
mod tests {
    use heddle_proto::{ExitStatus, Resources, Timestamp, audit::Job};

    use super::*;

    fn record(cause: Cause) -> Record {
        let job = Job { name: "train".into(), queue: "default".into(), command: Vec::new() };
        let container = "container_1772357400000_0001_01_000001".parse().unwrap();
        let user = "ada".parse().unwrap();
        Record::new(container, user, job, Resources::default(), cause, Timestamp(0))
    }

    #[test]
    fn a_commands_own_code_comes_back_unchanged() {
        for code in 0..=255 {
            let exit_status = ExitStatus(code.into());
            assert_eq!(exit_code(&Record { exit_status, ..record(Cause::Exited) }), code);
        }
    }

    #[test]
    fn lost_results_spoil_only_a_success() {
        for (own, code) in [(0, 125), (3, 3)] {
            let (exit_status, results) =
                (ExitStatus(own), Results::Failed { reason: "full".into() });
            assert_eq!(exit_code(&Record { exit_status, results, ..record(Cause::Exited) }), code);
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
            (Cause::LocalizationFailed, None, 125),
            (Cause::DisksFailed, None, 125),
            (Cause::DiskLimit, None, 137),
            (Cause::LaunchFailed, Some(LaunchFailure::Setup), 125),
            (Cause::LaunchFailed, Some(LaunchFailure::NotExecutable), 126),
            (Cause::LaunchFailed, Some(LaunchFailure::NotFound), 127),
        ] {
            assert_eq!(exit_code(&Record { launch_failure, ..record(cause) }), code, "{cause}");
        }
    }
}
