//! `heddle`: the client, the scheduler and the node agent in one binary.

mod checkup;
mod client;
mod cluster;
mod commands;
mod console;
mod dag;
mod files;
mod flags;
mod follow;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod install;
mod job_file;
mod link;
mod logging;
mod map;
mod progress;
#[cfg(test)]
mod reference;
mod results;
mod stream;
mod sys;
mod top;

use std::{error::Error, process::ExitCode};

use clap::{
    FromArgMatches, Parser,
    error::{ContextKind, ErrorKind},
};
use commands::Cli;
use heddle_report as report;

/// Heddle's own errors, as with `env` and `timeout`.
const FAILED: u8 = 125;
/// What a shell reports for SIGKILL.
const KILLED: u8 = 137;
/// What a shell reports for SIGPIPE.
const PIPE_CLOSED: u8 = 141;

pub fn main() -> ExitCode {
    let outcome = parse().map_or_else(misused, Cli::execute);
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref().is_some_and(console::Unwritable::is_closed_pipe) {
            return PIPE_CLOSED.into();
        }
        console::note(format_args!("{error:#}"));
        FAILED.into()
    })
}

/// Every command with every flag.
pub fn grammar() -> clap::Command {
    Cli::grammar()
}

/// At first only the command that is named has its flags built. Help and hints need them all.
fn parse() -> Result<Cli, clap::Error> {
    Cli::try_parse().or_else(|_| Cli::from_arg_matches(&Cli::grammar().try_get_matches()?))
}

fn misused(error: clap::Error) -> anyhow::Result<ExitCode> {
    if error.use_stderr() && error.kind() != ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        anyhow::bail!(in_one_line(error));
    }
    // Help that nobody is reading any more is no error.
    let _ = error.print();
    Ok(if error.use_stderr() { FAILED.into() } else { ExitCode::SUCCESS })
}

fn in_one_line(mut error: clap::Error) -> String {
    if let (Some(flag), Some(cause)) = (error.get(ContextKind::InvalidArg), error.source()) {
        return format!("{}: {cause}", flag.to_string().split(' ').next().unwrap_or_default());
    }
    // It would suggest passing a mistyped flag on to the command.
    error.remove(ContextKind::Suggested);
    let whole = error.to_string();
    let paragraphs = whole.trim_start_matches("error: ").split("\n\n");
    let said = paragraphs
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"))
        .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    format!("{} (see --help)", said.collect::<Vec<_>>().join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_shows_examples() {
        for command in Cli::grammar().get_subcommands().filter(|one| one.get_name() != "help") {
            let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(after.contains("Examples:"), "{}", command.get_name());
        }
    }

    #[test]
    fn a_mistake_is_named_in_one_line() {
        for (arguments, named) in [
            ("run --mem lots true", "--mem: 'lots' is not a size"),
            ("run --mem -5M true", "--mem: '-5M' is not a size"),
            ("run --mem 0M true", "--mem: '0M' is too small"),
            ("run --timeout soon true", "--timeout: 'soon' is not a duration"),
            ("run --user a/b true", "'a/b' is not a user name"),
            ("run --warn-at 80 true", "--warn-at: '80' is not a fraction"),
            ("run --warn-at 0.8 --warn-signal KILL true", "SIGKILL cannot be handled"),
            ("run --env =x true", "--env: a variable needs a name"),
            ("run --file a##size=big true", "--file: 'big' is not a size"),
            ("run --visibility all true", "public, private, application"),
            ("logs last --stdout --list", "--list"),
            ("cache evict", "<ID>"),
            ("run --memm 1G true", "'--memm'"),
            ("run", "<CMD>"),
            ("why 7", "'7' is not an application id, a container id or `last`"),
            ("audit list --cause oom", "memory_limit"),
            ("wat", "'wat'"),
        ] {
            let words = ["heddle"].into_iter().chain(arguments.split(' '));
            let said = in_one_line(Cli::try_parse_from(words).err().unwrap());
            assert!(said.contains(named) && !said.contains('\n'), "{arguments}: {said}");
        }
    }
}
