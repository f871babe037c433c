//! Every command and flag, from the parser.

use clap::{Arg, Command};

use super::{prose, row};
use crate::commands::Cli;

const INTRODUCTION: &str = "# Commands

<!-- `cargo xtask snapshot` writes this page from the parser in cli/src/commands/. -->

`--help` and the man pages say the same, with examples. Every command takes these flags:
";

#[test]
fn the_page_is_fresh() {
    let root = Cli::grammar();
    let run = root.find_subcommand("run").unwrap();
    let mut page = INTRODUCTION.to_owned() + &table(flags(&root));
    page += "\n| Command | Does |\n|---|---|\n";
    for command in children(&root) {
        let link = format!("[`{0}`](#heddle-{0})", command.get_name());
        page += &row(&[&link, &about(command)]);
    }
    page.extend(children(&root).map(|command| section(command, &root, run)));
    heddle_compat::generated("docs/reference/commands.md", &page);
}

fn children(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|it| it.get_name() != "help" && !it.is_hide_set())
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_built_in = |flag: &Arg| matches!(flag.get_long(), Some("help" | "version"));
    command.get_arguments().filter(move |flag| !flag.is_hide_set() && !is_built_in(flag))
}

fn about(command: &Command) -> String {
    prose(&command.get_about().unwrap().to_string())
}

/// A command and those below it, without the flags that its parent has shown.
fn section(command: &Command, parent: &Command, run: &Command) -> String {
    let has = |other: &Command, flag: &Arg| flags(other).any(|it| line(it) == line(flag));
    let usage = command.clone().render_usage().to_string().replace("Usage:", "");
    let usage: Vec<_> = usage.lines().map(str::trim).collect();
    let name = command.get_bin_name().unwrap();
    let level = "#".repeat(name.split(' ').count());
    let mut text =
        format!("\n{level} {name}\n\n{}.\n\n```text\n{}\n```\n", about(command), usage.join("\n"));

    let mut own: Vec<_> =
        flags(command).filter(|flag| !(flag.is_global_set() && has(parent, flag))).collect();
    if name == "heddle map" {
        let shared = own.extract_if(.., |flag| has(run, flag)).filter_map(Arg::get_long);
        let shared: Vec<_> = shared.map(|long| format!("`--{long}`")).collect();
        text += &format!("\nThese are as for [`run`](#heddle-run): {}.\n", shared.join(", "));
    }
    if !own.is_empty() {
        text += &table(own.into_iter());
    }
    let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let notes: Vec<_> = after.split("\n\n").filter(|it| !it.starts_with("Examples:")).collect();
    if !notes.concat().is_empty() {
        text += &format!("\n```text\n{}\n```\n", notes.join("\n\n"));
    }
    text.extend(children(command).map(|child| section(child, command, run)));
    text
}

fn table<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    "\n| Argument | Means |\n|---|---|\n".to_owned() + &flags.map(line).collect::<String>()
}

fn line(flag: &Arg) -> String {
    let short = flag.get_short().map(|it| format!("`-{it}`, ")).unwrap_or_default();
    let help = flag.get_long_help().or(flag.get_help());
    let mut means = prose(&help.unwrap_or_else(|| panic!("{flag} has no help")).to_string());
    if flag.get_action().takes_values() {
        let values = flag.get_possible_values();
        let values = values.iter().map(|it| it.get_name().into()).collect();
        let defaults = flag.get_default_values().iter().map(|it| it.display().to_string());
        let variable = flag.get_env().iter().map(|it| it.display().to_string()).collect();
        let notes: [(_, Vec<String>); 3] =
            [("one of", values), ("default", defaults.collect()), ("variable", variable)];
        for (label, words) in notes.iter().filter(|(_, words)| !words.is_empty()) {
            means += &format!(" [{label}: `{}`]", words.join("`, `"));
        }
    }
    row(&[&format!("{short}`{flag}`"), &means])
}
