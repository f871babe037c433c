//! Values as Hadoop writes them, and as Heddle does. Space around one and its letter case do not
//! count. An error never quotes a value, which may be a secret.

use std::ops::RangeInclusive;

use heddle_proto::{Bytes, Span, UserName};
use toml::Value;

pub type Parsed<T> = Result<T, String>;

/// The longest that Heddle takes, which stands for "never".
pub const FOR_EVER: Span = Span::days(36_500);

pub fn flag(text: &str) -> Parsed<bool> {
    one_of(&[("true", true), ("false", false)])(text)
}

/// A word, or the last part of a class's name.
pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        let word = text.trim().rsplit('.').next().unwrap_or_default();
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            format!("it is none of {}", names.join(", "))
        })
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn integer(text: &str) -> Parsed<i64> {
    let text = text.trim().to_ascii_lowercase();
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16));
    parsed.map_err(|_| "it is not a whole number".into())
}

pub fn integer_in(range: RangeInclusive<i64>) -> impl Fn(&str) -> Parsed<i64> {
    move |text| within(integer(text)?, &range)
}

pub fn count(text: &str) -> Parsed<i64> {
    integer_in(0..=i32::MAX.into())(text)
}

pub fn positive(text: &str) -> Parsed<i64> {
    integer_in(1..=i32::MAX.into())(text)
}

/// Java allows a last `f` or `d`.
pub fn number_in(range: RangeInclusive<f64>) -> impl Fn(&str) -> Parsed<f64> {
    move |text| {
        let digits = text.trim().trim_end_matches(['f', 'F', 'd', 'D']);
        within(digits.parse().map_err(|_| "it is not a number")?, &range)
    }
}

fn within<T: PartialOrd + std::fmt::Display>(value: T, range: &RangeInclusive<T>) -> Parsed<T> {
    let outside = || format!("it is not from {} to {}", range.start(), range.end());
    range.contains(&value).then_some(value).ok_or_else(outside)
}

/// A negative number turns a setting off.
pub fn or_off<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| match number_in(f64::MIN..=-f64::MIN_POSITIVE)(text) {
        Ok(_) => Ok(None),
        Err(_) => parse(text).map(Some),
    }
}

pub fn millis(text: &str) -> Parsed<Span> {
    Ok(Span::millis(integer_in(0..=i64::MAX)(text)?.unsigned_abs()).min(FOR_EVER))
}

/// Milliseconds between two events, of which Heddle takes no fewer than 100.
pub fn period(text: &str) -> Parsed<Span> {
    integer_in(100..=i64::MAX)(text).and(millis(text))
}

pub fn seconds(text: &str) -> Parsed<Span> {
    Ok(Span::secs(integer_in(0..=i64::MAX)(text)?.unsigned_abs()).min(FOR_EVER))
}

/// MiB, unless one of YARN's units follows: `G` is decimal and `Gi` binary.
pub fn megabytes(text: &str) -> Parsed<Bytes> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(['k', 'm', 'g', 't', 'p']).unwrap_or(text.len()));
    let scale = match unit.split_at_checked(1) {
        None | Some(("m", "b")) => 1 << 20,
        Some((prefix, kind @ ("" | "i"))) => {
            let base: u64 = if kind.is_empty() { 1000 } else { 1024 };
            base.pow("kmgtp".find(prefix).unwrap_or_default() as u32 + 1)
        }
        _ => return Err("its unit is not one of YARN's, such as Mi or Gi".into()),
    };
    let amount = integer_in(0..=i64::MAX)(digits)?.unsigned_abs();
    let bytes = amount.checked_mul(scale).ok_or("it is too large")?;
    Ok(Bytes::mib(bytes >> 20))
}

/// Memory enough for Heddle's smallest container.
pub fn capacity(text: &str) -> Parsed<Bytes> {
    let enough = Some(megabytes(text)?).filter(|&bytes| bytes >= Bytes::mib(16));
    enough.ok_or_else(|| "it is less than 16 MiB".into())
}

pub fn list(text: &str) -> Parsed<Vec<String>> {
    Ok(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect())
}

pub fn labels(text: &str) -> Parsed<Vec<String>> {
    let labels = list(text)?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let are_sound = labels.iter().all(|label| label.len() <= 255 && label.chars().all(is_plain));
    are_sound.then_some(labels).ok_or_else(|| "a label has only letters, digits, - and _".into())
}

/// Users, a space, and groups. So a space at the start counts, unless it is a line's indent.
pub fn acl(text: &str) -> Parsed<Vec<String>> {
    let is_indented = text.trim_start_matches([' ', '\t']).starts_with('\n');
    let text = if is_indented { text.trim_start() } else { text };
    let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
    if [users, groups].iter().any(|part| part.trim() == "*") {
        return Ok(vec!["*".into()]);
    }
    let (users, groups) = (user_names(users)?, list(groups)?);
    if groups.iter().any(|group| group.len() > 256 || group.contains(char::is_whitespace)) {
        return Err("it is not like `user,user group,group`, with one space".into());
    }
    Ok(users.into_iter().chain(groups.iter().map(|group| format!("@{group}"))).collect())
}

pub fn user_names(text: &str) -> Parsed<Vec<String>> {
    let names = list(text)?;
    // Heddle would take `@name` for a group.
    let is_sound = |name: &String| !name.starts_with('@') && name.parse::<UserName>().is_ok();
    let are_sound = names.iter().all(is_sound);
    are_sound.then_some(names).ok_or_else(|| "it holds something that is no user's name".into())
}

pub fn size(bytes: Bytes) -> Value {
    bytes.exact().into()
}

/// In the largest unit that is exact.
pub fn span(span: Span) -> Value {
    let millis = span.0.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let exact = units.into_iter().find(|&(scale, _)| millis.max(1000).is_multiple_of(scale));
    let (scale, unit) = exact.filter(|_| millis.is_multiple_of(1000)).unwrap_or((1, "ms"));
    format!("{}{unit}", millis / scale).into()
}

pub fn percent(percent: f64) -> Value {
    format!("{}%", (percent * 1e6).round() / 1e6).into()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_space_in_an_acl_parts_users_from_groups() {
        for (text, expected) in [
            ("ana,bo ops, dev ", "ana bo @ops @dev"),
            (" ops", "@ops"),
            ("\n    ana ops\n  ", "ana @ops"),
            (" ", ""),
            (" * ", "*"),
        ] {
            assert_eq!(acl(text).unwrap().join(" "), expected);
        }
        assert!(acl("ana, bo ops").is_err() && acl("@ops").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn heddle_reads_back_what_is_written(amount in 0..1u64 << 40, zeros in 0..6u32) {
            let text = (amount / 10u64.pow(zeros) * 10u64.pow(zeros)).to_string();
            let (time, bytes) = (millis(&text).unwrap(), megabytes(&text).unwrap());
            prop_assert_eq!(span(time).try_into(), Ok(time));
            prop_assert_eq!(size(bytes).try_into(), Ok(bytes));
        }
    }
}
