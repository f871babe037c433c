//! `SRC[#NAME[#OPTIONS]]`, the value of `--file` and `--archive`.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use heddle_proto::{Bytes, Timestamp, text, v1};
use percent_encoding::percent_decode_str;
use url::Url;

const OPTIONS: [&str; 5] = ["visibility=", "sha256=", "size=", "modified=", "pattern="];

#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub source: Source,
    /// Empty means that it keeps its source's.
    pub name: Vec<u8>,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// On the caller's machine.
    Path(PathBuf),
    Url(Url),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub visibility: Option<Visibility>,
    pub sha256: Option<String>,
    pub size: Option<Bytes>,
    pub modified: Option<Timestamp>,
    pub pattern: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Visibility {
    /// One copy on each node for everyone. Anyone must be able to read the source
    Public,
    /// One copy on each node for all your jobs
    Private,
    /// A copy for this job, deleted when it ends
    Application,
}

impl From<Visibility> for v1::Visibility {
    fn from(visibility: Visibility) -> Self {
        match visibility {
            Visibility::Public => Self::Public,
            Visibility::Private => Self::Private,
            Visibility::Application => Self::Application,
        }
    }
}

impl Resource {
    pub fn parse(given: OsString) -> Result<Self> {
        let given = given.as_bytes();
        let (source, rest) = if is_url(given) {
            let mut fields = given.splitn(2, |&byte| byte == b'#');
            let url = str::from_utf8(fields.next().unwrap_or_default()).map_err(|_| {
                anyhow!("in a URL, bytes that are not UTF-8 must be percent-encoded")
            })?;
            (Source::Url(parse_url(url)?), fields.next().unwrap_or_default())
        } else {
            let (path, rest) = field(given);
            ensure!(!path.is_empty(), "a path or a URL must come first, as in data.csv#NAME");
            (Source::Path(OsString::from_vec(path).into()), rest)
        };
        let (name, query) = field(rest);
        let options = Options::parse(&String::from_utf8_lossy(query))?;
        ensure!(
            matches!(source, Source::Url(_)) || options.modified.is_none(),
            "modified= is for URLs: a plain path is known by its content, so use sha256="
        );
        Ok(Self { source, name, options })
    }
}

/// Refuses what would be read as another file than the one that was meant.
pub(super) fn parse_url(given: &str) -> Result<Url> {
    let url: Url = given.parse().map_err(|why| anyhow!("{} is not a URL: {why}", shown(given)))?;
    let before_query = given.split('?').next().unwrap_or_default();
    ensure!(
        !(url.is_special() && before_query.contains('\\')),
        "in a URL, percent-encode a backslash as %5C, and a # as %23"
    );
    if url.scheme() == "file" {
        ensure!(!url.has_host(), "a file's URL needs three slashes, as in file:///data/f.txt");
        ensure!(url.query().is_none(), "in a file's URL, percent-encode a ? as %3F");
    }
    Ok(url)
}

fn shown(given: &str) -> String {
    format!("'{}'", text::shorten(given, 100))
}

/// Only `scheme://` makes it one, so `a:b` is a path.
pub fn is_url(given: &[u8]) -> bool {
    let scheme = given.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    scheme > 0 && given[scheme..].starts_with(b"://")
}

/// What comes before the first `#` that is not escaped, and what comes after it.
fn field(mut given: &[u8]) -> (Vec<u8>, &[u8]) {
    let mut field = Vec::new();
    loop {
        match given {
            [] => return (field, given),
            [b'#', rest @ ..] => return (field, rest),
            [b'\\', byte @ (b'#' | b'\\'), rest @ ..] | [byte, rest @ ..] => {
                field.push(*byte);
                given = rest;
            }
        }
    }
}

impl Options {
    fn parse(mut query: &str) -> Result<Self> {
        let mut options = Self::default();
        while !query.is_empty() {
            // A pattern may hold an `&`, unless the name of an option follows it.
            let ends_it = |&at: &usize| {
                !query.starts_with("pattern=")
                    || OPTIONS.iter().any(|option| query[at + 1..].starts_with(option))
            };
            let end = query.match_indices('&').map(|(at, _)| at).find(ends_it);
            let (option, rest) = end.map_or((query, ""), |at| (&query[..at], &query[at + 1..]));
            options.set(option)?;
            query = rest;
        }
        Ok(options)
    }

