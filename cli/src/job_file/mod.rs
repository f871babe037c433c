//! A job file. Its keys are the flags of `run` and `map`, and are read by the very same code.

mod graph;
mod keys;
#[cfg(test)]
mod tests;
mod vertex;

use std::{ffi::OsString, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
pub use graph::{Edge, Graph};
use heddle_proto::daemon::config;
use keys::{Entry, Lines, flag_of};
pub use keys::{Keys, Line};
use toml::de::{DeTable, DeValue};
pub use vertex::{Flags, Source, Vertex};

use crate::flags::Work;

/// Of each kind.
const MAX_TABLES: [(&str, usize); 3] = [("master", 1), ("vertex", 1000), ("edge", 10_000)];

pub enum JobFile {
    Master(Box<Master>),
    Graph(Box<Graph>),
}

/// What a master's container is given, and how the master is run.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Master {
    #[command(flatten)]
    pub work: Work,
    #[arg(long)]
    pub command: Vec<OsString>,
    #[arg(long, default_value_t = 0)]
    pub attempts: u32,
    #[arg(long)]
    pub keep_containers: bool,
    #[arg(long)]
    pub unmanaged: bool,
}

/// A table, and the line of its heading.
type Table<'a> = (Line, &'a DeTable<'a>);

pub fn load(path: &Path) -> Result<JobFile> {
    parse(&config::read(path)?).map_err(|error| fault_in(path, error))
}

/// For an error that begins with a line.
pub fn fault_in(path: &Path, error: anyhow::Error) -> anyhow::Error {
    anyhow!("{}, {error:#}", path.display())
}

pub fn parse(source: &str) -> Result<JobFile> {
    let lines = &Lines::of(source);
    let top = DeTable::parse(source).map_err(|error| {
        anyhow!("{}: {}", lines.at(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let (mut defaults, mut tables) = (Vec::new(), [const { Vec::new() }; 3]);
    for entry @ (key, _) in top.get_ref() {
        let (name, line) = (flag_of(&entry), lines.at(key.span().start));
        match MAX_TABLES.iter().position(|&(kind, _)| kind == name) {
            Some(kind) => tables[kind].extend(tables_in(entry, lines)?),
            None if name == "vertices" => bail!("{line}: write [[vertex]] above each vertex"),
            None if name == "edges" => bail!("{line}: write [[edge]] above each edge"),
            None => defaults.push(entry),
        }
    }
    for (tables, (kind, most)) in tables.iter_mut().zip(MAX_TABLES) {
        tables.sort_by_key(|&(line, _)| line);
        if let Some((line, _)) = tables.get(most) {
            bail!("{line}: that is one {kind} too many: a job may have {most}");
        }
    }
    let [masters, vertices, edges] = tables;
    let Some(&(line, own)) = masters.first() else {
        return Ok(JobFile::Graph(Graph::read(defaults, &vertices, &edges, lines)?.into()));
    };
    ensure!(
        vertices.is_empty() && edges.is_empty(),
        "{line}: a job has its own master or has vertices, and not both"
    );
    let defaults = Keys::read::<Master>(defaults, lines)?;
    let keys = Keys::read::<Master>(own, lines)?.over(&defaults, &[]);
    let master: Master = keys.parse().context(line)?;
    match (master.unmanaged, master.command.is_empty()) {
        (false, true) => bail!("{line}: it needs a command, such as [\"./master\", \"-v\"]"),
        (true, false) => bail!("{line}: an unmanaged master is started by you, and has no command"),
        _ => Ok(JobFile::Master(master.into())),
    }
}

fn tables_in<'a>((key, value): Entry<'a>, lines: &Lines) -> Result<Vec<Table<'a>>> {
    let all = match value.get_ref() {
        DeValue::Array(all) => &all[..],
        _ => std::slice::from_ref(value),
    };
    let table = |value: &'a toml::Spanned<DeValue<'a>>| {
        let line = lines.at(value.span().start);
        let table = value.get_ref().as_table();
        Ok((line, table.with_context(|| format!("{line}: write [[{key}]], with its keys below"))?))
    };
    all.iter().map(table).collect()
}
