use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use heddle_proto::{
    ApplicationId, Bytes, Cause, ContainerId, Resources, Timestamp,
    audit::{Chain, Job, Record},
    v1,
};
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use super::{
    Archive,
    segment::Segment,
    writer::{Retention, Writer},
};

const DAY: Duration = Duration::from_secs(86_400);
const AMPLE: Retention = Retention { age: Duration::from_secs(30 * 86_400), size: Bytes::gib(1) };

struct Node(TempDir);

impl Node {
    fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        fs::create_dir(node.dir()).unwrap();
        node
    }

    fn dir(&self) -> PathBuf {
        self.0.path().join("audit")
    }

    fn archive(&self) -> Archive {
        Archive::new(self.0.path())
    }

    fn files(&self) -> Vec<PathBuf> {
        Segment::list(&self.dir()).unwrap()[Chain::Failures as usize]
            .iter()
            .map(|segment| segment.path(&self.dir()))
            .collect()
    }

    /// Writes a record for each application, so many days apart, and returns the head.
    fn write(
        &self,
        retention: Retention,
        applications: impl IntoIterator<Item = u32>,
        days_apart: u32,
    ) -> [v1::ChainHead; 1] {
        let mut writer = Writer::open(&self.dir(), Chain::Failures, retention).unwrap();
        for sequence in applications {
            let now = Timestamp::now() + DAY * days_apart * sequence;
            writer.append(vec![record(sequence, now)], now).unwrap();
        }
        [writer.head.to_wire(Chain::Failures)]
    }

    fn kept(&self, after: u64) -> Vec<u32> {
        self.archive()
            .read(Chain::Failures, after)
            .map(|sealed| sealed.unwrap().record.application.sequence)
            .collect()
    }
}

fn record(sequence: u32, now: Timestamp) -> Record {
    let container =
        ContainerId { application: application(sequence), attempt: 1, epoch: 0, number: 1 };
    let user = "alice".parse().unwrap();
    Record::new(container, user, Job::default(), Resources::default(), Cause::Timeout, now)
}

fn application(sequence: u32) -> ApplicationId {
    ApplicationId { cluster: 1, sequence }
}

#[test]
fn a_chain_runs_on_across_restarts_and_rotation() {
    let node = Node::new();
    node.write(AMPLE, 1..=3, 2);
    let heads = node.write(AMPLE, 4..=6, 2);
    assert_eq!(node.files().len(), 6);
    assert_eq!(node.archive().verify(&heads), v1::Verification { records: 6, flaw: String::new() });
    assert_eq!(node.kept(4), [5, 6]);
    for sequence in 1..=7 {
        assert_eq!(
            node.archive().of_application(application(sequence)).unwrap().len(),
            usize::from(sequence <= 6)
        );
    }
}

#[test]
fn a_look_up_opens_no_file_that_it_does_not_need() {
    let node = Node::new();
    assert!(node.archive().newest().unwrap().is_none());
    node.write(AMPLE, 1..=4, 2);
    let files = node.files();
    for unneeded in [&files[0], &files[2]] {
        fs::remove_file(unneeded).and_then(|()| fs::create_dir(unneeded)).unwrap();
    }
    assert!(node.archive().of_application(application(1)).is_err());
    assert!(node.archive().holds(record(2, Timestamp(0)).container));
    assert_eq!(node.archive().newest().unwrap().unwrap().record.application, application(4));
}

#[test]
fn retention_is_no_flaw_but_a_deleted_file_stays_one() {
    let node = Node::new();
    let heads = node.write(AMPLE, 1..=6, 11);
    assert_eq!(node.kept(0), [4, 5, 6]);
    assert_eq!(node.archive().verify(&heads).flaw, "");

    fs::remove_file(&node.files()[0]).unwrap();
    let heads = node.write(AMPLE, [7], 0);
    assert_eq!(node.archive().verify(&heads).flaw, "the failures chain: record 4 is missing");
}

#[test]
fn lines_that_end_in_cr_do_not_pass_for_one_torn_write() {
    let node = Node::new();
    node.write(AMPLE, 1..=2, 0);
    let file = &node.files()[0];
    fs::write(file, fs::read_to_string(file).unwrap().replace('\n', "\r")).unwrap();
    assert!(node.archive().verify(&[]).flaw.contains("line 1"));
}

#[test]
fn the_size_of_a_chain_is_bounded() {
    let node = Node::new();
    let heads = node.write(Retention { size: Bytes(20_000), ..AMPLE }, 1..=60, 0);
    let size: u64 = node.files().iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((10_000..22_000).contains(&size), "{size}");
    assert_eq!(node.archive().verify(&heads).flaw, "");
}

#[test]
fn only_the_segment_being_written_has_a_reserve_and_has_it_from_the_start() {
    let node = Node::new();
    let has_reserve = |file: &PathBuf| file.metadata().unwrap().blocks() * 512 >= 2 << 20;
    let reserves = || node.files().iter().map(has_reserve).collect::<Vec<_>>();
    node.write(AMPLE, [], 0);
    assert_eq!(reserves(), [true]);
    node.write(AMPLE, 1..=3, 2);
    assert_eq!(reserves(), [false, false, true]);
}

#[test]
fn a_segment_that_cannot_be_made_costs_no_record() {
    let node = Node::new();
    let mut writer = Writer::open(&node.dir(), Chain::Failures, AMPLE).unwrap();
    let obstacle = Segment { chain: Chain::Failures, first: 2 }.path(&node.dir());
    fs::create_dir(&obstacle).unwrap();
    for sequence in 1..=3 {
        let now = Timestamp::now() + DAY * 2 * sequence;
        writer.append(vec![record(sequence, now)], now).unwrap();
    }
    fs::remove_dir(obstacle).unwrap();
    assert_eq!((node.kept(0), node.files().len()), (vec![1, 2, 3], 2));
    assert_eq!(node.archive().verify(&[]).flaw, "");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_tail_torn_anywhere_is_survived(lost in 1..900usize) {
        let node = Node::new();
        node.write(AMPLE, 1..=2, 0);
        let bytes = fs::read(&node.files()[0]).unwrap();
        fs::write(&node.files()[0], &bytes[..bytes.len() - lost]).unwrap();
        prop_assert_eq!(node.archive().verify(&[]).flaw, "");

        let heads = node.write(AMPLE, [3], 0);
        prop_assert_eq!(node.kept(0), if lost == 1 { vec![1, 2, 3] } else { vec![1, 3] });
        prop_assert_eq!(node.archive().verify(&heads).flaw, "");
    }

    #[test]
    fn any_changed_byte_fails_verification(at: prop::sample::Index, flip in 1..=255u8) {
        let node = Node::new();
        let heads = node.write(AMPLE, 1..=3, 0);
        let mut bytes = fs::read(&node.files()[0]).unwrap();
        let at = at.index(bytes.len() - 1);
        bytes[at] ^= flip;
        fs::write(&node.files()[0], bytes).unwrap();
        prop_assert_ne!(node.archive().verify(&heads).flaw, "");
    }
}
