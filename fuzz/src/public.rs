//! The rules for the parsers that their crates make public.

use std::{fmt::Debug, fs, path::Path, str::FromStr};

use heddle_proto::{
    ApplicationId, Bytes, ContainerId, Cpus, Signal, Span, Timestamp, UserName,
    audit::{Head, Record, Sealed},
    daemon::config::{self, Kind, Source},
    text,
    trust::{Addresses, Certificate, Serial, token},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{scratch::in_folder, seeds};

/// What `spell` makes of the value is read as that value, and a refusal is one short line.
fn spelled<T>(input: &[u8], spell: impl Fn(&T) -> String) -> Option<T>
where
    T: FromStr<Err: ToString> + PartialEq + Debug,
{
    let value = str::from_utf8(input).ok()?.parse().map_err(|why| one_line(&why)).ok()?;
    assert_eq!(spell(&value).parse().ok().as_ref(), Some(&value));
    Some(value)
}

fn one_line(why: &impl ToString) {
    let why = why.to_string();
    assert!(why == text::line(&why), "{why:?}");
}

pub fn id(input: &[u8]) -> Option<()> {
    let name = spelled(input, UserName::to_string);
    assert!(name.iter().all(|it| Path::new(it.as_str()).file_name() == Some(it.as_str().as_ref())));
    let others = [
        spelled(input, ApplicationId::to_string).is_some(),
        spelled(input, ContainerId::to_string).is_some(),
        spelled(input, Serial::to_string).is_some(),
    ];
    (name.is_some() || others.contains(&true)).then_some(())
}

pub fn quantity(input: &[u8]) -> Option<()> {
    let kinds = [
        spelled(input, |size: &Bytes| size.exact()).is_some(),
        spelled(input, |Cpus(it): &Cpus| format!("{}.{:03}", it / 1000, it % 1000)).is_some(),
        spelled(input, Span::to_string).is_some(),
        spelled(input, |signal: &Signal| signal.0.to_string()).is_some(),
    ];
    kinds.contains(&true).then_some(())
}

pub fn time(input: &[u8]) -> Option<()> {
    spelled(input, Timestamp::to_string).map(drop)
}

pub fn address(input: &[u8]) -> Option<()> {
    spelled(input, Addresses::to_string).map(drop)
}

/// Only what was signed is believed.
pub fn token(input: &[u8]) -> Option<()> {
    let (key, signed) = seeds::signer();
    let claims = token::verify(str::from_utf8(input).ok()?, &[key.public()], Timestamp(1)).ok()?;
    assert_eq!(claims, signed);
    Some(())
}

pub fn certificate(input: &[u8]) -> Option<()> {
    let certificate = Certificate::parse(input).ok()?;
    assert!(certificate.renew_at() <= certificate.expires.max(certificate.issued));
    Some(())
}

/// Any record can be sealed, opened and explained, and the explanation cannot drive a terminal.
pub fn audit_record(input: &[u8]) -> Option<()> {
    let record: Record = serde_json::from_slice(input).ok()?;
    heddle_report::why(&record).to_string().split('\n').for_each(|line| one_line(&line));
    let sealed = Sealed::new(record, &Head::default(), 1);
    assert_eq!(Sealed::open(&sealed.line).map(|it| it.hash), Ok(sealed.hash));
    Some(())
}

pub fn in_file<T>(input: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    in_folder(|folder| {
        let file = folder.join("input");
        fs::write(&file, input).expect("a new folder can be written");
        read(&file)
    })
}

/// They can be written and read again, as a reload does, and a refusal is one line.
pub fn settings<T: Serialize + DeserializeOwned>(input: &[u8]) -> Option<T> {
    let settings: T = in_file(input, config::load).map_err(|why| one_line(&why)).ok()?;
    let written = toml::to_string(&settings).expect("settings can be written");
    toml::from_str::<T>(&written).expect("written settings can be read");
    Some(settings)
}

pub fn scheduler_settings(input: &[u8]) -> Option<()> {
    settings::<heddle_scheduler::Config>(input).map(|settings| drop(settings.fault()))
}

pub fn agent_settings(input: &[u8]) -> Option<()> {
    settings::<heddle_agent::Config>(input).map(|settings| _ = settings.fault())
}

/// A refusal names the variable.
pub fn variable(input: &[u8]) -> Option<()> {
    let (key, value) = str::from_utf8(input).ok()?.split_once('=')?;
    let variable = (format!("HEDDLE_SCHEDULER_{key}").into(), value.into());
    let loaded = Source::new(Kind::Scheduler, None).load_with([variable]);
    let names_it = |why: String| assert!(why.starts_with("HEDDLE_SCHEDULER_"), "{why}");
    loaded.map(|_: heddle_scheduler::Config| ()).map_err(|why| names_it(why.to_string())).ok()
}

/// Whatever the import writes, the daemons can read.
pub fn import(input: &[u8]) -> Option<()> {
    let import = in_file(input, |file| heddle_import::import(&[file.into()], &|_| None)).ok()?;
    for (file, written) in import.files {
        let fault = match file {
            heddle_import::File::Scheduler => {
                toml::from_str::<heddle_scheduler::Config>(&written).err()
            }
            heddle_import::File::Agent => toml::from_str::<heddle_agent::Config>(&written).err(),
            heddle_import::File::Executor => {
                toml::from_str::<heddle_agent::policy::Policy>(&written).err()
            }
        };
        assert_eq!(fault, None, "{written}");
    }
    Some(())
}
