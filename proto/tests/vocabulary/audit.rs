//! Chains show any tampering, and filters choose the right records.

use heddle_proto::{
    Cause, ExitStatus, Resources, Timestamp,
    audit::{Flaw, Head, Job, ProcessEnd, Record, Sealed, Verifier},
    v1::RecordFilter,
};
use proptest::{prelude::*, sample::Index};

const LENGTH: usize = 5;

fn record(name: &str) -> Record {
    let (container, user) = ("container_1_2_1_1".parse().unwrap(), "alice".parse().unwrap());
    let job = Job { name: name.into(), ..Job::default() };
    let record =
        Record::new(container, user, job, Resources::default(), Cause::Timeout, Timestamp(50));
    Record { node: "a".parse().ok(), process: Some(ProcessEnd::new(77, 9)), ..record }
}

/// The lines of a chain, and its head.
fn chain(name: &str, kept_from: u64) -> (Vec<String>, Head) {
    let mut head = Head::default();
    let seal = |_| {
        let sealed = Sealed::new(record(name), &head, kept_from);
        head = sealed.head();
        sealed.line
    };
    ((0..LENGTH).map(seal).collect(), head)
}

fn verify(lines: &[String], head: &Head) -> Result<(), Flaw> {
    let mut verifier = Verifier::new(head.clone());
    lines.iter().try_for_each(|line| verifier.push(&Sealed::open(line)?))?;
    verifier.check_end().and(verifier.check_start())
}

#[test]
fn any_removal_or_reordering_is_caught() {
    let (lines, head) = chain("job", 1);
    assert_eq!(verify(&lines, &head), Ok(()));
    for (a, b) in (0..LENGTH).flat_map(|a| (a..LENGTH).map(move |b| (a, b))) {
        let (mut cut, mut swapped) = (lines.clone(), lines.clone());
        cut.drain(a..=b);
        swapped.swap(a, b);
        assert!(verify(&cut, &head).is_err(), "records {a} to {b} were removed");
        assert_eq!(verify(&swapped, &head).is_ok(), a == b, "records {a} and {b} were swapped");
    }
}

#[test]
fn a_chain_rewritten_from_its_start_is_caught_by_its_head() {
    assert_eq!(verify(&chain("forged", 1).0, &chain("job", 1).1), Err(Flaw::Rewritten(5)));
}

#[test]
fn only_the_chain_itself_excuses_a_missing_start() {
    let (lines, head) = chain("job", 3);
    assert_eq!(verify(&lines[2..], &head), Ok(()));
    assert_eq!(verify(&lines[3..], &head), Err(Flaw::Missing { from: 3, to: 3 }));
}

#[test]
fn nothing_follows_the_last_possible_record() {
    let first = Sealed::new(record("job"), &Head::default(), 1);
    assert!(first.follows(&Head { sequence: u64::MAX, hash: String::new() }).is_err());
}

#[test]
fn a_record_must_pass_every_field_of_a_filter() {
    let exact = RecordFilter {
        user: "alice".into(),
        node: "a".into(),
        application: "application_1_0002".into(),
        name: "job".into(),
        pid: 77,
        causes: vec!["crashed".into(), "timeout".into()],
        since_micros: 50,
        until_micros: 51,
        failed: true,
    };
    assert!(exact.matches(&record("job")) && RecordFilter::default().matches(&record("job")));
    let misses: [fn(&mut RecordFilter); 8] = [
        |filter| filter.user.push('x'),
        |filter| filter.node.push('x'),
        |filter| filter.application.push('0'),
        |filter| filter.name.push('x'),
        |filter| filter.pid += 1,
        |filter| filter.causes.truncate(1),
        |filter| filter.since_micros += 1,
        |filter| filter.until_micros -= 1,
    ];
    for miss in misses {
        let mut filter = exact.clone();
        miss(&mut filter);
        assert!(!filter.matches(&record("job")), "{filter:?}");
    }
    let success = Record { cause: Cause::Exited, exit_status: ExitStatus(0), ..record("job") };
    assert!(!RecordFilter { failed: true, ..RecordFilter::default() }.matches(&success));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_text_stays_inside_its_line(name in "(?s:.*)(,\"hash\":\"0\"\\})?") {
        let sealed = Sealed::new(record(&name), &Head::default(), 1);
        prop_assert!(!sealed.line.contains('\n'));
        prop_assert_eq!(Sealed::open(&format!("\u{feff}{}\r\n", sealed.line)), Ok(sealed));
    }

    #[test]
    fn any_changed_byte_is_caught(line: Index, place: Index, byte in 0..128u8) {
        let (mut lines, head) = chain("job", 1);
        let line = line.get_mut(&mut lines);
        let place = place.index(line.len());
        prop_assume!(line.as_bytes()[place] != byte);
        line.replace_range(place..=place, &char::from(byte).to_string());
        prop_assert!(verify(&lines, &head).is_err());
    }
}
