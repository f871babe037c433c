use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const LIMIT: Bytes = Bytes::mib(256);
const THRESHOLDS: Thresholds = Thresholds {
    warning: None,
    limit: LIMIT,
    ceiling: Bytes::mib(288),
    virtual_limit: None,
    count_error: Bytes::mib(1),
};

fn meter(sum_mib: u64, single_mib: u64) -> Meter {
    Meter { sum: Bytes::mib(sum_mib), peak_single: Bytes::mib(single_mib), ..Meter::default() }
}

fn shared(sum_mib: u64) -> Meter {
    Meter { shared: true, ..meter(sum_mib, 10) }
}

fn read(watch: &mut Watch, mib: u64, now: Instant) -> Option<Finding> {
    watch.ask(now);
    watch.on_reading(Reading { usage: Bytes::mib(mib), ..Reading::default() }, now)
}

#[test]
fn a_container_that_the_probes_vouch_for_is_never_measured() {
    let now = Instant::now();
    let mut watch = Watch::new(THRESHOLDS, now);
    assert!(watch.next_reading().is_some(), "without a meter, it is sampled");
    assert_eq!(watch.on_meter(meter(254, 254), now), None);
    assert_eq!(watch.next_reading(), None);
    watch.on_meter(Meter { partial: true, ..meter(1, 1) }, now);
    assert!(watch.next_reading().is_some());
}

#[test]
fn one_address_space_is_proof_only_beyond_the_error_of_the_count() {
    let now = Instant::now();
    let mut watch = Watch::new(THRESHOLDS, now);
    let findings = [257, 258, 289, 290, 300].map(|mib| watch.on_meter(meter(mib, mib), now));
    assert_eq!(
        findings,
        [
            None,
            Some(Finding::OverLimit(Bytes::mib(258))),
            None,
            Some(Finding::Runaway(Bytes::mib(290))),
            None
        ]
    );
}

#[test]
fn a_sum_over_the_limit_only_asks_for_a_reading() {
    let now = Instant::now();
    let mut watch = Watch::new(THRESHOLDS, now);
    assert_eq!(watch.on_meter(shared(2000), now), None);
    assert_eq!(watch.next_reading(), Some(now));
    assert_eq!(read(&mut watch, 256, now), None);
    assert_eq!(read(&mut watch, 257, now), Some(Finding::OverLimit(Bytes::mib(257))));
    assert_eq!(read(&mut watch, 288, now), None);
    assert_eq!(read(&mut watch, 289, now), Some(Finding::OverCeiling(Bytes::mib(289))));
    assert_eq!(watch.next_reading(), None);
}

#[test]
fn the_nearer_the_limit_the_sooner_the_next_reading() {
    let now = Instant::now();
    let next = |usage, grown: u64| {
        let mut watch = Watch::new(THRESHOLDS, now);
        watch.on_meter(shared(2000), now);
        read(&mut watch, usage, now);
        watch.on_meter(shared(2000 + grown), now);
        watch.next_reading().unwrap() - now
    };
    assert!(next(10, 0) >= next(200, 0) && next(200, 0) > next(255, 0));
    assert_eq!(next(255, 0), MIN_INTERVAL);
    assert_eq!(next(200, 57), Duration::ZERO);
}

#[test]
fn shared_memory_is_read_whenever_it_may_have_a_new_peak() {
    let born = Instant::now();
    let (mut watch, now) = (Watch::new(THRESHOLDS, born), born + Duration::from_secs(60));
    watch.on_meter(shared(80), now);
    read(&mut watch, 40, now);
    assert_eq!(watch.next_reading(), Some(now + Duration::from_secs(10)));
    watch.on_meter(shared(90), now);
    assert_eq!(watch.next_reading(), Some(now));
}

#[test]
fn the_warning_is_armed_again_once_usage_has_fallen() {
    let now = Instant::now();
    let mut watch = Watch::new(Thresholds { warning: Some(Bytes::mib(200)), ..THRESHOLDS }, now);
    watch.on_meter(meter(201, 10), now);
    let warned = [201, 210, 185, 201, 179, 201]
        .map(|mib| read(&mut watch, mib, now) == Some(Finding::Nearing));
    assert_eq!(warned, [true, false, false, false, false, true]);
    watch.on_meter(Meter { dips: 1, ..meter(201, 10) }, now);
    assert_eq!(read(&mut watch, 201, now), Some(Finding::Nearing));
}

#[test]
fn virtual_memory_follows_yarns_polling_rule() {
    let is_over = |total, settled| {
        let reading = Reading {
            usage: Bytes(0),
            virtual_total: Bytes(total),
            virtual_settled: Bytes(settled),
        };
        is_over_virtual_limit(reading, Bytes(700_000))
    };
    assert!(is_over(1_600_000, 0));
    assert!(!is_over(900_000, 0) && is_over(900_000, 900_000));
    assert!(!is_over(200_000, 0) && !is_over(200_000, 200_000));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// Whatever the sum says, and however far the count is off.
    #[test]
    fn usage_within_the_limit_is_never_condemned(steps in prop::collection::vec((0..=256u64, 0..9000u64, any::<bool>()), 1..50)) {
        let now = Instant::now();
        let mut watch = Watch::new(THRESHOLDS, now);
        for (usage, sharing, partial) in steps {
            prop_assert_eq!(watch.on_meter(Meter { partial, ..meter(usage + sharing, usage + 1) }, now), None);
            if usage + sharing >= 255 {
                prop_assert!(watch.next_reading().is_some_and(|next| next <= now + MAX_INTERVAL));
            }
            prop_assert_eq!(read(&mut watch, usage, now), None);
        }
    }
}
