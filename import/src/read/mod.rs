//! Reads files, tells by its content what each is, and enters its settings in the ledger.

mod allocations;
mod executor;
mod properties;
mod xml;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

pub use allocations::Rule;

use crate::{Error, ledger::Ledger};

const MAX_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 1000;
const MAX_SETTINGS: usize = 200_000;

#[derive(Default)]
pub struct Input {
    pub ledger: Ledger,
    pub given: Given,
    /// The Fair Scheduler's queues by their paths from `root`, each after its parent.
    pub fair_queues: Vec<String>,
    pub fair_rules: Vec<Rule>,
}

/// Which kinds of file there were. YARN's defaults apply only to those.
#[derive(Clone, Copy, Default)]
pub struct Given {
    pub site: bool,
    pub capacity: bool,
    pub fair: bool,
    pub tez: bool,
    pub executor: bool,
}

pub fn read(paths: &[PathBuf]) -> Result<Input, Error> {
    let (mut input, mut files) = (Input::default(), Files::default());
    for path in paths {
        let text = files.text(path)?;
        if text.trim_start().starts_with('<') {
            let root = xml::parse(path, &text, &mut files)?;
            match &*root.name {
                "configuration" => properties::enter(&root, &mut input),
                "allocations" => allocations::enter(&root, &mut input),
                _ => return Err(Error::Unrecognised(path.clone())),
            }
        } else {
            executor::enter(path, &text, &mut input)?;
        }
        at_most(MAX_SETTINGS, "settings", input.ledger.entries.len(), path)?;
    }
    Ok(input)
}

/// What has been read so far, includes too.
#[derive(Default)]
struct Files {
    count: usize,
    bytes: usize,
    elements: usize,
}

impl Files {
    /// With `\n` at the end of each line. Bytes that the encoding does not have become U+FFFD.
    fn text(&mut self, path: &Path) -> Result<String, Error> {
        let (mut bytes, room) = (Vec::new(), (MAX_BYTES - self.bytes) as u64);
        File::open(path)
            .and_then(|file| file.take(room + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::Unreadable { path: path.into(), error })?;
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes.len());
        at_most(MAX_BYTES, "bytes for all files together", self.bytes, path)?;
        at_most(MAX_FILES, "files and includes", self.count, path)?;
        let (text, ..) = xmldecl::parse(&bytes).unwrap_or(encoding_rs::UTF_8).decode(&bytes);
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }
}

fn at_most(limit: usize, what: &'static str, count: usize, path: &Path) -> Result<(), Error> {
    if count > limit { Err(Error::TooLarge { path: path.into(), limit, what }) } else { Ok(()) }
}
