//! The kernels that the VM boots.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::cmd;

use crate::host::{Host, words_after};

#[derive(Clone, Copy, ValueEnum)]
pub enum Kernel {
    /// The oldest that Heddle supports, and Debian 12's own
    #[value(name = "6.1")]
    Old,
    #[value(name = "6.12")]
    New,
}

impl Kernel {
    pub fn version(self) -> &'static str {
        match self {
            Self::Old => "6.1",
            Self::New => "6.12",
        }
    }

    /// What the end-to-end runner calls its share of the tests.
    pub fn share(self) -> &'static str {
        match self {
            Self::Old => "old",
            Self::New => "new",
        }
    }

    /// The Debian package that depends on the newest image.
    fn metapackage(self) -> &'static str {
        match self {
            Self::Old => "linux-image-cloud-amd64",
            Self::New => "linux-image-6.12-cloud-amd64",
        }
    }

    pub fn image(self, host: &Host) -> Result<PathBuf> {
        let dir = host.cached(&format!("linux-{}", self.version()), |dir| {
            host.apt_update()?;
            let depends = cmd!(host.sh, "apt-cache depends").arg(self.metapackage());
            host.apt_unpack(dir, &words_after("Depends:", &depends.env("LC_ALL", "C").read()?))?;
            // The guest loads no modules.
            Ok(host.sh.remove_path(dir.join("lib"))?)
        })?;
        let mut boot = host.sh.read_dir(dir.join("boot"))?.into_iter();
        boot.find(|file| file.to_string_lossy().contains("/boot/vmlinuz-"))
            .context("no kernel image")
    }
}
