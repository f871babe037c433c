use std::fs;

use super::*;

fn settings(text: &str) -> Settings {
    toml::from_str(text).unwrap()
}

#[test]
fn beyond_loopback_nothing_is_served_without_tls_and_a_credential() {
    let extras = ["certificate = 'c'\nkey = 'k'", "token_file = 't'", "client_authority = 'a'"];
    for (address, is_loopback) in [
        ("127.0.0.1:9", true),
        ("[::1]:9", true),
        ("[::ffff:127.0.0.1]:9", true),
        ("0.0.0.0:9", false),
        ("[::]:9", false),
        ("192.0.2.1:9", false),
    ] {
        for choice in 0..8 {
            let [tls, token, authority] = [0, 1, 2].map(|bit| choice >> bit & 1 == 1);
            let chosen = (0..3).filter(|bit| choice >> bit & 1 == 1).map(|bit| extras[bit]);
            let text = format!("listen = '{address}'\n{}", chosen.collect::<Vec<_>>().join("\n"));
            let is_sound = (tls || !authority) && (is_loopback || tls && (token || authority));
            assert_eq!(settings(&text).fault().is_none(), is_sound, "{text}");
        }
    }
    assert!(settings("listen = '0.0.0.0:9'").open().is_err());
}

#[test]
fn only_the_token_is_admitted_however_its_file_was_saved() {
    const TOKEN: &str = "0123456789abcdef";
    let file = tempfile::NamedTempFile::new().unwrap();
    let open = |content: &str| {
        fs::write(file.path(), content).unwrap();
        settings(&format!("listen = '127.0.0.1:9'\ntoken_file = {:?}", file.path())).open()
    };
    for content in [TOKEN.into(), format!("{TOKEN}\n"), format!("\u{feff}{TOKEN} \r\n\r\n")] {
        let endpoint = open(&content).unwrap();
        assert!(endpoint.admits(&format!("Bearer {TOKEN}")));
        assert!(endpoint.admits(&format!("bearer  {TOKEN}")));
        for wrong in ["", "Bearer ", TOKEN, "Basic 0123456789abcdef", "Bearer 0123456789abcde"] {
            assert!(!endpoint.admits(wrong), "{wrong}");
        }
    }
    for content in ["", "\n", "short", "0123456789 abcdef"] {
        assert!(open(content).err().unwrap().to_string().contains("one word of 16"));
    }
}

#[test]
fn a_sheet_is_written_as_prometheus_reads_it() {
    let (mut sheet, waits) = (Sheet::default(), durations(0.1, 3));
    waits.observe(0.25);
    sheet.counter("ends", "Ends.", 3);
    sheet.gauges("size", "Size.", ["queue"], [(["a\"\n".into()], 1.5)]);
    sheet.histograms("wait_seconds", "Waits.", [], [([], waits)]);
    let text = sheet.to_string();
    for line in [
        "# TYPE heddle_ends_total counter",
        "heddle_ends_total 3",
        r#"heddle_size{queue="a\"\n"} 1.5"#,
        r#"heddle_wait_seconds_bucket{le="0.1"} 0"#,
        r#"heddle_wait_seconds_bucket{le="0.3"} 1"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in\n{text}");
    }
}
