//! Ids are spelled, parsed and sorted as YARN's are.

use heddle_proto::{ApplicationId, ContainerId, NodeName, UserName};
use proptest::prelude::*;

fn container(text: &str) -> ContainerId {
    text.parse().unwrap()
}

#[test]
fn ids_are_padded_but_never_truncated() {
    for (given, shown) in [
        ("container_e3_1727700000000_42_1_7", "container_e03_1727700000000_0042_01_000007"),
        ("container_e0_5_42_1_7", "container_5_0042_01_000007"),
        ("container_e100_5_12345_100_1234567", "container_e100_5_12345_100_1234567"),
    ] {
        assert_eq!(container(given).to_string(), shown);
    }
    assert_eq!(container("container_5_42_1_7").application.to_string(), "application_5_0042");
}

#[test]
fn a_missing_extra_or_odd_field_is_an_error() {
    for rest in ["", "1", "1_", "1_2_3", "1_x", "+1_2", "1_-2", "1_4294967296", "1_2 "] {
        assert!(format!("application_{rest}").parse::<ApplicationId>().is_err(), "{rest}");
    }
    for rest in ["1_2_3", "1_2_3_4_5", "e1_2_3_4", "e_1_2_3_4", "E1_1_2_3_4", "1_2_4294967296_4"] {
        assert!(format!("container_{rest}").parse::<ContainerId>().is_err(), "{rest}");
    }
    assert!("Application_1_2".parse::<ApplicationId>().is_err());
}

#[test]
fn containers_sort_by_start_application_attempt_epoch_and_number() {
    let ids = ["9_9_1_9", "9_9_1_10", "e1_9_9_1_1", "9_9_2_1", "9_10_1_1", "10_1_1_1"];
    assert!(ids.map(|id| container(&format!("container_{id}"))).is_sorted_by(|a, b| a < b));
}

#[test]
fn a_name_is_safe_in_a_path() {
    for good in ["alice", "1000", "CORP\\bob", "bob@example.org", "zoë"] {
        assert!(good.parse::<UserName>().is_ok(), "{good}");
    }
    for bad in ["", "..", "-rf", "a/b", "a b", "a\n", "a\0", &"a".repeat(129)] {
        assert!(bad.parse::<NodeName>().is_err(), "{bad:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn ids_round_trip(cluster: u64, sequence: u32, attempt: u32, epoch in 0..200u32, number: u64) {
        let application = ApplicationId { cluster, sequence };
        let id = ContainerId { application, attempt, epoch, number };
        prop_assert_eq!(application.to_string().parse(), Ok(application));
        prop_assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn junk_is_refused_on_one_line_or_means_an_id(text in "container_e?([0-9]{0,22}[_é\n]){0,5}[0-9]") {
        match text.parse::<ContainerId>() {
            Ok(id) => prop_assert_eq!(id.to_string().parse(), Ok(id)),
            Err(error) => prop_assert!(!error.to_string().contains('\n')),
        }
    }
}
