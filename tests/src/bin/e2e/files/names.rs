//! Any name will do for a file, on its way in or out, as long as it is the only one.

use heddle_tests::fixtures::Site;
use heddle_tests::{Cluster, Mode, host};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::case::Case;

const NAMES: [&str; 9] = [
    "two words",
    "it's \"so\"",
    "100%",
    "%41",
    "a:b",
    "данные-数据-🧵",
    "no#1",
    r"back\slash",
    "$(x)?*&",
];

pub fn cases() -> Vec<Case> {
    vec![
        case!(odd_names_work).host_only(),
        case!(clashing_and_unsafe_names_are_refused).host_only(),
    ]
}

fn odd_names_work() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    cluster.share("plain", "plain", 0o644);
    let quote = |word: &str| shlex::try_quote(word).unwrap().into_owned();
    for name in NAMES {
        cluster.share(name, name, 0o644);
        site.publish(name, name);
        let escaped = name.replace('\\', r"\\").replace('#', r"\#");
        let encoded = utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
        for (resource, content) in [
            (escaped.clone(), name),
            (format!("plain#{escaped}"), "plain"),
            (format!("file://{}{encoded}", cluster.shared("").display()), name),
            (site.url(&encoded), name),
        ] {
            let job = format!("--file {} -- cat {}", quote(&resource), quote(name));
            assert_eq!(cluster.stdout(&job), content, "{resource}");
        }
    }

    let names = NAMES.map(quote).join(" ");
    let script = r#"for name; do printf %s "$name" >"$name"; done"#;
    cluster.run(&format!("--output * --output-dir out -- sh -c '{script}' - {names}")).exited(0);
    assert_eq!(NAMES.map(|name| host::read(cluster.shared("out").join(name))), NAMES);
}

fn clashing_and_unsafe_names_are_refused() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("data", "", 0o644);
    cluster.share("lib.tar", [0; 1024], 0o644);
    for (options, culprit) in [
        ("--file data --file file://$SHARED/data", "data"),
        ("--file data#twin --archive lib.tar#twin", "twin"),
        ("--file data#../up", "../up"),
        ("--file data#..", ".."),
        ("--file data#tmp", "tmp"),
        ("--file data#launch_container.sh", "launch_container.sh"),
        ("--file data##colour=red", "colour"),
        ("--file data##sha256=abc", "sha"),
        ("--file gopher://127.0.0.1/data", "gopher"),
    ] {
        cluster.heddle(&format!("run {options} -- echo started")).refuses(culprit);
    }
}
