//! TOML with a comment above each setting.

use std::collections::{BTreeMap, HashMap};

use heddle_proto::{Bytes, text};
use serde::{Serialize, Serializer};
use toml::Value;

/// The daemons read no larger file.
const MAX_SIZE: Bytes = Bytes::mib(1);

/// One of Heddle's files of settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    Scheduler,
    Agent,
    Executor,
}

impl File {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduler => "scheduler.toml",
            Self::Agent => "agent.toml",
            Self::Executor => "executor.toml",
        }
    }
}

impl Serialize for File {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name().serialize(serializer)
    }
}

pub struct Line {
    key: String,
    value: Value,
    pub comments: Vec<String>,
}

/// Tables keep the order in which they were first written to.
#[derive(Default)]
struct Document {
    tables: Vec<(String, Vec<Line>)>,
    by_name: HashMap<String, usize>,
}

#[derive(Default)]
pub struct Output(BTreeMap<File, Document>);

impl Output {
    /// `path` is a dotted key. A table of an array has its index, as in `mappings[0].who`.
    pub fn add(&mut self, file: File, path: &str, value: Value) -> &mut Line {
        let (table, key) = path.rsplit_once('.').unwrap_or(("", path));
        let Document { tables, by_name } = self.0.entry(file).or_default();
        let index = *by_name.entry(table.into()).or_insert_with(|| {
            tables.push((table.into(), Vec::new()));
            tables.len() - 1
        });
        tables[index].1.push_mut(Line { key: key.into(), value, comments: Vec::new() })
    }

    pub fn render(self) -> Vec<(File, String)> {
        let render = |(file, mut document): (File, Document)| {
            document.tables.sort_by_key(|(name, _)| !name.is_empty());
            let commented = document.render(true);
            let fits = commented.len() as u64 <= MAX_SIZE.0;
            (file, if fits { commented } else { document.render(false) })
        };
        self.0.into_iter().map(render).collect()
    }
}

impl Document {
    fn render(&self, with_comments: bool) -> String {
        let mut toml = String::from(
            "# Written by `heddle import`. What is not here has Heddle's default. Remove a line that\n\
             # comes from a default of YARN's, and you have Heddle's own.\n",
        );
        for (name, lines) in &self.tables {
            toml += &match name.split_once('[') {
                Some((array, _)) => format!("\n[[{array}]]\n"),
                None if name.is_empty() => "\n".into(),
                None => format!("\n[{name}]\n"),
            };
            for Line { key, value, comments } in lines {
                for comment in comments.iter().filter(|_| with_comments) {
                    toml += &format!("# {}\n", text::line(comment));
                }
                toml += &format!("{key} = {value}\n");
            }
        }
        toml
    }
}
