use std::time::Duration;

use heddle_proto::{
    audit::{ExitedProcess, Sender},
    v1,
};

use super::*;
use crate::{
    container::plan::tests::plan,
    ipc::keeper::{Death, Decision, OomEvents, Refusal},
};

const NOW: Timestamp = Timestamp(1_000_000_000);
const KILLED: i32 = 9;
const SEGFAULT: i32 = 11;

const fn exit(code: i32) -> i32 {
    code << 8
}

fn death(wait_status: i32, from_outside: bool, seconds_ago: u64) -> Option<Death> {
    let ended = NOW - Duration::from_secs(seconds_ago);
    let process = ExitedProcess {
        end: ProcessEnd::new(7, wait_status),
        command: "job".into(),
        started: ended,
        ended,
        max_resident_bytes: Bytes(0),
    };
    Some(Death {
        process,
        sender: from_outside.then(|| Sender {
            pid: 99,
            uid: 0,
            login_uid: None,
            command: "kill".into(),
        }),
    })
}

fn record(wait_status: i32, change: impl FnOnce(&mut Outcome, &mut Observed)) -> Record {
    let mut outcome =
        Outcome { process: Some(ProcessEnd::new(7, wait_status)), ..Outcome::default() };
    outcome.timeline.exited = Some(NOW);
    let mut seen = Observed { first: death(wait_status, false, 0), ..Observed::default() };
    change(&mut outcome, &mut seen);
    outcome.observed = Some(seen);
    draw(
        &plan(v1::ContainerSpec::default()),
        &"n1".parse().unwrap(),
        Ending::reported(outcome),
        NOW,
    )
}

fn verdict(
    wait_status: i32,
    change: impl FnOnce(&mut Outcome, &mut Observed),
) -> (Cause, Decider, i32, bool) {
    let record = record(wait_status, change);
    (record.cause, record.decided_by, record.exit_status.0, record.sender.is_some())
}

#[test]
fn every_exit_code_is_only_an_exit() {
    for code in 0..=255 {
        assert_eq!(verdict(exit(code), |_, _| {}), (Cause::Exited, Decider::Program, code, false));
    }
}

#[test]
fn the_ways_to_get_137_are_told_apart() {
    let oom = |at_ceiling| OomEvents { at_ceiling, kills: 1 };
    assert_eq!(
        verdict(KILLED, |_, seen| seen.first = death(KILLED, true, 0)),
        (Cause::ExternalSignal, Decider::Outside, 137, true)
    );
    assert_eq!(
        verdict(KILLED, |outcome, _| outcome.oom = oom(1)),
        (Cause::MemoryLimit, Decider::Kernel, -104, false)
    );
    assert_eq!(
        verdict(KILLED, |outcome, _| outcome.oom = oom(0)),
        (Cause::NodeMemory, Decider::Kernel, 137, false)
    );
    assert_eq!(
        verdict(KILLED, |_, seen| seen.oom_victims = 1),
        (Cause::NodeMemory, Decider::Kernel, 137, false)
    );
    assert_eq!(
        verdict(KILLED, |_, seen| seen.halted = Some(NOW)),
        (Cause::MemoryLimit, Decider::Probe, -104, false)
    );
    assert_eq!(verdict(KILLED, |_, _| {}), (Cause::Crashed, Decider::Program, 137, false));
    assert_eq!(
        verdict(KILLED, |_, seen| seen.partial = true),
        (Cause::ExternalSignal, Decider::Unknown, 137, false)
    );
    assert_eq!(
        verdict(exit(137), |_, seen| seen.oom_victims = 1),
        (Cause::Exited, Decider::Program, 137, false)
    );
}

#[test]
fn a_decision_stands_even_if_the_handler_exits_cleanly() {
    let decision =
        Decision { cause: Cause::Timeout, by: Decider::Agent, rule: String::new(), at: NOW };
    assert_eq!(
        verdict(exit(0), |outcome, _| outcome.decision = Some(decision)),
        (Cause::Timeout, Decider::Agent, -105, false)
    );
}

#[test]
fn a_childs_death_counts_only_if_the_parent_then_fails() {
    let struck = |code, seconds_ago| {
        verdict(exit(code), |_, seen| seen.struck = death(KILLED, true, seconds_ago))
    };
    assert_eq!(struck(2, 1), (Cause::ExternalSignal, Decider::Outside, 2, true));
    assert_eq!((struck(0, 1).0, struck(2, 61).0), (Cause::Exited, Cause::Exited));
    let crashed =
        |code| verdict(exit(code), |_, seen| seen.signalled = death(SEGFAULT, false, 0)).0;
    assert_eq!((crashed(139), crashed(1)), (Cause::Crashed, Cause::Exited));
}

#[test]
fn a_launch_failure_has_no_exit_code() {
    let record = record(exit(1), |outcome, _| outcome.refusal = Some(Refusal::setup("no")));
    assert_eq!(
        (record.cause, record.exit_status, record.process),
        (Cause::LaunchFailed, ExitStatus(-1000), None)
    );
}

#[test]
fn the_history_runs_to_the_end_and_leaves_out_the_teardown() {
    let sample = |seconds_ago, mib| Sample {
        at: NOW - Duration::from_secs(seconds_ago),
        bytes: Bytes::mib(mib),
    };
    let record =
        record(exit(0), |_, seen| seen.history = vec![sample(9, 5), sample(8, 40), sample(0, 0)]);
    assert_eq!(record.evidence.history, [sample(9, 5), sample(8, 40), sample(0, 40)]);
}

#[test]
fn shared_pages_never_inflate_the_peak() {
    let peak = |sum, shared| {
        let Memory { peak_bytes, peak_source, .. } = record(exit(0), |outcome, seen| {
            (outcome.highest_reading, seen.peak_single) = (Bytes::mib(60), Bytes::mib(50));
            (seen.peak_sum, seen.shared) = (Bytes::mib(sum), shared);
        })
        .memory;
        (peak_bytes.0 >> 20, peak_source)
    };
    assert_eq!(peak(200, false), (200, PeakSource::Probe));
    assert_eq!(peak(200, true), (60, PeakSource::Reading));
    assert_eq!(peak(900, false), (60, PeakSource::Reading));
}

#[test]
fn a_keeper_that_is_killed_just_after_its_command_ended_leaves_no_success() {
    let (first, keeper) = (death(exit(0), false, 0), death(KILLED, true, 0));
    for keeper_fate in [KeeperFate::Died, KeeperFate::Missing] {
        let seen = Observed { first: first.clone(), keeper: keeper.clone(), ..Observed::default() };
        let outcome = Outcome { observed: Some(seen), ..Outcome::default() };
        let ending = Ending { outcome, keeper: keeper_fate, spared: None };
        let record = draw(&plan(v1::ContainerSpec::default()), &"n1".parse().unwrap(), ending, NOW);
        assert_eq!((record.cause, record.exit_status.0), (Cause::ExternalSignal, 137));
    }
}
