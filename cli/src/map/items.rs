//! Where a job's items come from.

use std::{
    io::{BufRead, BufReader, Read},
    str::FromStr,
};

use anyhow::{Context, Result, bail, ensure};
use heddle_proto::{Bytes, v1::TaskRange};
use sha2::{Digest, Sha256};

use crate::console;

const MAX_ITEM: Bytes = Bytes(64 << 10);
const MAX_ARRAY: u64 = 1_000_000_000;
const MAX_DIGITS: usize = 64;

pub enum Items {
    Array(Array),
    /// What it is called, what ends each item, and the bytes.
    Stream(String, u8, Box<dyn Read + Send>),
    List(Vec<Vec<u8>>),
}

/// Tells lists apart, even by their order alone.
#[derive(Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    pub fn add(&mut self, item: &[u8]) {
        // No item holds a NUL.
        self.0.update(item);
        self.0.update([0]);
    }

    pub fn so_far(&self) -> u64 {
        u64::from_le_bytes(*self.0.clone().finalize().first_chunk().expect("it has 32 bytes"))
    }
}

/// `1-100`, `0-90:10` or `1,3,5-8`. A leading zero, as in `001-100`, pads the rest to that width.
#[derive(Clone, Debug, PartialEq)]
pub struct Array(Vec<(TaskRange, usize)>);

impl FromStr for Array {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let part = |part: &str| -> Result<_> {
            let (span, step) = part.trim().split_once(':').unwrap_or((part.trim(), "1"));
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let number = |digits: &str| digits.parse::<i64>().ok().filter(|&number| number >= 0);
            let [Some(start), Some(end), Some(step @ 1..)] = [first, last, step].map(number) else {
                bail!("'{part}' is not a range: write 1-100, 0-90:10 or 1,3,5-8");
            };
            ensure!(start <= end, "'{part}' ends before it begins");
            let count = ((end - start) / step) as u64 + 1;
            ensure!(count <= MAX_ARRAY, "'{part}' has more than {MAX_ARRAY} items");
            ensure!(first.len() <= MAX_DIGITS, "a number may have {MAX_DIGITS} digits");
            let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
            Ok((TaskRange { start, step, count }, width))
        };
        text.split(',').map(part).collect::<Result<_>>().map(Self)
    }
}

impl Array {
    /// The same items in a form that costs nothing for each, if there is one.
    pub fn as_range(&self) -> Option<TaskRange> {
        if let [(range, 0)] = self.0[..] { Some(range) } else { None }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(range, _)| range.count).sum()
    }

    pub fn items(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().flat_map(|&(range, width)| {
            let numbers = (0..range.count as i64).map(move |at| range.start + at * range.step);
            numbers.map(move |number| format!("{number:0width$}").into())
        })
    }
}

impl Items {
    /// Hands `take` each item, and whether the next is at hand. It stops when `take` says so.
    pub fn each(self, mut take: impl FnMut(Vec<u8>, bool) -> bool) -> Result<()> {
        match self {
            Self::Stream(name, separator, from) => return split(&name, separator, from, take),
            Self::List(items) => items.into_iter().all(|item| take(item, true)),
            Self::Array(array) => array.items().all(|item| take(item, true)),
        };
        Ok(())
    }
}

fn split(
    name: &str,
    separator: u8,
    from: impl Read,
    mut take: impl FnMut(Vec<u8>, bool) -> bool,
) -> Result<()> {
    let mut from = BufReader::with_capacity(1 << 20, from);
    let mut has_warned = separator != b'\n';
    for number in 1u64.. {
        let mut line = Vec::new();
        let read = from.by_ref().take(MAX_ITEM.0 + 8).read_until(separator, &mut line);
        if read.with_context(|| format!("cannot read {name}"))? == 0 {
            break;
        }
        let mut item = line.strip_suffix(&[separator]).unwrap_or(&line);
        let is_utf16 = item.starts_with(b"\xff\xfe") || item.starts_with(b"\xfe\xff");
        ensure!(number > 1 || !is_utf16, "{name} is in UTF-16: save it as UTF-8");
        // Lists that were joined have a mark wherever one began.
        while let Some(rest) = item.strip_prefix("\u{feff}".as_bytes()) {
            item = rest;
        }
        if separator == b'\n' {
            item = item.strip_suffix(b"\r").unwrap_or(item);
            ensure!(
                !item.contains(&b'\r'),
                "{name}, line {number}: lines end in LF or CRLF, not CR"
            );
        }
        ensure!(item.len() as u64 <= MAX_ITEM.0, "{name}, line {number}: it is over {MAX_ITEM}");
        ensure!(!item.contains(&0), "{name}, line {number}: it holds a NUL byte (see --null)");
        if !has_warned && item.ends_with(b" ") && !is_blank(item) {
            console::note(format_args!(
                "{name}, line {number}: its item keeps the space at its end"
            ));
            has_warned = true;
        }
        let is_at_hand = from.buffer().split_inclusive(|&byte| byte == separator).next();
        let is_at_hand = is_at_hand.is_some_and(|it| it.ends_with(&[separator]) && !is_blank(it));
        if !is_blank(item) && !take(item.to_vec(), is_at_hand) {
            break;
        }
    }
    Ok(())
}

fn is_blank(item: &[u8]) -> bool {
    item.iter().all(|&byte| byte == 0 || byte.is_ascii_whitespace())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn all(items: Items) -> Result<Vec<String>> {
        let mut all = Vec::new();
        items.each(|item, _| {
            all.push(String::from_utf8(item).unwrap());
            true
        })?;
        Ok(all)
    }

    fn lines(text: impl Into<Vec<u8>>, separator: u8) -> Result<Vec<String>> {
        all(Items::Stream("list".into(), separator, Box::new(std::io::Cursor::new(text.into()))))
    }

    #[test]
    fn an_array_is_spelled_out() {
        let items = |text: &str| text.parse().and_then(|array| all(Items::Array(array)));
        assert_eq!(items("1,3, 5-8:2,08-10").unwrap(), ["1", "3", "5", "7", "08", "09", "10"]);
        assert_eq!("0-9".parse::<Array>().unwrap().as_range().unwrap().count, 10);
        for bad in ["", "a", "5-1", "1-5:0", "-3", "1-", "0-9223372036854775807", &"0".repeat(65)] {
            assert!(items(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn what_cannot_be_an_item_is_named_with_its_line() {
        for (text, said) in [
            (b"\xff\xfea\0\n\0".to_vec(), "UTF-16"),
            (b"a\n\nb\0c".to_vec(), "line 3: it holds a NUL"),
            (b"a\rb\r".to_vec(), "not CR"),
            (vec![b'a'; 1 << 20], "line 1: it is over 64 KiB"),
        ] {
            assert!(lines(text, b'\n').unwrap_err().to_string().contains(said), "{said}");
        }
        assert_eq!(lines("a\nb\0c\r\0", 0).unwrap(), ["a\nb", "c\r"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_list_reads_the_same_however_it_was_saved(
            items in prop::collection::vec(" ?[aé日'$ ]{0,4}[b-d] ?", 0..8),
            start in "\u{feff}?",
            end in "(\r?\n[ \t]?){0,2}\r?\n\u{feff}?",
            is_ended: bool,
        ) {
            let text = start + &items.join(&end) + if is_ended { &end } else { "" };
            prop_assert_eq!(lines(text, b'\n').unwrap(), items);
        }
    }
}
