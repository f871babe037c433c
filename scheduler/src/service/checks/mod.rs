//! Refuses what is malformed or too large, before the core sees it.

mod files;
mod graph;

use std::collections::BTreeMap;

use heddle_proto::{Bytes, Signal, v1};
use prost::Message;

pub use files::is_sha256;
pub use graph::graph;

use super::{quoted, require};
use crate::access;

pub const MAX_NAME: usize = 256;
const MAX_SPEC: Bytes = Bytes::mib(2);
const MAX_TOKEN: usize = 64;
const MAX_LIST: usize = 64;
const MAX_HINTS: usize = 1000;
/// An argument, which the kernel limits to twice this, or a worker's payload.
const MAX_ITEM: Bytes = Bytes(64 << 10);
const MAX_PAYLOAD: Bytes = Bytes::mib(2);
const MAX_TASK: Bytes = Bytes::mib(3);

type Check = Result<(), String>;

pub fn labels(request: &v1::SubmitRequest) -> Check {
    let (session, group) = match &request.kind {
        Some(v1::submit_request::Kind::Job(options)) => (&*options.session, &*options.group),
        _ => ("", ""),
    };
    for (what, text, most) in [
        ("the token", &*request.token, MAX_TOKEN),
        ("the job's name", &request.name, MAX_NAME),
        ("the application's type", &request.r#type, MAX_NAME),
        ("the queue's name", &request.queue, MAX_NAME),
        ("the session's name", session, MAX_NAME),
        ("the group's name", group, MAX_NAME),
    ] {
        require(text.len() <= most, || format!("{what} is longer than {most} bytes"))?;
    }
    words("application's tags", request.tags.iter(), MAX_LIST)?;
    access::check_acl(&request.view_acl)?;
    access::check_acl(&request.modify_acl)?;
    request.place.iter().try_for_each(place)
}

pub fn place(place: &v1::Place) -> Check {
    words("preferred nodes and racks", place.nodes.iter().chain(&place.racks), MAX_HINTS)?;
    words("labels", Some(&place.label).into_iter().filter(|label| !label.is_empty()), 1)?;
    words("tags", place.tags.iter().chain(place.rules.iter().map(|rule| &rule.tag)), MAX_LIST)
}

pub fn counts(counts: &BTreeMap<String, u64>) -> Check {
    words("countable resources", counts.keys(), MAX_LIST)
}

/// Names that end up in messages and indexes.
pub fn words<'a>(what: &str, words: impl Iterator<Item = &'a String>, most: usize) -> Check {
    words.enumerate().try_for_each(|(before, word)| {
        require(before < most, || format!("there may be at most {most} {what}"))?;
        require((1..=MAX_NAME).contains(&word.len()) && !word.contains(char::is_control), || {
            let word = quoted(word.as_bytes());
            format!("{word} cannot be among the {what}: each is one line of 1 to {MAX_NAME} bytes")
        })
    })
}

/// Judges each task by its vertex, if the job has any.
pub fn added(added: &mut v1::AddTasksRequest, options: &v1::JobOptions) -> Check {
    let (mut rest, mut before) = (&mut added.tasks[..], added.first_index);
    for vertex in &options.vertices {
        let count = vertex.tasks.saturating_sub(before).min(rest.len() as u64);
        let own;
        (own, rest) = rest.split_at_mut(count as usize);
        before = before.saturating_sub(vertex.tasks);
        tasks(own, vertex.worker)
            .map_err(|problem| format!("vertex {}: {problem}", vertex.name))?;
    }
    tasks(rest, options.worker)
}

fn tasks(tasks: &mut [v1::Task], are_for_worker: bool) -> Check {
    let most = if are_for_worker { MAX_PAYLOAD } else { MAX_ITEM };
    tasks.iter_mut().try_for_each(|task| {
        task.local_resources.iter_mut().for_each(|it| it.sha256.make_ascii_lowercase());
        require(task.item.len() as u64 <= most.0, || {
            format!("a task's item is larger than {most}: pass the data in a file")
        })?;
        require(are_for_worker || !task.item.contains(&0), || {
            format!("the item {} holds a NUL byte", quoted(&task.item))
        })?;
        require(task.encoded_len() as u64 <= MAX_TASK.0, || {
            format!("a task is larger than {MAX_TASK}: upload its files instead")
        })?;
        files::check_task(task)
    })
}

pub fn spec(spec: Option<v1::ContainerSpec>) -> Result<v1::ContainerSpec, String> {
    let mut spec = spec.unwrap_or_default();
    spec.local_resources.iter_mut().for_each(|it| it.sha256.make_ascii_lowercase());
    check_spec(&spec).map(|()| spec)
}

