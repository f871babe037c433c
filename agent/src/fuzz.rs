//! What must hold of the node's decoders, whatever they are given. `fuzz/` feeds them.
//!
//! Each returns `Some` if the input was accepted, and panics if a rule is broken.

use std::{
    fs::{self, File},
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};

pub use crate::localize::fuzz::*;
use crate::{
    audit::Archive,
    cbor, cgroup,
    container::shell,
    dirs,
    glob::Glob,
    ipc::{self, journal::Journal, keeper, walk},
    keeper::{
        census,
        tasks::{frame, queue},
    },
    logs::ledger::Ledger,
    parcel,
    probe::btf::Btf,
    service::spent::Spent,
    sys::mounts,
};

/// What was read is written in a form that reads the same.
fn settles<T: Serialize + DeserializeOwned>(input: &[u8]) -> Option<()> {
    let rewrite = |bytes: &[u8]| cbor::encode(&cbor::decode::<T>(bytes).ok()?).ok();
    let written = rewrite(input)?;
    assert_eq!(rewrite(&written), Some(written));
    Some(())
}

pub fn executor_request(input: &[u8]) -> Option<()> {
    ipc::scrutiny::scrutinize_request(input).then_some(())
}

pub fn keeper_message(input: &[u8]) -> Option<()> {
    let kinds = [
        settles::<keeper::Charter>,
        settles::<keeper::Order>,
        settles::<keeper::Report>,
        settles::<walk::Step>,
    ];
    kinds.iter().find_map(|kind| kind(input))
}

/// What a journal says before it is torn, it still says when whole.
pub fn journal(input: &[u8]) -> Option<()> {
    let (torn, whole) = (Journal::parse(&input[..input.len() * 3 / 4]), Journal::parse(input));
    assert!(whole.started || !torn.started);
    assert!(torn.decision.is_none() || torn.decision == whole.decision);
    settles::<ipc::journal::Entry>(input)
}

pub fn log_ledger(input: &[u8]) -> Option<()> {
    settles::<Ledger>(input)
}

/// How the bytes are cut into reads changes nothing.
pub fn worker_frames(input: &[u8]) -> Option<()> {
    let hear = |at_once: usize| {
        let (mut buffer, mut messages) = (Vec::new(), Vec::new());
        for read in input.chunks(at_once) {
            buffer.extend(read);
            while let Some(message) = frame::decode(&mut buffer)? {
                messages.push(message);
            }
        }
        Ok::<_, frame::Fault>(messages)
    };
    let messages = hear(usize::MAX);
    assert_eq!(messages, hear(3));
    messages.ok()?.first().map(drop)
}

/// Text with no placeholder is left as it is, and text with some stays within the kernel's limit.
pub fn shell_placeholders(line: &[u8]) -> Option<()> {
    let has = |sign: &[u8]| memchr::memmem::find(line, sign).is_some();
    assert!(has(b"{}") || shell::refer_to_item(line) == line);
    assert!(shell::refer_to_item(line).len() <= 16 * line.len());
    let expanded = shell::expand(line, "/logs".as_ref(), |name| name.repeat(500)).ok()?;
    assert!(expanded.len() < 128 << 10 && (has(b"{{") || has(b"<") || expanded == line));
    Some(())
}

/// However large the item, what it is put into stays small.
pub fn item_placeholders(input: &[u8]) -> Option<()> {
    let ipc::tasks::Batch { job, mut tasks } = cbor::decode(input).ok()?;
    let task = tasks.first_mut()?;
    task.item = task.item.repeat((64 << 10) / task.item.len().max(1)).into();
    let words = queue::command(&job, task, &[]).command;
    assert!(words.iter().map(|word| word.len()).sum::<usize>() < 9 << 20);
    assert!(job.globs(task).iter().all(|glob| glob.len() < 64 << 10));
    Some(())
}

/// Any path, once it is escaped, is a glob that leads to that path.
pub fn glob(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    if text.split('/').all(|name| !["", ".", ".."].contains(&name)) {
        let own = Glob::new(&globset::escape(text).replace('\\', r"\\")).ok()?;
        assert!(own.matches(text.as_ref()));
        assert!(Path::new(text).ancestors().skip(1).all(|folder| own.may_match_below(folder)));
    }
    Glob::new(text).ok().map(|glob| _ = glob.matches("out/.a/b.txt".as_ref()))
}

/// No partition is longer than its file, whatever the index says.
pub fn shuffle_parcel(input: &[u8], folder: &Path) -> Option<()> {
    let path = folder.join("parcel");
    fs::write(&path, input).expect("the folder can be written");
    let read = |partition| {
        let (mut reader, mut length) =
            (parcel::Reader::open(File::open(&path).ok()?, partition).ok()?, 0);
        loop {
            let (data, checksum) = reader.read(64).ok()?;
            length += data.len();
            assert!(length <= input.len() && (checksum.is_some() || !data.is_empty()));
            if checksum.is_some() {
                return Some(());
            }
        }
    };
    [0, 1, u64::MAX].map(read).into_iter().flatten().next()
}

/// The input is an index, a line break, and a segment. Only an index can hide a sound record.
pub fn audit_segment(input: &[u8], state: &Path) -> Option<()> {
    let (index, segment) = input.split_at(memchr::memchr(b'\n', input)?);
    let (dir, archive) = (state.join(dirs::AUDIT), Archive::new(state));
    let write = |name, bytes| {
        let written = fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(name), bytes));
        written.expect("the folder can be written");
    };
    write("failures-000000000001.jsonl", segment);
    let verdict = archive.verify(&[]);
    let records: Vec<_> = archive.read(heddle_proto::audit::Chain::Failures, 0).collect();
    assert!(!verdict.flaw.is_empty() || records.iter().all(Result::is_ok));
    let container = records.first()?.as_ref().ok()?.record.container;
    assert!(archive.holds(container));
    write("failures.index", index);
    archive.holds(container).then_some(())
}

/// Writing the file anew loses no line of it.
pub fn spent_tokens(input: &[u8]) -> Option<()> {
    let rewrite = |text: &str| {
        let mut lines: Vec<_> = Spent::parse(text).text().lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let lines = rewrite(str::from_utf8(input).ok()?);
    assert_eq!(rewrite(&(lines.join("\n") + "\n")), lines);
    (lines.len() > 1).then_some(())
}

/// A line of `/proc/self/mounts`, a process's `status`, or a cgroup's `memory.stat`.
pub fn kernel_text(input: &[u8]) -> Option<()> {
    let (text, mount) = (String::from_utf8_lossy(input), mounts::parse(input));
    assert!(mount.as_ref().is_none_or(|it| it.point.as_os_str().len() < input.len()));
    let memory = cgroup::stats::memory_use(&text, 1 << 30);
    assert!(memory.is_none_or(|it| it.usage_bytes.0 <= 1 << 30));
    let resident = census::kilobytes(&text, "RssAnon");
    assert!(resident.0 == 0 || text.contains("RssAnon:"));
    (mount.is_some() || memory.is_some() || resident.0 > 0).then_some(())
}

/// Every question ends, though types may refer to themselves.
pub fn btf(input: &[u8]) -> Option<()> {
    let btf = Btf::parse(input)?;
    let _ = btf.tracepoint_argument("t", 0);
    let (_, member) = btf.member(btf.structure("s")?, "m")?;
    let _ = btf.element(member);
    Some(())
}
