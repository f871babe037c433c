//! Tenants' text stays text.

use heddle_proto::text;
use proptest::prelude::*;

#[test]
fn whatever_could_steer_a_terminal_is_spelled_out() {
    let hostile = "a\n\r\x1b[2J\u{9b}\u{202e}\u{2028}é日";
    assert_eq!(text::line(hostile), r"a\n\r\u{1b}[2J\u{9b}\u{202e}\u{2028}é日");
    assert_eq!(text::words([&b"a\xff"[..], b"bcdef", b"g"], 6), ["a\u{fffd}", "bc…"]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_line_has_no_controls_and_is_safe_to_escape_again(given in "(?s:.*)") {
        let line = text::line(&given);
        prop_assert!(!line.contains(char::is_control));
        prop_assert_eq!(text::line(&line), line);
    }

    #[test]
    fn only_long_text_is_shortened(given in "(?s:.*)", limit in 1..40usize) {
        let (short, length) = (text::shorten(&given, limit), given.chars().count());
        prop_assert_eq!(short.chars().count(), length.min(limit));
        let whole_or_marked = if length <= limit { short == given } else { short.ends_with('…') };
        prop_assert!(whole_or_marked);
    }
}
