//! Every setting. The code gives the keys and the defaults, and the files in `configs/` the words.

use std::{collections::BTreeSet, fs, mem};

use serde::{Serialize, de::DeserializeOwned};
use toml::Value;

use super::{prose, row};

const INTRODUCTION: &str = "# Settings

<!-- `cargo xtask snapshot` writes this page from the settings' types and the comments in configs/. -->

[Changing settings](../operate/settings.md) says where these go, and how to check and reload them.
";

#[test]
fn the_page_is_fresh() {
    let page = [
        INTRODUCTION.into(),
        chapter::<heddle_scheduler::Config>("scheduler.toml"),
        chapter::<heddle_agent::Config>("agent.toml"),
        chapter::<heddle_agent::policy::Policy>("executor.toml"),
        chapter::<crate::client::Settings>("client.toml"),
    ];
    heddle_compat::generated("docs/reference/settings.md", &page.concat());
}

#[test]
#[should_panic(expected = "authority")]
fn a_setting_that_its_file_leaves_out_is_noticed() {
    check_keys::<crate::client::Settings>(&read("# Where.\n# server = \"/a\""));
}

fn chapter<T: Serialize + DeserializeOwned>(name: &str) -> String {
    let file = fs::read_to_string(heddle_compat::in_checkout("configs").join(name)).unwrap();
    let tables = read(&file);
    check_keys::<T>(&tables);
    let mut text = format!("\n## {name}\n");
    for table in &tables {
        if !table.heading.is_empty() {
            text += &format!("\n### `{}`\n", table.heading);
        }
        if !table.words.is_empty() {
            text += &format!("\n{}\n", prose(&table.words));
        }
        text += "\n| Setting | Default | Means |\n|---|---|---|\n";
        for Group { words, settings } in &table.groups {
            let keys: Vec<_> = settings.iter().map(|it| format!("`{}`", it.key)).collect();
            let defaults: Vec<_> = settings.iter().map(|it| table.default_of::<T>(it)).collect();
            text += &row(&[&keys.join("<br>"), &defaults.join("<br>"), &prose(words)]);
        }
    }
    text
}

/// The file shows each key that the code knows, as a setting or as a table, and no other.
fn check_keys<T: DeserializeOwned>(tables: &[Table]) {
    for table in tables {
        // The refusal of an unknown key lists the known ones.
        let refusal = toml::from_str::<T>(&format!("{}\n_ = 0", table.heading)).err().unwrap();
        let known: BTreeSet<_> = refusal.message().split('`').skip(3).step_by(2).collect();
        let own = table.path();
        let below = tables.iter().filter_map(|it| it.path().strip_prefix(&*own)?.first().copied());
        let keys = table.settings().filter_map(|it| it.key.split('.').next());
        assert_eq!(keys.chain(below).collect::<BTreeSet<_>>(), known, "{}", table.heading);
    }
}

#[derive(Default)]
struct Table {
    heading: String,
    words: String,
    groups: Vec<Group>,
}

/// Settings that one comment describes.
struct Group {
    words: String,
    settings: Vec<Setting>,
}

struct Setting {
    key: String,
    shown: String,
}

impl Table {
    fn path(&self) -> Vec<&str> {
        self.heading.split(['[', '.', ']']).filter(|part| !part.is_empty()).collect()
    }

    fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.groups.iter().flat_map(|group| &group.settings)
    }

    /// What the code makes of this table when it has every setting but that one.
    fn default_of<T: Serialize + DeserializeOwned>(&self, setting: &Setting) -> String {
        let parse = |left_out: &str| {
            let lines = self.settings().filter(|it| it.key != left_out);
            let lines: String = lines.map(|it| format!("\n{} = {}", it.key, it.shown)).collect();
            let settings = toml::from_str::<T>(&(self.heading.clone() + &lines));
            settings.map(|settings| Value::try_from(settings).unwrap())
        };
        let (Setting { key, shown }, with) = (setting, parse("").unwrap());
        let Ok(without) = parse(key) else { return format!("Required, such as `{shown}`") };
        let mut path = self.path().into_iter().chain(key.split('.'));
        match path.try_fold(&without, |value, key| value.get(0).unwrap_or(value).get(key)) {
            None => format!("Unset. Example: `{shown}`"),
            // The code would give a size in bytes.
            Some(_) if with == without && shown.starts_with('"') => format!("`{shown}`"),
            Some(Value::Table(table)) if table.is_empty() => format!("Unset. Example: `{shown}`"),
            Some(value) => format!("`{value}`"),
        }
    }
}

/// Reads a file's settings, those that are commented out too, each with the comment above or beside.
fn read(file: &str) -> Vec<Table> {
    let mut tables = vec![Table::default()];
    let mut words = String::new();
    for line in file.replace("\n    ", "").replace("\n]", "]").lines() {
        let line = line.trim_start_matches('#').trim();
        let (code, beside) = line.split_once("  # ").unwrap_or((line, ""));
        if line.is_empty() {
            words.clear();
        } else if line.starts_with('[') && line.ends_with(']') {
            tables.push(Table {
                heading: line.into(),
                words: mem::take(&mut words),
                groups: vec![],
            });
        } else if let Some((key, shown)) = code.split_once(" = ").filter(|it| !it.0.contains(' ')) {
            let groups = &mut tables.last_mut().unwrap().groups;
            let words = mem::take(&mut words) + beside;
            if !words.is_empty() {
                groups.push(Group { words, settings: vec![] });
            }
            let group = groups.last_mut().unwrap_or_else(|| panic!("{key} has no comment"));
            group.settings.push(Setting { key: key.into(), shown: shown.into() });
        } else {
            words += &format!("{line} ");
        }
    }
    tables
}
