//! Files that are not imported.

use heddle_import::Status::Unsupported;

use super::{attempt, import, properties};

#[track_caller]
fn refused(files: &[impl AsRef<[u8]>], phrase: &str) {
    let error = attempt(1, files).unwrap_err().to_string();
    assert!(error.contains(phrase), "{error}");
}

fn including(names: &[&str]) -> String {
    let includes: String = names.iter().map(|name| format!("<include href='{name}'/>")).collect();
    format!("<configuration>{includes}</configuration>")
}

fn with_entities(entities: &str, value: &str) -> [String; 1] {
    [format!("<!DOCTYPE configuration [{entities}]>{}", properties(&format!("a={value}")))]
}

#[test]
fn other_files_are_named() {
    for other in ["", "<project/>", "log4j.rootLogger=INFO", "\0\x01"] {
        refused(&[other], "holds neither");
    }
    refused(&["<configuration>\n<property></configuration>"], "at 2:");
}

#[test]
fn an_external_entity_is_never_read() {
    let [site] = with_entities("<!ENTITY outside SYSTEM '1'>", "&outside;");
    refused(&[&*site, "64"], "external entities are never read");
}

#[test]
fn entities_cannot_multiply() {
    let level = |n: usize| format!("<!ENTITY e{} '{}'>", n + 1, format!("&e{n};").repeat(10));
    let nested = format!("<!ENTITY e0 'ha'>{}", (0..9).map(level).collect::<String>());
    refused(&with_entities(&nested, "&e9;"), "entity reference loop");
    let long = format!("<!ENTITY e '{}'>", "a".repeat(10_000));
    refused(&with_entities(&long, &"&e;".repeat(10_000)), "entities could expand");
}

#[test]
fn includes_end() {
    refused(&[including(&["1"]), including(&["./0"])], "cycle");
    refused(&[including(&["absent"])], "cannot include");
    refused(&[including(&["."])], "no plain file");
    let doubling = (1..=20).map(|next| including(&[&*next.to_string(); 2]));
    refused(&doubling.chain([including(&[])]).collect::<Vec<_>>(), "1000 files");
}

#[test]
fn size_depth_and_width_are_bounded() {
    refused(&[vec![b' '; 17 << 20]], "bytes for all files");
    refused(&["<configuration>".repeat(20_000) + &"</configuration>".repeat(20_000)], "levels");
    let attributes: String = (0..1000).map(|n| format!(" a{n}=''")).collect();
    refused(&[format!("<configuration{attributes}/>")], "attributes");
    let names: String = (0..10_001).map(|n| format!("q{n},")).collect();
    refused(&[properties(&format!("cs.root.queues={names}"))], "10000 queues");
}

#[test]
fn substitution_is_bounded() {
    let long = format!("nm.local-dirs={}\nb={}", "${b}".repeat(19), "b".repeat(1 << 20));
    import(&[properties(&long)]).lists("local-dirs", Unsupported, "substitution has made");
}
