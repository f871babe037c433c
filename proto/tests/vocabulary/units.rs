//! Sizes, CPUs, durations, times and signals, as people write them.

use heddle_proto::{Bytes, Cpus, Signal, Span, Timestamp};
use proptest::prelude::*;

#[test]
fn sizes_are_binary_in_every_spelling() {
    for text in ["256M", "256m", "256MiB", "256MB", "0.25G", ".25gi", " 256 M ", "268435456B"] {
        assert_eq!(text.parse(), Ok(Bytes::mib(256)), "{text}");
    }
    for text in ["", "256", "M", ".M", "-1M", "1e3M", "1.2.3G", "1X", "1Mé", "1é", "16384P"] {
        assert!(text.parse::<Bytes>().is_err(), "{text}");
    }
    assert_eq!("0.1K".parse(), Ok(Bytes(103)));
}

#[test]
fn sizes_are_rounded_for_reading() {
    let shown = [0, 1536, 256 << 20, 5 << 28].map(|bytes| Bytes(bytes).to_string());
    assert_eq!(shown, ["0 B", "1.5 KiB", "256 MiB", "1.25 GiB"]);
}

#[test]
fn cpus_may_be_fractions_but_not_zero() {
    for (text, thousandths) in [("2", 2000), ("0.5", 500), (".25", 250), ("0.0001", 1)] {
        assert_eq!(text.parse(), Ok(Cpus(thousandths)), "{text}");
    }
    for text in ["", "0", "-1", "NaN", "inf", "1e3", "2 cpus", "18446744073709552"] {
        assert!(text.parse::<Cpus>().is_err(), "{text}");
    }
}

#[test]
fn durations_need_a_unit_and_have_a_bound() {
    for (text, millis) in
        [("250ms", 250), ("5s", 5000), ("10m", 600_000), ("10M", 600_000), ("0", 0)]
    {
        assert_eq!(text.parse(), Ok(Span::millis(millis)), "{text}");
    }
    for text in ["", "5", "-5s", "5 parsecs", "101y", "18446744073709551615s 999ms 1ms"] {
        assert!(text.parse::<Span>().is_err(), "{text}");
    }
}

#[test]
fn a_signal_is_a_name_or_a_number() {
    assert!(["USR1", "sigusr1", "10"].iter().all(|text| text.parse() == Ok(Signal(10))));
    assert!(["", "0", "65", "SIG", "USR3"].iter().all(|text| text.parse::<Signal>().is_err()));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn exact_spellings_round_trip(bits: u64, shift in 0..64u32, micros in 0..1u64 << 51) {
        let (size, cpus) = (Bytes(bits << shift), Cpus(bits % 100_000_000 + 1));
        prop_assert_eq!(size.exact().parse(), Ok(size));
        prop_assert_eq!(cpus.to_string().parse(), Ok(cpus));
        prop_assert_eq!(serde_json::from_str::<Cpus>(&serde_json::to_string(&cpus)?)?, cpus);
        let (span, time) = (Span::from_micros(micros), Timestamp(micros));
        prop_assert_eq!(span.to_string().parse(), Ok(span));
        prop_assert_eq!(time.to_string().parse(), Ok(time));
    }

    #[test]
    fn junk_never_panics_and_is_refused_on_one_line(
        text in "([0-9]{0,45}\\.?[0-9]{0,45} ?(ms|s|y|M|GiB|µs|é|İ|\n)?){0,3}|(?s:.*)",
    ) {
        let errors = [
            text.parse::<Bytes>().err(),
            text.parse::<Cpus>().err(),
            text.parse::<Span>().err(),
            text.parse::<Timestamp>().err(),
            text.parse::<Signal>().err(),
        ];
        prop_assert!(errors.iter().flatten().all(|error| !error.to_string().contains('\n')));
    }
}
