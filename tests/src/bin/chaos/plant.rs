//! Shows that the checker can fail: each violation is made for real, in the cluster that has just
//! passed, and must draw its own complaint.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use heddle_tests::{Process, host, wait};
use nix::mount::{MsFlags, mount, umount};
use nix::sys::signal::Signal;
use sha2::{Digest, Sha256};

use crate::Inquest;
use crate::check::Rule;
use crate::client::{self, Client};
use crate::evidence::segments;
use crate::jobs::Work;
use crate::ledger::Entry;
use crate::rig::{NODES, Rig, lock, name};
use crate::strike::{keepers, send};

/// Each says whether it was noticed.
pub type Plant = fn(&mut Inquest) -> bool;

/// What cannot be undone is about a job of its own, and the last ones spoil the most.
pub const ALL: [(&str, Plant); 16] = [
    ("a process", process),
    ("a cgroup", |it| {
        directory(it, Rule::NoCgroup, it.rig().cgroup(NODES[0]).unwrap().join("containers"))
    }),
    ("a directory", |it| directory(it, Rule::NoDirectory, it.rig().log_dir(NODES[0]))),
    ("a mount", mounted),
    ("descriptors", descriptors),
    ("a changed record", changed_record),
    ("a second record", second_record),
    ("a container with no record", unrecorded),
    ("a record that no fault explains", unexplained),
    ("a kill for memory", false_kill),
    ("a task with no result", missing_result),
    ("a result that no task made", unearned_result),
    ("wrong output", wrong_output),
    ("a job that does not end, and memory that grows", backlog),
    ("a standby that is missing", missing_standby),
    ("a crash", crash),
];

fn process(inquest: &mut Inquest) -> bool {
    let stray = Process::spawn(&mut inquest.rig().command("workload hold"));
    inquest.finds(Rule::NoProcess, &format!("{} (workload", stray.pid()))
}

fn directory(inquest: &mut Inquest, rule: Rule, parent: PathBuf) -> bool {
    let path = parent.join("planted");
    fs::create_dir(&path).unwrap();
    let found = inquest.finds(rule, path.to_str().unwrap());
    fs::remove_dir(path).unwrap();
    found
}

fn mounted(inquest: &mut Inquest) -> bool {
    let path = inquest.rig().local_dir(NODES[0]).join("planted");
    fs::create_dir(&path).unwrap();
    mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), Some("size=4k")).unwrap();
    let found = inquest.finds(Rule::NoMount, path.to_str().unwrap());
    umount(&path).unwrap();
    found
}

fn descriptors(inquest: &mut Inquest) -> bool {
    let leader = inquest.rig().by_rank()[0];
    let connect =
        |_| wait::attempt(|| UnixStream::connect(inquest.rig().socket_of(leader))).unwrap();
    let _held: Vec<_> = (0..40).map(connect).collect();
    inquest.finds(Rule::NoDescriptor, &format!("{} went from", name(leader)))
}

/// Has the checker look while a node's newest file of successes is rewritten.
fn rewritten(inquest: &mut Inquest, rule: Rule, rewrite: fn(&str) -> (String, String)) -> bool {
    let files = NODES.into_iter().flat_map(|node| segments(inquest.rig(), node, "successes"));
    let file = files.rev().find(|file| !host::read(file).is_empty()).unwrap();
    let original = fs::read_to_string(&file).unwrap();
    let (text, subject) = rewrite(&original);
    fs::write(&file, text).unwrap();
    let found = inquest.finds(rule, &subject);
    fs::write(&file, original).unwrap();
    found
}

fn changed_record(inquest: &mut Inquest) -> bool {
    rewritten(inquest, Rule::ChainsVerify, |text| {
        (text.replacen("\"default\"", "\"another\"", 1), "does not match its hash".into())
    })
}

/// It is chained as it should be.
fn second_record(inquest: &mut Inquest) -> bool {
    rewritten(inquest, Rule::OneRecord, |text| {
        let mut record: serde_json::Value = text.lines().last().unwrap().parse().unwrap();
        record["previous"] = record.as_object_mut().unwrap().remove("hash").unwrap();
        record["sequence"] = (record["sequence"].as_u64().unwrap() + 1).into();
        let body = record.to_string();
        let body = body.strip_suffix('}').unwrap();
        let text = format!("{text}{body},\"hash\":\"{:x}\"}}\n", Sha256::digest(body));
        (text, record["container"].as_str().unwrap().into())
    })
}

