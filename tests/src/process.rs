//! A command that a test started, and what it printed.

use std::fmt;
use std::io::{self, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::{Json, wait};

/// It is killed on drop.
pub struct Process {
    line: String,
    child: Child,
    streams: [(Captured, JoinHandle<()>); 2],
}

#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl Captured {
    fn start(mut pipe: impl Read + Send + 'static) -> (Self, JoinHandle<()>) {
        let mut captured = Self::default();
        (captured.clone(), thread::spawn(move || drop(io::copy(&mut pipe, &mut captured))))
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

impl Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = format!("{:?}", words.collect::<Vec<_>>());
        let mut child = match command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {line}: {error}"),
        };
        let stdout = Captured::start(child.stdout.take().unwrap());
        let stderr = Captured::start(child.stderr.take().unwrap());
        Self { line, child, streams: [stdout, stderr] }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is piped")
    }

    /// What it has printed up to now.
    pub fn so_far(&self) -> Output {
        let [stdout, stderr] = self.streams.each_ref().map(|(captured, _)| captured.bytes());
        Output { line: self.line.clone(), code: None, stdout, stderr }
    }

    /// Waits until `text` has appeared on stdout `times` times.
    #[track_caller]
    pub fn await_text(&self, text: &str, times: usize) {
        let seen = || self.so_far().out().matches(text).count() >= times;
        let _ =
            wait::attempt(|| (self.streams[0].1.is_finished() || seen()).then_some(()).ok_or(()));
        assert!(seen(), "{text:?} did not appear {times} times\n{}", self.so_far());
    }

    /// Waits for it to exit and for both pipes to close. `Err` is what it printed by the deadline.
    pub(crate) fn try_finish(mut self) -> Result<Output, Output> {
        let status = wait::attempt(|| {
            let closed = self.streams.iter().all(|(_, reader)| reader.is_finished());
            self.child.try_wait().unwrap().filter(|_| closed).ok_or(())
        });
        let output = self.so_far();
        match status {
            Ok(status) => Ok(Output { code: status.code(), ..output }),
            Err(()) => Err(output),
        }
    }

    #[track_caller]
    pub fn finish(self) -> Output {
        match self.try_finish() {
            Ok(output) => output,
            Err(output) => panic!("it did not end, or left its pipes open\n{output}"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    line: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    pub fn err(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert!(self.code == Some(code), "expected exit code {code}\n{self}");
        self
    }

    /// Its stdout is exactly this.
    #[track_caller]
    pub fn prints(&self, expected: impl AsRef<[u8]>) -> &Self {
        let expected = expected.as_ref();
        assert!(self.stdout == expected, "expected on stdout {}\n{self}", excerpt(expected));
        self
    }

    /// Each of `phrases` is on stdout or stderr, in any letter case.
    #[track_caller]
    pub fn mentions(&self, phrases: &[&str]) -> &Self {
        let text = (self.out() + &self.err()).to_lowercase();
        for phrase in phrases {
            assert!(text.contains(&phrase.to_lowercase()), "no mention of {phrase:?}\n{self}");
        }
        self
    }

    /// It failed with one line of Heddle's own, which names `culprit`.
    #[track_caller]
    pub fn refuses(&self, culprit: &str) -> &Self {
        let error = self.exits(125).prints("").mentions(&[culprit]).err();
        assert!(
            error.starts_with("heddle: ") && error.lines().count() == 1,
            "not one line\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Json {
        Json::parse(&self.exits(0).out())
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Json> {
        self.exits(0).out().lines().map(Json::parse).collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "command: {:.2000}\nexit code: {:?}", self.line, self.code)?;
        write!(f, "stdout: {}\nstderr: {}", excerpt(&self.stdout), excerpt(&self.stderr))
    }
}

/// The end of some output, safe to show.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let tail = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4000)..]);
    let tail = tail.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
    format!("({} bytes) {}", bytes.len(), tail.trim_end())
}
