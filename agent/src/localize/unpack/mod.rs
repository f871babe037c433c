//! Turns a source's bytes into a read-only tree, while they are still arriving.

mod cursor;
mod fault;
mod tar;
#[cfg(test)]
pub mod tests;
mod tree;
mod zip;

use std::{
    ffi::OsStr,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use flate2::bufread::GzDecoder;
use heddle_proto::v1::ResourceType;
use regex_lite::Regex;
pub use tree::{Body, Limits, Member, Tree};

use super::{
    error::Failure,
    pipe::{CHUNK, stage},
};

/// Where a zip waits until it is whole, beside the tree: only its end says what is in it.
pub const SPOOL: &str = ".heddle-spool";

#[derive(Clone, Debug)]
pub enum Format {
    Plain,
    Tar,
    TarGzip,
    TarZstd,
    Zip,
    /// The jar itself, and beside it its entries that match.
    Jar(Regex),
}

impl Format {
    pub fn is_archive(name: &OsStr) -> bool {
        !matches!(Self::of(ResourceType::Archive, name, ""), Ok(Self::Plain))
    }

    /// As in YARN, the suffix decides, and an archive with an unknown one is kept as it is.
    pub fn of(kind: ResourceType, name: &OsStr, pattern: &str) -> Result<Self, Failure> {
        let lower = name.as_encoded_bytes().to_ascii_lowercase();
        let is = |suffix: &str| lower.ends_with(suffix.as_bytes());
        Ok(match kind {
            ResourceType::Unspecified | ResourceType::File => Self::Plain,
            ResourceType::Pattern if is(".jar") => Self::Jar(whole_name(pattern)?),
            _ if is(".zip") || is(".jar") => Self::Zip,
            _ if is(".tar") => Self::Tar,
            _ if is(".tar.gz") || is(".tgz") => Self::TarGzip,
            _ if is(".tar.zst") => Self::TarZstd,
            _ => Self::Plain,
        })
    }

    /// Fills `tree` from `source`, which it reads to its very end, where the checks are.
    pub fn unpack(
        &self,
        source: impl Read + Send + 'static,
        tree: &mut Tree,
    ) -> Result<(), Failure> {
        let buffered = |source| BufReader::with_capacity(CHUNK, source);
        match self {
            Self::Plain => tree.add(Member::whole("".as_ref(), &mut { source })),
            Self::Tar => tar::unpack(buffered(source), tree),
            Self::TarGzip => tar::unpack(stage(Gzip::new(buffered(source)))?, tree),
            Self::TarZstd => {
                let decoder = zstd::Decoder::with_buffer(buffered(source));
                tar::unpack(stage(decoder.map_err(Failure::reading)?)?, tree)
            }
            Self::Zip | Self::Jar(_) => self.unzip(source, tree),
        }
    }

    fn unzip(&self, mut source: impl Read, tree: &mut Tree) -> Result<(), Failure> {
        let [index, mut bodies] = tree.spool(&mut source)?;
        let Self::Jar(pattern) = self else { return zip::unpack(&index, &bodies, |_| true, tree) };
        zip::unpack(&index, &bodies, |name| pattern.is_match(name), tree)?;
        bodies.rewind().map_err(Failure::disk)?;
        let name = tree.name().to_owned();
        tree.add(Member::whole(Path::new(&name), &mut bodies))
    }
}

/// An empty pattern matches everything.
fn whole_name(pattern: &str) -> Result<Regex, Failure> {
    let pattern = if pattern.is_empty() { ".*" } else { pattern };
    Regex::new(pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .map_err(|error| Failure::Refused(format!("its pattern is not valid: {error}")))
}

/// Any number of gzip members. Zeros may follow them: BSD's tar pads what it writes to a pipe.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Gzip<R> {
    fn new(source: R) -> Self {
        Self(Some(GzDecoder::new(source)))
    }
}

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.0.take() {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.0 = Some(member);
                return Ok(count);
            }
            let mut rest = member.into_inner();
            match rest.fill_buf()?.first() {
                None | Some(0) => _ = io::copy(&mut rest, &mut io::sink())?,
                Some(_) => *self = Self::new(rest),
            }
        }
        Ok(0)
    }
}
