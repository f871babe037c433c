//! Parsers for the values of flags, where a type's own is not enough.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use anyhow::{Context, Result, ensure};
use heddle_proto::{Bytes, Signal, Span, Timestamp, text, v1};

fn shown(given: &str) -> String {
    format!("'{}'", text::shorten(given, 100))
}

/// On the wire, a size of 0 would ask for the default.
pub fn size(given: &str) -> Result<Bytes> {
    let size = given.parse()?;
    ensure!(size > Bytes(0), "{} is too small: write a size above 0", shown(given));
    Ok(size)
}

pub fn timeout(given: &str) -> Result<Span> {
    let span: Span = given.parse()?;
    ensure!(
        span.as_micros() > 0,
        "{} is too short: for no timeout, leave the flag out",
        shown(given)
    );
    Ok(span)
}

/// A number, or a percentage.
fn ratio(given: &str) -> Option<f64> {
    let (number, whole) =
        given.trim().strip_suffix('%').map_or((given, 1.0), |number| (number, 100.0));
    number.trim().parse().ok().map(|number: f64| number / whole)
}

pub fn share(given: &str) -> Result<f64> {
    let share = ratio(given).filter(|share| (0.0..=1.0).contains(share));
    share.with_context(|| format!("{} is not a share from 0 to 1: write 0.8 or 80%", shown(given)))
}

pub fn fraction(given: &str) -> Result<f64> {
    ratio(given).filter(|&fraction| 0.0 < fraction && fraction < 1.0).with_context(|| {
        format!("{} is not a fraction between 0 and 1: write 0.8 or 80%", shown(given))
    })
}

pub fn warning_signal(given: &str) -> Result<Signal> {
    let signal: Signal = given.parse()?;
    ensure!(signal.can_be_handled(), "{signal} cannot be handled, so it cannot warn");
    Ok(signal)
}

/// `K=V`, or a bare `K` with the caller's value. `None` if the caller has none.
pub fn variable(given: OsString) -> Result<Option<v1::Variable>> {
    let mut parts = given.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.context("a variable needs a name: write NAME=VALUE or NAME")?;
    let callers = || env::var_os(OsStr::from_bytes(name)).map(OsString::into_vec);
    let value = parts.next().map(Vec::from).or_else(callers);
    Ok(value.map(|value| v1::Variable { name: name.into(), value }))
}

pub fn count(given: &str) -> Result<(String, u64)> {
    let parts = given.split_once('=').filter(|(name, _)| !name.is_empty());
    let count = parts.and_then(|(name, count)| Some((name.into(), count.trim().parse().ok()?)));
    count.with_context(|| format!("{} is not a name and a count: write gpu=2", shown(given)))
}

pub fn moment(given: &str) -> Result<Timestamp> {
    moment_from(Timestamp::now(), given)
}

/// So long before `now`, a date, a time of today, or a date and a time.
fn moment_from(now: Timestamp, given: &str) -> Result<Timestamp> {
    let text = given.trim().to_ascii_uppercase();
    let (text, today) = (text.trim_end_matches('Z'), &now.to_string()[..10]);
    let completions = ["", ":00", " 00:00:00"].map(|rest| format!("{text}{rest}"));
    let mut spellings = completions.into_iter().flat_map(|time| [format!("{today} {time}"), time]);
    let ago = given.parse().ok().map(|ago: Span| now - ago.0);
    ago.or_else(|| spellings.find_map(|time| time.parse().ok())).with_context(|| {
        format!(
            "{} is not a time: write 2h, 09:30, 2026-03-01 or '2026-03-01 09:30', in UTC",
            shown(given)
        )
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_moment_has_several_spellings() {
        let now = "2026-03-01T12:00:00Z".parse().unwrap();
        for (given, meant) in [
            ("2h", "2026-03-01T10:00:00Z"),
            ("09:30", "2026-03-01T09:30:00Z"),
            ("09:30:15", "2026-03-01T09:30:15Z"),
            ("2026-02-03", "2026-02-03T00:00:00Z"),
            ("2026-02-03 04:05", "2026-02-03T04:05:00Z"),
            ("2026-02-03t04:05:06.5z", "2026-02-03T04:05:06.5Z"),
        ] {
            assert_eq!(moment_from(now, given).ok(), meant.parse().ok(), "{given}");
        }
        for given in ["", "soon", "2026-13-01", "25:00", "2026-02-03T04:05:06+02:00"] {
            assert!(moment_from(now, given).is_err(), "{given}");
        }
    }

    #[test]
    fn a_fraction_may_be_a_percentage() {
        assert_eq!((fraction("0.8").ok(), fraction("80%").ok()), (Some(0.8), Some(0.8)));
        assert!(
            ["0", "1", "100%", "80", "nan", "-0.5"].iter().all(|given| fraction(given).is_err())
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_variable_keeps_every_byte(value in prop::collection::vec(1..=255u8, 0..40)) {
            let given = OsString::from_vec([b"K\xff=", &value[..]].concat());
            prop_assert_eq!(variable(given).unwrap(), Some(v1::Variable { name: b"K\xff".into(), value }));
        }

        #[test]
        fn a_count_is_read_back(name in "[a-z./]{0,9}", number: u64) {
            let expected = (!name.is_empty()).then(|| (name.clone(), number));
            prop_assert_eq!(count(&format!("{name}={number}")).ok(), expected);
            let negative = format!("{name}=-{number}");
            prop_assert!(count(&negative).is_err() && count(&name).is_err());
        }

        #[test]
        fn a_printed_time_is_read_back(micros in 0..4_000_000_000_000_000u64) {
            prop_assert_eq!(moment(&Timestamp(micros).to_string()).unwrap(), Timestamp(micros));
        }
    }
}
