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
use heddle_proto::{resource::Packing, v1::ResourceType};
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
    /// As in YARN, an archive with an unknown suffix is kept as it is.
    pub fn of(kind: ResourceType, name: &OsStr, pattern: &str) -> Result<Self, Failure> {
        Ok(match (kind, Packing::of(name.as_encoded_bytes())) {
            (ResourceType::Unspecified | ResourceType::File, _) | (_, None) => Self::Plain,
            (ResourceType::Pattern, Some(Packing::Jar)) => Self::Jar(whole_name(pattern)?),
            (_, Some(Packing::Zip | Packing::Jar)) => Self::Zip,
            (_, Some(Packing::Tar)) => Self::Tar,
            (_, Some(Packing::TarGzip)) => Self::TarGzip,
            (_, Some(Packing::TarZstd)) => Self::TarZstd,
        })
    }

    /// Fills `tree` from `source`, which it reads to its very end, where the checks are.
    pub fn unpack(&self, source: Box<dyn Read + Send>, tree: &mut Tree) -> Result<(), Failure> {
        let buffered = |source| BufReader::with_capacity(CHUNK, source);
        match self {
            Self::Plain => tree.add(Member::whole("".as_ref(), &mut { source })),
            Self::Tar => tar::unpack(&mut buffered(source), tree),
            Self::TarGzip => tar::unpack(&mut stage(Gzip::new(buffered(source)))?, tree),
            Self::TarZstd => {
                let decoder = zstd::Decoder::with_buffer(buffered(source));
                tar::unpack(&mut stage(decoder.map_err(Failure::reading)?)?, tree)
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
