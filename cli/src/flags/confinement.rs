//! The flags that keep a container from the host, and its secrets from everyone else.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::Read,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use heddle_proto::{Bytes, v1};

/// All of a job's secrets together.
const MAX_SECRETS: Bytes = Bytes::mib(1);

#[derive(clap::Args)]
#[group(skip)]
pub struct Confinement {
    /// Deliver FILE as $HEDDLE_SECRETS/NAME, which only the container can read. It appears in no
    /// cache, log, record or script. May be repeated [default: none]
    #[arg(long, value_name = "NAME=FILE")]
    #[arg(value_parser = OsStringValueParser::new().try_map(Secret::parse))]
    secret: Vec<Secret>,
    /// Give it no network but a loopback of its own
    #[arg(long)]
    no_network: bool,
    /// Make the node's files read-only to it, --cwd included, but not its own directories
    #[arg(long)]
    read_only: bool,
    /// A directory on the node that stays writable. It implies --read-only, and may be repeated
    /// [default: none]
    #[arg(long, value_name = "DIR")]
    writable: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
struct Secret {
    name: OsString,
    file: PathBuf,
}

impl Secret {
    fn parse(given: OsString) -> Result<Self> {
        let mut parts = given.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (name, file) = parts.next().zip(parts.next()).context("write NAME=FILE")?;
        let is_plain = Path::new(name).file_name() == Some(name) && name.len() <= 255;
        ensure!(is_plain, "NAME must be a file's name, with no directory");
        Ok(Self { name: name.into(), file: file.into() })
    }
}

impl Confinement {
    pub fn add_to(self, spec: &mut v1::ContainerSpec) -> Result<()> {
        let mut room = MAX_SECRETS.0;
        for Secret { name, file } in self.secret {
            let shown = name.display().to_string();
            let name = name.into_vec();
            let is_new = spec.secrets.iter().all(|secret| secret.name != name);
            ensure!(is_new, "two secrets are named '{shown}'");
            let mut data = Vec::new();
            // The path is not shown, since it may be the secret itself, given by mistake.
            File::open(file)
                .and_then(|file| file.take(room + 1).read_to_end(&mut data))
                .with_context(|| format!("cannot read the FILE of --secret {shown}=FILE"))?;
            room = room.checked_sub(data.len() as u64).with_context(|| {
                format!("the secret '{shown}' is too large: all together may be {MAX_SECRETS}")
            })?;
            spec.secrets.push(v1::InlineFile { name, data, executable: false });
        }
        spec.no_network = self.no_network;
        spec.read_only = self.read_only || !self.writable.is_empty();
        for folder in self.writable {
            let folder = path::absolute(folder).context("cannot resolve --writable")?;
            spec.writable.push(folder.into_os_string().into_vec());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_secrets_name_is_one_plain_component(name in "[a./]{0,4}", file in "[a=/]{0,6}") {
            let is_plain = !name.contains('/') && !["", ".", ".."].contains(&&*name);
            let parsed = Secret::parse(format!("{name}={file}").into()).ok();
            prop_assert_eq!(parsed, is_plain.then(|| Secret { name: name.into(), file: file.into() }));
        }
    }
}
