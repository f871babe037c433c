//! What must hold of the scheduler's decoders, whatever they are given. `fuzz/` feeds them.
//!
//! Each returns `Some` if the input was accepted, and panics if a rule is broken.

use std::{fs, path::Path};

use heddle_proto::{resource::check_name, v1};
use http::{HeaderMap, HeaderValue, header};
use prost::Message;

use crate::{
    backup,
    failover::parts,
    service::checks,
    store::{Change, jobs},
    web::front,
};

/// A refusal goes to a terminal, however large the thing that it refuses.
fn judged<T>(verdict: Result<T, String>) -> Option<T> {
    verdict.inspect_err(|why| assert!(why.len() < 2048, "{why}")).ok()
}

/// What passes can be given to `execve`, and names nothing outside the work directory.
pub fn submission(input: &[u8]) -> Option<()> {
    let request = v1::SubmitRequest::decode(input).ok()?;
    judged(checks::labels(&request))?;
    let specs = match request.kind {
        Some(v1::submit_request::Kind::Job(mut job)) => judged(checks::graph(&mut job))?,
        _ => vec![judged(checks::spec(request.spec))?],
    };
    for spec in specs {
        assert!(!spec.command.is_empty() && !spec.command.concat().contains(&0));
        assert!(spec.local_resources.iter().all(|it| check_name(&it.name).is_ok()));
        assert!(spec.outputs.iter().all(|glob| Path::new(glob).is_relative()));
    }
    Some(())
}

/// Every task is judged, wherever the request says that it begins.
pub fn added_tasks(input: &[u8]) -> Option<()> {
    let mut added = v1::AddTasksRequest::decode(input).ok()?;
    let vertex = |tasks| v1::Vertex { tasks, ..Default::default() };
    let job = v1::JobOptions { vertices: [1, 0, 2].map(vertex).into(), ..Default::default() };
    judged(checks::added(&mut added, &job))?;
    assert!(added.tasks.iter().all(|task| !task.item.contains(&0)));
    Some(())
}

pub fn stored_results(input: &[u8]) -> Option<()> {
    let rewrite = |bytes: &[u8]| {
        Some(jobs::encode(&jobs::decode(bytes).collect::<Result<Vec<_>, _>>().ok()?))
    };
    let written = rewrite(input)?;
    assert_eq!(rewrite(&written), Some(written));
    Some(())
}

/// One change, as a standby finds it in the journal.
pub fn stored_change(input: &[u8]) -> Option<()> {
    let rewrite = |bytes: &[u8]| {
        let (change, mut written): (Change, _) = (ciborium::from_reader(bytes).ok()?, Vec::new());
        ciborium::into_writer(&change, &mut written).ok().map(|()| written)
    };
    let written = rewrite(input)?;
    assert_eq!(rewrite(&written).map(|again| again.len()), Some(written.len()));
    Some(())
}

/// Each line is a part. Whatever came before, a whole entry after them is read as it was written.
pub fn journal_parts(input: &[u8]) -> Option<()> {
    let mut joiner = parts::Joiner::after(0);
    let flaws = input.split(|&byte| byte == b'\n').filter(|it| joiner.push(it).is_err()).count();
    let whole = parts::split(input).map(|part| joiner.push(&part)).last()?;
    assert_eq!(whole, Ok(Some((joiner.seen, input.to_vec()))));
    (flaws == 0).then_some(())
}

/// Only the files that a backup has are written, and none is longer than the backup.
pub fn backup(input: &[u8], folder: &Path) -> Option<()> {
    let names = backup::unpack(input, folder).ok()?;
    let size = |name: &&str| fs::metadata(folder.join(name)).expect("it was written").len();
    assert!(names.iter().map(size).sum::<u64>() < input.len() as u64);
    Some(())
}

/// The value of a `Host` or an `Authorization`.
pub fn web_header(input: &[u8]) -> Option<()> {
    let value = HeaderValue::from_bytes(input).ok()?;
    let lower = value.to_str().ok()?.to_lowercase();
    let is_loopback = front::is_loopback(&lower);
    assert!(!is_loopback || ["localhost", "127.", "::", ":0"].iter().any(|it| lower.contains(it)));
    let token = front::token(&HeaderMap::from_iter([(header::AUTHORIZATION, value)]));
    assert!(token.as_ref().is_none_or(|token| token.len() < input.len()));
    (is_loopback || token.is_some()).then_some(())
}
