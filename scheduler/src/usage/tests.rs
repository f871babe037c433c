use heddle_proto::{
    Mode, Span, Timestamp,
    audit::{CpuUse, Gap, Job, PeakSource, Settings, Spared, Tasks},
};

use super::*;

const SECOND: u64 = 1_000_000;

/// It had two CPUs, and ran for ten seconds, five of them on a CPU.
fn ran(name: &str, limit_mib: u64, peak_mib: u64, cause: Cause) -> Record {
    let (container, user) = ("container_1_0001_01_000001".parse().unwrap(), "ada".parse().unwrap());
    let job = Job { name: name.into(), queue: "default".into(), command: Vec::new() };
    let size = Resources { memory: Bytes::mib(limit_mib), cpus: Cpus::whole(2) };
    let mut record = Record::new(container, user, job, size, cause, Timestamp(110 * SECOND));
    record.timeline.started = Some(Timestamp(100 * SECOND));
    (record.memory.peak_bytes, record.memory.peak_source) =
        (Bytes::mib(peak_mib), PeakSource::Probe);
    record.evidence.cpu = Some(CpuUse { user_micros: 5 * SECOND, ..CpuUse::default() });
    record.settings = Some(Settings {
        mode: Mode::Full,
        probes: true,
        ceiling_bytes: size.memory,
        observe_only: false,
        virtual_limit_bytes: None,
        warning: None,
        cpus: size.cpus,
        cpu_cap: false,
        max_pids: None,
        log_limit_bytes: Bytes(1),
        grace: Span::secs(1),
        term_first: false,
        timeout: None,
    });
    record
}

fn report(by: &[UsageKey], records: impl IntoIterator<Item = Record>) -> v1::ReportUsageResponse {
    let mut ledger = Ledger::new(by);
    records.into_iter().for_each(|record| ledger.enter(&record));
    ledger.close()
}

/// In MiB, and whether it is a guess.
fn memory_to_serve(records: impl IntoIterator<Item = Record>) -> (u64, bool) {
    let row = report(&[], records).rows.remove(0);
    (row.would_serve.unwrap().memory_bytes >> 20, row.is_guess)
}

#[test]
fn use_is_set_against_what_was_asked_and_the_most_wasteful_comes_first() {
    let sizes = [("a", 128, 100), ("b", 1024, 100), ("b", 512, 200)];
    let rows = report(&[], sizes.map(|(name, limit, peak)| ran(name, limit, peak, Cause::Exited)));
    let expected = v1::Usage {
        user: "ada".into(),
        queue: "default".into(),
        name: "b".into(),
        containers: 2,
        seconds: 20.0,
        memory_asked_byte_seconds: Bytes::mib(15_360).0 as f64,
        memory_peak_byte_seconds: Bytes::mib(3000).0 as f64,
        cpu_asked_seconds: 40.0,
        cpu_used_seconds: 10.0,
        asked: Some(v1::Resources { memory_bytes: 1 << 30, millicpus: 2000 }),
        peak_memory_bytes: 200 << 20,
        would_serve: Some(v1::Resources { memory_bytes: 256 << 20, millicpus: 500 }),
        ..Default::default()
    };
    assert_eq!((rows.rows.len(), &rows.rows[0]), (2, &expected));
}

#[test]
fn a_kill_hides_the_need_and_a_limit_that_held_is_enough() {
    let killed = || ran("a", 64, 65, Cause::MemoryLimit);
    assert_eq!(memory_to_serve([killed()]), (128, true));
    assert_eq!(memory_to_serve([killed(), ran("a", 1024, 400, Cause::Exited)]), (512, false));
    assert_eq!(memory_to_serve([ran("a", 64, 63, Cause::Exited)]), (64, false));
    let spared = Spared { cause: Cause::MemoryLimit, at: Timestamp(0), usage_bytes: Bytes(0) };
    let spared = Record { would_have_killed: Some(spared), ..ran("a", 64, 200, Cause::Exited) };
    assert_eq!(memory_to_serve([spared]), (256, false));
}

#[test]
fn a_warm_container_that_ended_on_a_task_counts_for_its_whole_life() {
    let mut record = ran("a", 1024, 10, Cause::Crashed);
    record.timeline.localized = Some(Timestamp(10 * SECOND));
    record.tasks = Some(Tasks { count: 9, peak_bytes: Bytes::mib(400), ..Tasks::default() });
    let row = report(&[], [record]).rows.remove(0);
    assert_eq!((row.tasks, row.seconds, row.peak_memory_bytes), (9, 100.0, 400 << 20));
    assert_eq!((row.cpu_asked_seconds, row.cpu_used_seconds), (20.0, 5.0));
}

#[test]
fn what_was_not_measured_is_not_taken_for_nothing() {
    let lost = Record { settings: None, ..ran("a", 64, 0, Cause::NodeLost) };
    let unstarted = Record { timeline: Default::default(), ..ran("a", 64, 0, Cause::LaunchFailed) };
    let sampled = Record { gaps: vec![Gap::NoProbes], ..ran("a", 64, 0, Cause::Exited) };
    let report = report(&[], [lost, unstarted, sampled, ran("tiny", 64, 0, Cause::Exited)]);
    assert_eq!((report.rows.len(), &*report.rows[0].name, report.unmeasured), (1, "tiny", 2));
}

#[test]
fn any_number_of_names_fits_and_no_container_is_dropped() {
    let count = 2 * MAX_GROUPS as u64;
    for (by, rows) in [(UsageKey::Name, MAX_ROWS), (UsageKey::User, 1)] {
        let (mut ledger, mut random) = (Ledger::new(&[by]), fastrand::Rng::with_seed(1));
        for _ in 0..count {
            let name = random.u32(..100_000).to_string();
            ledger.enter(&ran(&name, 1024, random.u64(1..1024), Cause::Exited));
        }
        assert!(ledger.groups.len() <= MAX_GROUPS);
        let report = ledger.close();
        let all = || report.rows.iter().chain(&report.others);
        assert_eq!((report.rows.len(), all().map(|it| it.containers).sum()), (rows, count));
        assert!(all().all(|it| it.would_serve.unwrap().memory_bytes >= it.peak_memory_bytes));
    }
}
