//! A job file. Its keys are the flags of `run`, and are read by the very same code.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use clap::{
    CommandFactory, Parser,
    error::{ContextKind, ErrorKind},
};
use heddle_proto::{daemon::config, text};
use toml::de::{DeTable, DeValue};

use crate::commands::Work;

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

pub fn load(path: &Path) -> Result<Master> {
    parse(&config::read(path)?).map_err(|error| anyhow!("{}, {error:#}", path.display()))
}

/// The arguments that each key stands for.
type Flags = BTreeMap<String, Vec<String>>;

fn parse(source: &str) -> Result<Master> {
    let line = |at: usize| format!("line {}", source[..at].matches('\n').count() + 1);
    let top = DeTable::parse(source).map_err(|error| {
        anyhow!("{}: {}", line(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let (masters, defaults): (Vec<_>, Vec<_>) =
        top.get_ref().iter().partition(|(key, _)| key.get_ref().eq_ignore_ascii_case("master"));
    let master = match masters[..] {
        [(_, master)] => master.get_ref().as_table(),
        _ => None,
    };
    let mut flags = Flags::new();
    for table in [defaults, master.into_iter().flatten().collect()] {
        let mut own = Flags::new();
        for (key, value) in table {
            let flag = key.get_ref().to_ascii_lowercase().replace('_', "-");
            let place = || line(key.span().start);
            let arguments = arguments(&flag, value.get_ref()).with_context(place)?;
            if own.insert(flag, arguments).is_some() {
                bail!("{}: {} is set twice", place(), key.get_ref());
            }
        }
        flags.extend(own);
    }
    master.context("line 1: it needs one [master] table")?;
    let master = Master::try_parse_from(flags.into_values().flatten()).map_err(in_key_terms)?;
    match (master.unmanaged, master.command.is_empty()) {
        (false, true) => bail!("[master]: it needs a command, such as [\"./master\", \"-v\"]"),
        (true, false) => bail!("[master]: an unmanaged one is started by you, and has no command"),
        _ => Ok(master),
    }
}

/// Checked by themselves, so that a fault has its line.
fn arguments(flag: &str, value: &DeValue) -> Result<Vec<String>> {
    let key = text::shorten(&flag.replace('-', "_"), 60);
    let keys = Master::command();
    let Some(known) = keys.get_arguments().find(|known| known.get_long() == Some(flag)) else {
        let error = Master::try_parse_from([format!("--{flag}")]).err();
        let nearest = error.and_then(|it| Some(it.get(ContextKind::SuggestedArg)?.to_string()));
        let hint = nearest.map(|it| format!("did you mean {}?", it[2..].replace('-', "_")));
        bail!("there is no key {key}: {}", hint.unwrap_or("see `heddle submit --help`".into()));
    };
    let word = |value: &DeValue| match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        _ => Err(anyhow!("{key} takes text or numbers")),
    };
    let words: Result<Vec<_>> = match value {
        _ if !known.get_action().takes_values() => {
            let is_on = value.as_bool().with_context(|| format!("{key} is true or false"))?;
            return Ok(is_on.then(|| format!("--{flag}")).into_iter().collect());
        }
        DeValue::Array(values) => values.iter().map(|value| word(value.get_ref())).collect(),
        DeValue::Table(pairs) => {
            pairs.iter().map(|(name, it)| Ok(format!("{name}={}", word(it.get_ref())?))).collect()
        }
        value => word(value).map(|word| vec![word]),
    };
    let arguments: Vec<_> = words?.iter().map(|word| format!("--{flag}={word}")).collect();
    match Master::try_parse_from(&arguments) {
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
            Err(in_key_terms(error))
        }
        _ => Ok(arguments),
    }
}

fn in_key_terms(error: clap::Error) -> anyhow::Error {
    anyhow!(
        "{}",
        crate::in_one_line(error).trim_start_matches("--").trim_end_matches(" (see --help)")
    )
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const FILE: &str = "mem = '1G'\nshell = true\nenv = { A = 'x y' }\n\n[master]\nmem = '64M'\n\
                        shell = false\ncpus = 0.5\nkeep_containers = true\ncommand = ['./m', '-v']\n";

    #[tokio::test]
    async fn the_masters_keys_win_however_the_file_was_saved() {
        let shouted = FILE.replace("master", "Master").replace("keep_", "KEEP-");
        for source in [FILE.into(), format!("\u{feff}{}", FILE.replace('\n', "\r\n")), shouted] {
            let master = parse(&source).unwrap();
            let request = master.work.request(master.command, true).await.unwrap().0;
            let spec = request.spec.unwrap();
            let size = heddle_proto::Resources::from(spec.resources).to_string();
            assert_eq!(
                (&*size, spec.shell, master.keep_containers),
                ("64 MiB and 0.5 CPUs", false, true)
            );
            assert_eq!(
                (&spec.command[1][..], &spec.environment[0].value[..]),
                (&b"-v"[..], &b"x y"[..])
            );
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (source, said) in [
            ("[master]\nmemm = '1G'", "line 2: there is no key memm: did you mean mem?"),
            ("\nmem = 'lots'\n[master]", "line 2: mem: 'lots' is not a size"),
            ("[master]\nshell = 'yes'", "line 2: shell is true or false"),
            ("[master]\nmem = '1G'\nMEM = '2G'", "is set twice"),
            ("[master]\nmem = ", "line 2"),
            ("mem = '1G'", "[master] table"),
            ("[master]", "needs a command"),
        ] {
            let error = format!("{:#}", parse(source).err().unwrap());
            assert!(error.contains(said), "{source:?}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn any_words_reach_the_command_unchanged(words in prop::collection::vec("[-a=,é{} \"\n]{0,6}", 1..4)) {
            let source = format!("[master]\ncommand = {}", toml::Value::from(words.clone()));
            prop_assert_eq!(parse(&source).unwrap().command, words.iter().map(OsString::from).collect::<Vec<_>>());
        }
    }
}
