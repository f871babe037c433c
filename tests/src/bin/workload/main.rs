//! The program that the tests' containers run: `workload STEP[=ARG,...]...`, one step after another.
//!
//! Sizes are in MiB and times in milliseconds. Every step is bounded by its arguments, and every
//! process by an alarm, so a Heddle that enforces nothing cannot hurt the host.

mod memory;
mod sys;
mod timing;
mod worker;

use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs, io, process, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{Pid, alarm, getuid, pause};

use self::memory::Memory;

const LIFETIME_SECONDS: u32 = 300;

fn main() -> Result<()> {
    alarm::set(LIFETIME_SECONDS);
    let mut memory = Memory::default();
    // Options are ignored, so that it can pose as another program.
    let words = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    for step in words.filter(|word| !word.starts_with('-')) {
        let (name, args) = step.split_once('=').unwrap_or((&step, ""));
        take(name, Args(args.split(',')), &mut memory).with_context(|| step.clone())?;
    }
    Ok(())
}

fn take(step: &str, mut args: Args, memory: &mut Memory) -> Result<()> {
    match step {
        "meter" => memory.report_to(args.text()?)?,
        "anon" => memory.anonymous(args.size()?, Duration::ZERO)?,
        "creep" => memory.anonymous(args.size()?, Duration::from_millis(5))?,
        "threads" => memory.in_threads(args.parse()?, args.size()?)?,
        "shared" => memory.shared(args.size()?)?,
        "populate" => memory::populate(args.size()?)?,
        "reserve" => memory::reserve(args.size()?)?,
        "alias" => memory::alias(args.parse()?, args.size()?)?,
        "map-file" => memory::map_file(args.size()?)?,
        "file-io" => memory::file_io(args.size()?)?,
        "read" => memory.read(),
        "dirty" => memory.dirty(),
        "free" => memory.free()?,

        "stopwatch" => timing::start_stopwatch(args.text()?, args.size()?)?,
        "faults" => timing::faults(args.size()?)?,

        "fork" => fork(args.parse()?)?,
        "vfork" => sys::vfork(args.time()?)?,
        "bomb" => (0..args.parse::<u8>()?.min(10)).for_each(|_| drop(fork_once())),
        "spin" => spin(args.parse()?, args.time()?),
        "login" => fs::write("/proc/self/loginuid", args.text()?)?,

        "ignore" => sys::ignore(args.signal()?)?,
        "handle" => sys::handle(args.signal()?, args.parse()?, args.parse().ok())?,
        "raise" => raise(args.signal()?)?,
        "kill" => kill(Pid::from_raw(args.parse()?), args.signal()?)?,
        "trace" => sys::trace(args.parse()?)?,
        "swap" => swap(args.parse()?, args.text()?)?,
        "fault" => sys::fault()?,
        "abort" => process::abort(),
        "exit" => process::exit(args.parse()?),

        "worker" => worker::serve(memory, args.text()?)?,
        "mark" => {
            let [vertex, index, attempt] = ["HEDDLE_VERTEX", "HEDDLE_TASK_INDEX", "HEDDLE_ATTEMPT"]
                .map(|name| env::var(name).unwrap_or_default());
            mark(args.text()?, [&vertex, &index, &attempt])?;
            println!("{index} {attempt}");
        }
        "ready" => println!("ready"),
        "emit" => emit(io::stdout(), args.parse()?)?,
        "emit-stderr" => emit(io::stderr(), args.parse()?)?,
        "sleep" => thread::sleep(args.time()?),
        "await" => await_file(args.text()?.as_ref()),
        "hold" => loop {
            pause();
        },
        _ => bail!("no such step"),
    }
    Ok(())
}

/// Appends a line that says which attempt of which task this is, and where and as whom it runs.
fn mark(file: &str, [vertex, index, attempt]: [&str; 3]) -> io::Result<()> {
    let [container, node] = ["CONTAINER_ID", "NM_HOST"].map(|it| env::var(it).unwrap_or_default());
    let line = format!("{vertex},{index},{attempt},{container},{node},{}\n", getuid());
    fs::File::options().append(true).open(file)?.write_all(line.as_bytes())
}

/// Exchanges `real` and `link` in each of so many numbered folders, until they are gone. It makes
/// the file `begun` after the first round.
fn swap(folders: u32, begun: &str) -> Result<()> {
    let exchange = |number: &u32| {
        let [real, link] = ["real", "link"].map(|name| format!("{number}/{name}"));
        renameat2(AT_FDCWD, &*real, AT_FDCWD, &*link, RenameFlags::RENAME_EXCHANGE).is_ok()
    };
    let round = || (1..=folders).filter(exchange).count();
    ensure!(round() == folders as usize, "not every pair could be exchanged");
    fs::write(begun, "")?;
    while round() > 0 {}
    Ok(())
}

struct Args<'a>(std::str::Split<'a, char>);

impl<'a> Args<'a> {
    fn text(&mut self) -> Result<&'a str> {
        self.0.next().context("an argument is missing")
    }

    fn parse<T: FromStr>(&mut self) -> Result<T> {
        self.text()?.parse().ok().context("an argument is not a number")
    }

    fn size(&mut self) -> Result<usize> {
        Ok(self.parse::<usize>()? << 20)
    }

    fn time(&mut self) -> Result<Duration> {
        self.parse().map(Duration::from_millis)
    }

    fn signal(&mut self) -> Result<Signal> {
        Ok(format!("SIG{}", self.text()?).parse()?)
    }
}

/// True in the child.
fn fork_once() -> Result<bool> {
    let is_child = sys::fork()?;
    alarm::set(LIFETIME_SECONDS);
    Ok(is_child)
}

/// Each child takes the remaining steps. The parent exits once all have succeeded.
fn fork(children: u32) -> Result<()> {
    for _ in 0..children {
        if fork_once()? {
            return Ok(());
        }
    }
    for _ in 0..children {
        let status = wait()?;
        ensure!(matches!(status, WaitStatus::Exited(_, 0)), "a child failed: {status:?}");
    }
    process::exit(0)
}

fn spin(threads: u32, time: Duration) {
    let started = Instant::now();
    let burn = || {
        while started.elapsed() < time {
            (0..100_000).for_each(|n| _ = std::hint::black_box(n));
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(burn)));
}

fn emit(mut stream: impl Write, bytes: usize) -> io::Result<()> {
    stream.write_all(&heddle_tests::noise(bytes))?;
    stream.flush()
}

fn await_file(path: &Path) {
    while !path.exists() {
        thread::sleep(Duration::from_millis(10));
    }
}
