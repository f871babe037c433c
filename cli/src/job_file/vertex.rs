//! The keys of a `[[vertex]]`.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use heddle_proto::{Span, text, v1};

use super::{Keys, Line, Lines, Table};
use crate::{
    flags::{Reuse, Work, values},
    map::Array,
};

const RETRIES: u32 = 3;
const MAX_NAME: usize = 64;
/// These are the whole job's.
const ONLY_AT_THE_TOP: [&str; 9] = [
    "user",
    "queue",
    "priority",
    "view-acl",
    "modify-acl",
    "output-dir",
    "session",
    "group",
    "never-rerun",
];
/// Keys that answer the same question.
const RIVALS: [&[&str]; 2] =
    [&["tasks", "array", "each-line", "each-file"], &["no-reuse", "tasks-per-container"]];

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Flags {
    #[command(flatten)]
    pub work: Work,
    #[command(flatten)]
    pub reuse: Reuse,
    #[command(flatten)]
    pub source: Source,
    #[arg(long)]
    pub command: Vec<OsString>,
    #[arg(long)]
    rack_fallback: Option<bool>,
    #[arg(long)]
    any_fallback: Option<bool>,
    #[arg(long, conflicts_with = "never_rerun")]
    speculate: bool,
    #[arg(long)]
    silence: Option<Span>,
    #[arg(long, value_parser = values::share)]
    slow_start: Option<f64>,
    #[arg(long, value_parser = values::share)]
    full_start: Option<f64>,
    #[arg(long)]
    stage: Option<u32>,
}

/// What a vertex has a task for.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Source {
    #[arg(long)]
    pub tasks: Option<u32>,
    #[arg(long)]
    pub array: Option<Array>,
    #[arg(long)]
    pub each_line: Option<PathBuf>,
    #[arg(long)]
    pub each_file: Option<Vec<String>>,
}

pub struct Vertex {
    pub name: String,
    pub line: Line,
    pub flags: Flags,
    pub keys: Keys,
}

impl Vertex {
    pub(super) fn read(&(line, table): &Table, defaults: &Keys, lines: &Lines) -> Result<Self> {
        let mut own = Keys::read::<Flags>(table, lines)?;
        if let Some((at, flag)) = ONLY_AT_THE_TOP.iter().find_map(|it| Some((own.line(it)?, it))) {
            let key = flag.replace('-', "_");
            bail!("{at}: {key} is the whole job's: put it at the top, before any [[vertex]]");
        }
        let named = own.line("name").zip(own.remove("name"));
        let (at, name) = named.with_context(|| format!("{line}: a vertex needs a name"))?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        ensure!(
            (1..=MAX_NAME).contains(&name.len()) && name.chars().all(is_plain),
            "{at}: '{}' cannot name a vertex: use up to {MAX_NAME} of a-z, A-Z, 0-9, - and _",
            text::shorten(&name, 100)
        );
        let keys = own.over(defaults, &RIVALS);
        let mut flags: Flags = keys.parse().with_context(|| format!("{line}: vertex {name}"))?;
        // An empty list makes no argument, and is not the same as no list.
        if keys.line("each-file").is_some() {
            flags.source.each_file.get_or_insert_default();
        }
        ensure!(
            !flags.command.is_empty(),
            "{line}: vertex {name} needs a command, such as [\"python3\", \"count.py\"]"
        );
        if let Some((slow, full)) = flags.slow_start.zip(flags.full_start) {
            let at = keys.line("full-start").unwrap_or(line);
            ensure!(slow <= full, "{at}: full_start cannot be less than slow_start");
        }
        Ok(Self { name, line, flags, keys })
    }
}

impl Flags {
    /// All that does not depend on files, or on other vertices.
    pub fn describe(&self, name: &str) -> v1::Vertex {
        let options = self.reuse.options();
        v1::Vertex {
            name: name.into(),
            worker: options.worker,
            slots: options.slots,
            retries: self.reuse.retries.unwrap_or(if options.never_rerun { 0 } else { RETRIES }),
            max_memory_bytes: options.max_memory_bytes,
            tasks_per_container: options.tasks_per_container,
            rack_fallback: self.rack_fallback,
            any_fallback: self.any_fallback,
            speculate: self.speculate,
            silence_micros: self.silence.map(Span::as_micros),
            slow_start: self.slow_start,
            full_start: self.full_start,
            stage: self.stage,
            ..Default::default()
        }
    }
}