    fn set(&mut self, option: &str) -> Result<()> {
        let (key, value) = option.split_once('=').unwrap_or(("", option));
        let value = percent_decode_str(value).decode_utf8_lossy();
        let is_repeated = match key.to_ascii_lowercase().as_str() {
            "visibility" => self.visibility.replace(visibility(&value)?).is_some(),
            "sha256" => self.sha256.replace(sha256(&value)?).is_some(),
            "size" => self.size.replace(value.parse().map(Bytes).or(value.parse())?).is_some(),
            "modified" => self.modified.replace(value.parse()?).is_some(),
            "pattern" => self.pattern.replace(value.into()).is_some(),
            _ => bail!(
                "{} is none of the options {}: if the # before it is part of a name, write \\#",
                shown(option),
                OPTIONS.join(" ")
            ),
        };
        ensure!(!is_repeated, "{key}= is given twice");
        Ok(())
    }
}

fn visibility(given: &str) -> Result<Visibility> {
    Visibility::from_str(given, true).ok().with_context(|| {
        format!("{} is not a visibility: write public, private or application", shown(given))
    })
}

fn sha256(given: &str) -> Result<String> {
    let is_digest = given.len() == 64 && given.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(is_digest, "sha256= needs 64 hex digits, not {}", shown(given));
    Ok(given.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn parse(given: &str) -> Result<Resource> {
        Resource::parse(given.into())
    }

    #[test]
    fn only_a_scheme_makes_a_url() {
        for path in ["a:b", "http:x", "100%41", r"a\b", "./s3://x"] {
            assert_eq!(parse(path).unwrap().source, Source::Path(path.into()));
        }
        let Resource { source, name, .. } = parse(r"HTTP://h/a%23b?c=d#e\#f").unwrap();
        assert_eq!(source, Source::Url("http://h/a%23b?c=d".parse().unwrap()));
        assert_eq!(name, b"e#f");
    }

    #[test]
    fn options_follow_the_name() {
        let given = format!(
            r"s3://b/k##pattern=a&b|#\.so&visibility=PUBLIC&size=731&sha256={}&modified=2026-03-01T09:30:00Z",
            "AB".repeat(32)
        );
        let meant = Options {
            visibility: Some(Visibility::Public),
            sha256: Some("ab".repeat(32)),
            size: Some(Bytes(731)),
            modified: "2026-03-01T09:30:00Z".parse().ok(),
            pattern: Some(r"a&b|#\.so".into()),
        };
        assert_eq!(parse(&given).unwrap().options, meant);
    }

    #[test]
    fn a_mistake_is_named() {
        for (given, named) in [
            ("#name", "must come first"),
            ("a##colour=red", "'colour=red' is none of the options"),
            ("a#b#c", r"write \#"),
            ("a##size=1&size=2", "size= is given twice"),
            ("a##size=big", "'big' is not a size"),
            ("a##sha256=abc", "64 hex digits"),
            ("a##visibility=all", "'all' is not a visibility"),
            ("a##modified=2026-03-01T09:30:00Z", "is for URLs"),
            ("http://[x", "is not a URL"),
            ("file:///dir/a?b", "%3F"),
            (r"file:///dir/a\b", "%5C"),
            ("file://f.txt", "three slashes"),
        ] {
            let said = parse(given).unwrap_err().to_string();
            assert!(said.contains(named), "{given}: {said}");
        }
    }

    fn awkward() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![prop::sample::select(&br#"#\%:&= '""#[..]), 1..=255u8];
        prop::collection::vec(byte, 1..12)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_escaped_comes_back(path in awkward(), name in awkward(), pattern in "\\PC{0,12}") {
            prop_assume!(!is_url(&path));
            let escaped = |bytes: &[u8]| -> Vec<u8> {
                bytes.iter().flat_map(|&byte| b"#\\".contains(&byte).then_some(b'\\').into_iter().chain([byte])).collect()
            };
            let query = format!("pattern={}&size=1K", utf8_percent_encode(&pattern, NON_ALPHANUMERIC));
            let given = [escaped(&path), escaped(&name), query.into()].join(&b'#');
            let options = Options { pattern: Some(pattern), size: Some(Bytes(1024)), ..Options::default() };
            let meant = Resource { source: Source::Path(OsString::from_vec(path).into()), name, options };
            prop_assert_eq!(Resource::parse(OsString::from_vec(given)).unwrap(), meant);
        }

        #[test]
        fn nothing_makes_it_panic(given in "(http://|pattern=|size=|modified=|[#&%=\\\\]|\\PC){0,12}") {
            let _ = parse(&given);
        }
    }
}