/// Submits a job that the ledger takes for `work`, while it really is `real`.
fn submit<'a>(inquest: &Inquest<'a>, work: Work, real: Work) -> Client<'a> {
    let mut client = Client::new(inquest.rig(), inquest.round.job(Some(real), false), &|| false);
    client.submit();
    client.entry.job.work = work;
    client
}

/// Enters a job in the ledger, and gives its name.
fn enter(inquest: &Inquest, entry: Entry) -> String {
    let name = entry.job.name.clone();
    lock(&inquest.round.ledger).jobs.push(entry);
    name
}

fn marks(rig: &Rig, entry: &Entry) -> PathBuf {
    client::folder(rig, &entry.job).join("marks")
}

/// A job's command is run a second time, behind Heddle's back.
fn unrecorded(inquest: &mut Inquest) -> bool {
    let entry = submit(inquest, Work::Exit(0), Work::Exit(0)).finish();
    let mark = format!("workload mark={}", marks(inquest.rig(), &entry).display());
    for _ in 0..2 {
        inquest.rig().exec(&format!("env CONTAINER_ID=planted {mark}")).exits(0);
    }
    let name = enter(inquest, entry);
    inquest.finds(Rule::OneRecord, "planted, which ran") && inquest.finds(Rule::OneResult, &name)
}

/// A keeper is killed, and the ledger is not told.
fn unexplained(inquest: &mut Inquest) -> bool {
    let (rig, client) = (inquest.rig(), submit(inquest, Work::Exit(0), Work::Killed));
    wait::until("its mark", || !host::read(marks(rig, &client.entry)).is_empty());
    let mark = host::read(marks(rig, &client.entry));
    let all = || NODES.into_iter().flat_map(|node| keepers(rig, node));
    let (keeper, container) = wait::some("its keeper", || all().find(|(_, id)| mark.contains(id)));
    send(rig, keeper, Signal::SIGKILL);
    enter(inquest, client.finish());
    inquest.finds(Rule::RightRecord, &container)
}

fn false_kill(inquest: &mut Inquest) -> bool {
    let name = enter(inquest, submit(inquest, Work::Near, Work::Runaway).finish());
    inquest.finds(Rule::NoFalseKill, &name)
}

fn missing_result(inquest: &mut Inquest) -> bool {
    enter(inquest, submit(inquest, Work::Workers(8), Work::Workers(7)).finish());
    inquest.finds(Rule::OneResult, "has 0 results for task [7]")
}

fn unearned_result(inquest: &mut Inquest) -> bool {
    let entry = submit(inquest, Work::Workers(1), Work::Workers(1)).finish();
    fs::write(marks(inquest.rig(), &entry), "").unwrap();
    enter(inquest, entry);
    inquest.finds(Rule::OneResult, "has a result that no task made")
}

fn wrong_output(inquest: &mut Inquest) -> bool {
    enter(inquest, submit(inquest, Work::Attached(100), Work::Attached(99)).finish());
    inquest.finds(Rule::RightResult, "wrong bytes")
}

/// A job whose first task never ends, with 48 MiB of items that the leader must hold meanwhile.
fn backlog(inquest: &mut Inquest) -> bool {
    let (rig, job) = (inquest.rig(), inquest.round.job(Some(Work::Workers(768)), false));
    let (name, dir) = (job.name.clone(), client::folder(rig, &job));
    let mut client = Client::new(rig, job, &|| false);
    let (mut items, item) = (File::create(dir.join("job")).unwrap(), "x".repeat(65_000));
    (0..768).for_each(|_| writeln!(items, "{item}").unwrap());
    let flags = "--mem 32M --slots 1 --each-line job";
    client.submit_as(&format!("map --detach --name {name} {flags} -- workload hold"));
    let id = client.entry.id.clone().unwrap();
    enter(inquest, client.entry);
    let found = inquest.finds(Rule::JobsEnd, &format!("({id}) is still"))
        && inquest.finds(Rule::FlatMemory, "scheduler");
    rig.heddle(&format!("kill {id}")).exits(0);
    found
}

fn missing_standby(inquest: &mut Inquest) -> bool {
    let (rig, standby) = (inquest.rig(), inquest.rig().by_rank()[1]);
    rig.end(standby, Signal::SIGTERM);
    let found = inquest.finds(Rule::WholeAgain, "standbys");
    rig.start_on(standby);
    found
}

fn crash(inquest: &mut Inquest) -> bool {
    let standby = inquest.rig().by_rank()[1];
    send(inquest.rig(), inquest.rig().pid(standby).unwrap(), Signal::SIGKILL);
    inquest.finds(Rule::NoCrash, &format!("{} ended at", name(standby)))
}
