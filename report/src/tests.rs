//! Reports, rendered from made-up records.

use heddle_proto::{
    Bytes, Cause, Cpus, ExitStatus, Resources, Timestamp,
    audit::{
        CpuUse, Decider, ExitedProcess, Job, LaunchFailure, PeakSource, Pressure, Process,
        ProcessEnd, Record, Results, Sample, Sender,
    },
    v1,
};
use proptest::{prelude::*, test_runner::RngSeed};
use strum::VariantNames;

use super::*;

fn at(millis: u64) -> Timestamp {
    Timestamp(1_772_357_400_000_000 + millis * 1000)
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

fn process(pid: u32, parent: Option<u32>, mib: u64, line: &str) -> Process {
    Process { pid, parent, command: words(line), state: 'R', memory_bytes: Bytes::mib(mib) }
}

/// A job with 256 MiB that lived for two seconds.
fn record(cause: Cause) -> Record {
    let job = Job { name: "train".into(), queue: "default".into(), command: words("sh train.sh") };
    let size = Resources { memory: Bytes::mib(256), cpus: Cpus::whole(1) };
    let container = "container_1772357400000_0001_01_000001".parse().unwrap();
    let mut record = Record::new(container, "ada".parse().unwrap(), job, size, cause, at(2000));
    record.node = "node-1".parse().ok();
    record.timeline.started = Some(at(0));
    record
}

fn runaway() -> Record {
    let mut record = record(Cause::MemoryLimit);
    record.decided_by = Decider::Agent;
    record.process = Some(ProcessEnd::new(10, 15));
    record.memory.peak_bytes = Bytes::mib(270);
    record.memory.peak_source = PeakSource::Probe;
    record.timeline.threshold_crossed = Some(at(1990));
    record.timeline.sigterm = Some(at(1992));
    record.timeline.exited = Some(at(1999));
    record.timeline.empty = Some(at(2000));
    let evidence = &mut record.evidence;
    evidence.processes =
        vec![process(11, Some(10), 269, "hog -v"), process(10, None, 1, "sh train.sh")];
    evidence.process_count = 2;
    let sample = |(millis, mib)| Sample { at: at(millis), bytes: Bytes::mib(mib) };
    evidence.history = [(0, 1), (1000, 128), (1500, 200), (1950, 270)].map(sample).into();
    evidence.exited = vec![ExitedProcess {
        end: ProcessEnd::new(12, 0),
        command: "gzip".into(),
        started: at(5),
        ended: at(8),
        max_resident_bytes: Bytes::mib(2),
    }];
    evidence.cpu =
        Some(CpuUse { user_micros: 1_500_000, system_micros: 0, throttled_micros: Some(9) });
    evidence.pressure = Some(Pressure { cpu_micros: 9, memory_micros: 0, io_micros: 400_000 });
    evidence.stderr_tail = "loading\r\n\tepoch 1\n".into();
    record
}

#[test]
fn a_runaway_is_explained() {
    let expected = r#""train" was killed for using 270 MiB, past its memory limit of 256 MiB.

  Container  container_1772357400000_0001_01_000001 on node-1, as ada
  Command    sh train.sh
  Verdict    memory_limit, status -104, decided by the node's agent
  Timeline   +0.000000s  started at 2026-03-01 09:30:00 UTC
             +1.990000s  passed its limit
             +1.992000s  SIGTERM sent
             +1.999000s  first process ended with SIGTERM
             +2.000000s  empty
  Memory     peak 270 MiB of 256 MiB
             ▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▄▄▄▄▄▄▄▄▄▄▆▆▆▆▆▆▆▆▆█  over 1.9s
  Processes       1 MiB  pid 10       sh train.sh
                269 MiB  pid 11       └ hog -v
  Ended           2 MiB  pid 12       lived 3.0ms, code 0: gzip
  CPU        1.5s in 2.0s
  Stalled    400.0ms waiting for I/O
  Stderr     │ loading
             │     epoch 1
  Advice     Try --mem 512M.
"#;
    assert_eq!(why(&runaway()).to_string(), expected);
}

#[test]
fn a_process_that_seems_larger_than_the_peak_is_explained() {
    let mut record = runaway();
    record.evidence.exited[0].max_resident_bytes = Bytes::mib(300);
    assert!(why(&record).to_string().contains("include mapped files"));
}

#[test]
fn a_memory_kill_closes_with_limit_usage_processes_and_a_size() {
    let mut record = runaway();
    record.memory.limit_is_default = true;
    let said = closing(&record, false).to_string();
    for part in ["default memory limit of 256 MiB", "270 MiB", "hog -v", "--mem 512M"] {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn a_plain_exit_speaks_only_to_a_terminal() {
    let record = Record { cause: Cause::Exited, exit_status: ExitStatus(137), ..runaway() };
    assert!(closing(&record, false).is_empty());
    assert_eq!(
        closing(&record, true).to_string(),
        "heddle: peak memory 270 MiB of 256 MiB, CPU 1.5s, time 2.0s\n"
    );
}

#[test]
fn a_missing_relative_program_explains_the_work_directory() {
    let mut record = record(Cause::LaunchFailed);
    record.launch_failure = Some(LaunchFailure::NotFound);
    for (program, explained) in [("./missing.sh", true), ("missing.sh", true), ("/missing", false)]
    {
        record.job.command = words(program);
        let said = closing(&record, true).to_string();
        assert_eq!((said.lines().count(), said.contains("--cwd")), (1, explained), "{said}");
    }
}

#[test]
fn files_that_will_not_come_back_get_one_line() {
    let stored = |globs: &[&str]| Results::Stored {
        files: 2,
        bytes: Bytes(9),
        unmatched_globs: globs.iter().map(|&glob| glob.into()).collect(),
    };
    for (results, said) in [
        (stored(&[]), ""),
        (stored(&["*.png"]), "heddle: nothing matched --output \"*.png\"\n"),
        (Results::Failed { reason: "full".into() }, "heddle: its results were not kept: full\n"),
        (
            Results::Discarded { files: words("a b\n c d") },
            "heddle: the job wrote \"a\", \"b\\n\", \"c\" and more, deleted with its work directory: \
             keep files with --output GLOB\n",
        ),
    ] {
        assert_eq!(closing(&Record { results, ..record(Cause::Exited) }, false).to_string(), said);
    }
}

#[test]
fn a_signal_names_its_sender_or_says_that_it_cannot() {
    let mut record = record(Cause::ExternalSignal);
    record.process = Some(ProcessEnd::new(10, 143 << 8));
    assert_eq!(reason(&record), "was ended by SIGTERM, and its node could not see who sent that");
    record.sender =
        Some(Sender { pid: 77, uid: 0, login_uid: Some(1000), command: "a\" (pid 1".into() });
    assert!(reason(&record).ends_with(r#"from "a\" (pid 1" (pid 77, uid 0, login uid 1000)"#));
}

#[test]
fn a_jvm_gets_advice_on_heap_and_limit() {
    for (command, advised) in [
        (
            "/usr/bin/java -Xmx64m -Xmx768m Main",
            "Try -Xmx768M with --mem 1G, or -Xmx192M with --mem 256M.",
        ),
        ("java -Xmx134217728 -jar a.jar -Xmx9g", "Try -Xmx128M with --mem 512M."),
        ("java Main", "Try -Xmx192M with --mem 256M, or -Xmx384M with --mem 512M."),
    ] {
        let mut record = runaway();
        record.evidence.processes[0].command = words(command);
        assert_eq!(advice::all(&record).last().unwrap(), advised);
    }
    let mut record = Record { exit_status: ExitStatus(1), ..record(Cause::Exited) };
    record.job.command = words("java -Xmx192m Main");
    record.evidence.stderr_tail = "java.lang.OutOfMemoryError: Java heap space".into();
    assert_eq!(advice::all(&record).last().unwrap(), "Try -Xmx384M with --mem 512M.");
}

#[test]
fn a_whole_line_given_as_the_program_is_pointed_out() {
    let mut record = record(Cause::LaunchFailed);
    record.launch_failure = Some(heddle_proto::audit::LaunchFailure::NotFound);
    record.job.command = vec!["make -j4".into()];
    assert!(advice::all(&record).concat().contains("--shell"));
}

#[test]
fn an_application_is_advised_the_size_that_suits_every_container() {
    let mut modest = Record { cause: Cause::Exited, exit_status: ExitStatus(0), ..runaway() };
    modest.memory.peak_bytes = Bytes::mib(70);
    let advised = |records: &[Record]| {
        serde_json::json!(Summary::of(records))["advised_memory_bytes"].as_u64()
    };
    assert_eq!(advised(&[modest.clone()]), Some(96 << 20));
    assert_eq!(advised(&[runaway(), modest]), Some(512 << 20));
    assert_eq!(advised(&[record(Cause::NodeLost)]), None);
}

#[test]
fn a_bad_node_stands_out_and_a_busy_one_does_not() {
    let marked = |nodes: &[(&str, usize, usize)]| {
        let mut groups = Groups::default();
        for &(node, failed, succeeded) in nodes {
            (0..failed).for_each(|_| groups.add(node.into(), &runaway()));
            (0..succeeded).for_each(|_| groups.add(node.into(), &record(Cause::Exited)));
        }
        let table = groups.table("NODE").to_string();
        table
            .lines()
            .filter(|line| line.ends_with("stands out"))
            .map(|line| &line[..1])
            .collect::<String>()
    };
    assert_eq!(marked(&[("a", 1, 9), ("b", 8, 2), ("c", 10, 90)]), "b");
    assert_eq!(marked(&[("a", 1, 9), ("c", 10, 90)]), "");
    assert_eq!(marked(&[("a", 1, 0), ("b", 8, 0), ("c", 2, 0)]), "b");
    assert_eq!(marked(&[("a", 9, 1)]), "");
}

#[test]
fn a_stuck_process_is_named() {
    let stuck = vec![v1::StuckProcess { pid: 42, command: "dd\nif=x".into(), state: "D".into() }];
    let state = v1::ContainerState::Stuck.into();
    let application = v1::Application {
        kind: v1::ApplicationKind::Container.into(),
        state: v1::ApplicationState::Running.into(),
        container: Some(v1::ContainerStatus { state, stuck, ..Default::default() }),
        ..Default::default()
    };
    let said = status(&application, at(0)).to_string();
    assert!(
        said.contains("is stuck") && said.contains(r#""dd\nif=x" (pid 42, state D)"#),
        "{said}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn hostile_text_and_numbers_forge_nothing(
        text in "(\\PC|[\\x00-\\x1f\u{7f}-\u{9f}\u{202e}\u{2028}]|\n  Advice     forged|\nheddle: ){0,30}",
        cause in prop::sample::select(Cause::VARIANTS),
        number in prop_oneof![Just(0), Just(u64::MAX), any::<u64>()],
    ) {
        let mut record = Record { cause: cause.parse().unwrap(), rule: Some(text.clone()), ..runaway() };
        record.job = Job { name: text.clone(), queue: text.clone(), command: vec![text.clone()] };
        record.decided_by = Decider::User { name: text.clone() };
        record.sender = Some(Sender { pid: 1, uid: 1, login_uid: None, command: text.clone() });
        record.memory.limit_bytes = Bytes(number);
        record.evidence.history[1] = Sample { at: Timestamp(number), bytes: Bytes(number) };
        record.evidence.exited[0].command = text.clone();
        record.evidence.processes[0].command = vec!["java".into(), format!("-Xmx{number}"), text.clone()];
        record.evidence.processes[1].parent = Some(11);
        record.evidence.stderr_tail = text.clone();
        let table = Table::new(["NAME"]).rows([[text]]).to_string();
        prop_assert_eq!(table.lines().count(), 2);

        let (report, closing) = (why(&record).to_string(), closing(&record, false).to_string());
        for line in report.lines().chain(closing.lines()).chain(table.lines()) {
            prop_assert!(!line.contains(|c: char| c.is_control() || "\u{202e}\u{2028}".contains(c)), "{line:?}");
        }
        prop_assert!(report.lines().skip(2).all(|line| line.starts_with("  ")));
        prop_assert!(!report.contains("\n  Advice     forged"));
        prop_assert!(!closing.contains("\nheddle: "));
    }
}
