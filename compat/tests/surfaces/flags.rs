//! The command line.

use clap::{Arg, ArgAction, Command};
use heddle_compat::{Facts, breaches, surface};

/// A flag's type is known by which of these it takes.
const EXAMPLES: [&str; 11] =
    ["0", "7", "-1", "0.5", "64M", "5s", "1-9", "word", "a=7", "a/b", "2026-03-01"];

fn facts(command: &Command) -> Facts {
    let mut facts = Facts::new();
    add_command(command, command.get_name(), &mut facts);
    facts
}

fn add_command(command: &Command, path: &str, facts: &mut Facts) {
    facts.insert(path.into());
    facts.extend(command.get_all_aliases().map(|alias| format!("{path} is also {alias}")));
    facts.extend(command.is_subcommand_required_set().then(|| format!("{path} ! a command")));
    let is_own =
        |arg: &&Arg| arg.get_id() != "help" && !(arg.is_global_set() && path.contains(' '));
    for arg in command.get_arguments().filter(is_own) {
        let flag = format!("{path} {}", name(arg));
        facts.extend(offers(arg).iter().map(|offer| format!("{flag} {offer}")));
        facts.extend(arg.is_required_set().then(|| format!("{path} ! {}", name(arg))));
        for other in command.get_arg_conflicts_with(arg) {
            facts.insert(clash(path, arg, other));
        }
        facts.insert(flag);
    }
    for group in command.get_groups() {
        let is_member = |arg: &&Arg| group.get_args().any(|id| id == arg.get_id());
        let members: Vec<_> = command.get_arguments().filter(is_member).collect();
        facts.extend(group.is_required_set().then(|| format!("{path} ! {}", group.get_id())));
        for (at, arg) in members.iter().enumerate().filter(|_| !group.clone().is_multiple()) {
            facts.extend(members[..at].iter().map(|other| clash(path, arg, other)));
        }
    }
    for below in command.get_subcommands().filter(|below| below.get_name() != "help") {
        add_command(below, &format!("{path} {}", below.get_name()), facts);
    }
}

fn name(arg: &Arg) -> String {
    let short = || arg.get_short().map(|short| format!("-{short}"));
    let flag = arg.get_long().map(|long| format!("--{long}")).or_else(short);
    flag.unwrap_or_else(|| format!("<{}>", arg.get_index().unwrap()))
}

fn clash(path: &str, one: &Arg, other: &Arg) -> String {
    let mut names = [name(one), name(other)];
    names.sort();
    format!("{path} {} & {path} {} ! not both", names[0], names[1])
}

fn offers(arg: &Arg) -> Vec<String> {
    let mut is = Vec::from_iter(arg.get_short().map(|short| format!("-{short}")));
    is.extend(arg.get_all_aliases().into_iter().flatten().map(|alias| format!("--{alias}")));
    is.extend(arg.get_env().map(|variable| format!("${}", variable.display())));
    is.extend(arg.get_value_delimiter().map(|between| format!("split at '{between}'")));
    is.extend(arg.is_global_set().then(|| "global".into()));
    is.extend(matches!(arg.get_action(), ArgAction::Append).then(|| "repeatable".into()));
    is.extend(arg.get_num_args().filter(|it| it.min_values() == 0).map(|_| "bare".into()));
    let mut takes = Vec::new();
    if arg.get_action().takes_values() {
        is.extend(arg.get_default_values().iter().map(|it| format!("{} if unset", it.display())));
        for value in arg.get_possible_values() {
            takes.extend(value.get_name_and_aliases().map(String::from));
        }
        let alone =
            Command::new("").arg(Arg::new("a").value_parser(arg.get_value_parser().clone()));
        let is_taken = |word: &&str| alone.clone().try_get_matches_from(["", "--", word]).is_ok();
        takes.extend(EXAMPLES.into_iter().filter(is_taken).map(String::from));
    }
    let lists = [("is", is), ("takes", takes)].into_iter().filter(|(_, list)| !list.is_empty());
    lists.map(|(verb, list)| format!("{verb} {{{}}}", list.join(" | "))).collect()
}

#[test]
fn the_command_line_is_kept() {
    surface("flags", &facts(&heddle::grammar()));
}

#[test]
fn a_breach_of_the_command_line_is_found() {
    let broken = |edit: fn(Command) -> Command| {
        let mut edited = edit(Command::new("heddle").args([
            Arg::new("name").long("name").short('n'),
            Arg::new("all").long("all").action(ArgAction::SetTrue),
        ]));
        edited.build();
        facts(&edited)
    };
    let released = broken(|it| it);
    let broken = |edit| breaches(&released, &broken(edit)).join("\n");
    assert_eq!(broken(|it| it.arg(Arg::new("new").long("new").conflicts_with("all"))), "");
    assert_eq!(broken(|it| it.subcommand(Command::new("new"))), "");
    for (broken, words) in [
        (broken(|it| it.mut_arg("name", |it| it.long("title"))), "gone: heddle --name"),
        (broken(|it| it.mut_arg("name", |it| it.short('t'))), "--name is -n"),
        (broken(|it| it.mut_arg("name", |it| it.required(true))), "heddle ! --name"),
        (broken(|it| it.mut_arg("name", |it| it.value_parser(0..9))), "--name takes word"),
        (broken(|it| it.mut_arg("name", |it| it.conflicts_with("all"))), "not both"),
        (broken(|it| it.mut_arg("all", |it| it.action(ArgAction::Set))), "--all is bare"),
    ] {
        assert!(broken.contains(words), "{words}: {broken}");
    }
}