fn check_spec(spec: &v1::ContainerSpec) -> Check {
    require(spec.encoded_len() as u64 <= MAX_SPEC.0, || {
        format!("the command and environment are larger than {MAX_SPEC}: pass the data in a file")
    })?;
    require(spec.command.first().is_some_and(|program| !program.is_empty()), || {
        "the command is empty: name a program to run".into()
    })?;
    for (place, word) in (1..).zip(&spec.command) {
        require(!word.contains(&0), || format!("word {place} of the command holds a NUL byte"))?;
    }
    spec.environment.iter().try_for_each(check_variable)?;
    let cwd = &spec.cwd;
    require(cwd.is_empty() || (cwd.starts_with(b"/") && !cwd.contains(&0)), || {
        format!("the directory {} must be an absolute path, with no NUL byte", quoted(cwd))
    })?;
    require(spec.max_pids != Some(0), || {
        "--max-pids must be at least 1, for the command itself".into()
    })?;
    files::check(spec)?;
    files::check_inline("secrets", &spec.secrets)?;
    let is_absolute = |path: &Vec<u8>| path.starts_with(b"/") && !path.contains(&0);
    require(spec.writable.len() <= MAX_LIST && spec.writable.iter().all(is_absolute), || {
        format!("--writable takes up to {MAX_LIST} absolute paths")
    })?;
    counts(&spec.counts)?;
    spec.warning.iter().try_for_each(check_warning)
}

/// No message shows a value, or the part of a name after a `=`, which is likely to be one.
fn check_variable(v1::Variable { name, value }: &v1::Variable) -> Check {
    let shown = || quoted(name.split_inclusive(|&byte| byte == b'=').next().unwrap_or_default());
    require(!name.is_empty() && !name.contains(&b'=') && !name.contains(&0), || {
        format!("{} cannot name a variable: a name is not empty, and has no = or NUL", shown())
    })?;
    require(!value.contains(&0), || format!("the value of {} holds a NUL byte", shown()))
}

fn check_warning(&v1::Warning { fraction, signal }: &v1::Warning) -> Check {
    require(fraction > 0.0 && fraction < 1.0, || {
        format!("--warn-at is {fraction}, and must be above 0 and below 1")
    })?;
    require(Signal(signal).can_be_handled(), || {
        format!("a program cannot handle {}: choose another --warn-signal", Signal(signal))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(change: impl FnOnce(&mut v1::ContainerSpec)) -> String {
        let mut spec = v1::ContainerSpec { command: vec!["true".into()], ..Default::default() };
        change(&mut spec);
        check_spec(&spec).err().unwrap_or_default()
    }

    #[test]
    fn each_bad_submission_gets_one_line_that_names_the_fault() {
        let variable =
            |name: &str, value: &str| vec![v1::Variable { name: name.into(), value: value.into() }];
        let warning = |fraction, signal| Some(v1::Warning { fraction, signal });
        let file = |name: &str, size| v1::InlineFile {
            name: name.into(),
            data: vec![b's'; size],
            executable: false,
        };
        let task = |item: &[u8]| v1::Task { item: item.into(), ..Default::default() };
        let token = "t".repeat(65);
        assert_eq!(tasks(&mut [task(&[0; 1 << 17])], true), Ok(()));
        for (message, expected) in [
            (problem(|spec| spec.command.clear()), "command is empty"),
            (problem(|spec| spec.command[0].clear()), "command is empty"),
            (problem(|spec| spec.command.push("a\0".into())), "word 2"),
            (problem(|spec| spec.command.push(vec![b'a'; 2 << 20])), "2 MiB"),
            (problem(|spec| spec.environment = variable("A=hush", "")), "'A='"),
            (problem(|spec| spec.environment = variable("", "hush")), "cannot name"),
            (problem(|spec| spec.environment = variable("A\n", "hush\0")), r"'A\n'"),
            (problem(|spec| spec.cwd = "here".into()), "'here' must be an absolute"),
            (problem(|spec| spec.max_pids = Some(0)), "--max-pids"),
            (problem(|spec| spec.warning = warning(f64::NAN, 10)), "--warn-at"),
            (problem(|spec| spec.warning = warning(0.5, 9)), "SIGKILL"),
            (problem(|spec| spec.writable = vec!["here".into()]), "absolute paths"),
            (problem(|spec| spec.secrets = vec![file("a/b", 6)]), "'a/b'"),
            (problem(|spec| spec.secrets = vec![file("a", 1), file("a", 1)]), "named 'a'"),
            (problem(|spec| spec.secrets = vec![file("a", (1 << 20) + 1)]), "1 MiB"),
            (labels(&v1::SubmitRequest { token, ..Default::default() }).unwrap_err(), "64 bytes"),
            (tasks(&mut [task(b"a\0")], false).unwrap_err(), "NUL"),
            (tasks(&mut [task(&[b'a'; 1 << 17])], false).unwrap_err(), "64 KiB"),
        ] {
            assert!(message.contains(expected), "{message:?} lacks {expected:?}");
            assert!(!message.contains('\n') && !message.contains("hush"), "{message:?}");
        }
        assert_eq!(problem(|spec| spec.warning = warning(0.8, 10)), "");
    }
}
