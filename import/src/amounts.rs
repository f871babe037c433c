//! Resources and amounts of them, as the two schedulers write them.

use std::collections::BTreeMap;

use heddle_proto::Bytes;
use toml::Value;

use crate::values::{Parsed, count, list, megabytes, size};

/// Heddle's name for one of YARN's resources.
pub fn resource(name: &str) -> String {
    match name.trim().to_lowercase().trim_start_matches("yarn.io/") {
        "memory" | "memory-mb" | "mb" => "memory".into(),
        "vcores" | "cpu" => "cpus".into(),
        other => other.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-"),
    }
}

/// Countable resources, by YARN's name and by Heddle's.
pub fn resource_types(text: &str) -> Parsed<Vec<(String, String)>> {
    let named = list(text)?.into_iter().map(|name| (resource(&name), name));
    let mut types: BTreeMap<_, _> = named.collect();
    types.retain(|own, _| !["", "memory", "cpus"].contains(&&**own));
    Ok(types.into_iter().map(|(own, name)| (name, own)).collect())
}

/// By Heddle's names, with memory in bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts(pub BTreeMap<String, u64>);

/// The parts of `memory=4Gi, vcores=2` or `4096 mb, 2 vcores`, each as a resource and a quantity.
pub fn parts(text: &str) -> Parsed<Vec<(String, String)>> {
    let mut parts = Vec::new();
    if text.contains('=') {
        for part in list(text)? {
            let (name, quantity) = part.split_once('=').ok_or("a part of it has no `=`")?;
            parts.push((resource(name), quantity.trim().into()));
        }
    } else {
        let mut rest = text.trim();
        while let Some(start) = rest.find(char::is_alphabetic) {
            let (quantity, after) = rest.split_at(start);
            let name = after.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
            if !["memory", "cpus"].contains(&&*resource(name)) {
                return Err("its units are not mb and vcores".into());
            }
            parts.push((resource(name), quantity.trim_matches([',', ' ', '\t', '\n']).into()));
            rest = &after[name.len()..];
        }
        if rest.contains(char::is_numeric) {
            return Err("its last number has no unit".into());
        }
    }
    let is_sound = !parts.is_empty() && parts.iter().all(|(name, _)| !name.is_empty());
    is_sound.then_some(parts).ok_or_else(|| "it is not like `4096 mb, 2 vcores`".into())
}

pub fn amounts(text: &str) -> Parsed<Amounts> {
    let amount = |(name, quantity): (String, String)| {
        // The Fair Scheduler drops a fraction.
        let is_fraction = |(_, after): &(_, &str)| after.bytes().all(|it| it.is_ascii_digit());
        let whole = quantity.split_once('.').filter(is_fraction).map_or(&*quantity, |it| it.0);
        let amount = match &*name {
            "memory" => megabytes(whole).map(|bytes| bytes.0),
            _ => count(whole).map(i64::unsigned_abs),
        };
        Ok((name, amount.map_err(|why| format!("an amount in it cannot be read: {why}"))?))
    };
    parts(text)?.into_iter().map(amount).collect::<Parsed<_>>().map(Amounts)
}

impl From<Amounts> for Value {
    fn from(amounts: Amounts) -> Self {
        let entry = |(name, amount): (String, u64)| {
            let value = if name == "memory" { size(Bytes(amount)) } else { (amount as i64).into() };
            (name, value)
        };
        Self::Table(amounts.0.into_iter().map(entry).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn amounts_are_read_in_every_spelling() {
        let both = Ok(Amounts([("memory".into(), 4 << 30), ("cpus".into(), 2)].into()));
        for text in [
            "4096 mb, 2 vcores",
            " 2VCores 4096MB\n",
            "4096.0 mb,2.5 vcores",
            "vcores=2, memory-mb=4096",
            "Memory = 4Gi,vcores=2",
        ] {
            assert_eq!(amounts(text), both, "{text}");
        }
        assert_eq!(megabytes("1G"), Ok(Bytes::mib(953)));
        assert_eq!(amounts("yarn.io/gpu=1"), Ok(Amounts([("gpu".into(), 1)].into())));
        for text in ["", "4 gb, 2 vcores", "4096", "4096 mb, 2", "memory=1.5Gi", "memory=-1", "=1"]
        {
            assert!(amounts(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn amounts_that_are_read_can_be_written(
            text in r"([0-9]{1,20}|mb|Gi|vcores|memory|[=,.% é-]){0,8}",
        ) {
            if let Ok(amounts) = amounts(&text) {
                let value = Value::from(amounts);
                prop_assert_eq!(value.to_string().parse(), Ok(value));
            }
        }
    }
}
