//! `heddle manual`

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::{Shell, generate};

use super::Cli;

/// Write the man pages and shell completions
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle manual ~/.local/share
  sudo heddle manual /usr/local/share")]
pub struct Manual {
    /// The `share` folder to put them in
    share: PathBuf,
}

impl Manual {
    pub fn execute(self) -> Result<()> {
        let write = || {
            let folder = |name| {
                let folder = self.share.join(name);
                fs::create_dir_all(&folder).map(|()| folder)
            };
            clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
            for (shell, place, name) in [
                (Shell::Bash, "bash-completion/completions", "heddle"),
                (Shell::Fish, "fish/vendor_completions.d", "heddle.fish"),
                (Shell::Zsh, "zsh/vendor-completions", "_heddle"),
            ] {
                let mut script = Vec::new();
                generate(shell, &mut Cli::command(), "heddle", &mut script);
                fs::write(folder(place)?.join(name), script)?;
            }
            std::io::Result::Ok(())
        };
        write().with_context(|| format!("cannot write to {}", self.share.display()))
    }
}
