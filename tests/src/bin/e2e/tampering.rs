//! Audit files that were edited, cut or torn.

use std::fs;
use std::path::PathBuf;

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Mode};
use sha2::{Digest, Sha256};

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(any_edit_fails_verify, ["failures", "successes"]).host_only(),
        case!(a_torn_tail_is_survived).host_only(),
    ]
}

fn chain_file(cluster: &Cluster, chain: &str) -> PathBuf {
    let files = host::entries(cluster.node_dir().join("audit"));
    files
        .into_iter()
        .find(|file| file.file_name().unwrap().to_string_lossy().starts_with(chain))
        .unwrap()
}

/// Gives a line the hash that fits its content, as a careful forger would.
fn reseal(line: &str) -> String {
    let (body, _) = line.rsplit_once(r#","hash":""#).unwrap();
    format!("{body},\"hash\":\"{:x}\"}}\n", Sha256::digest(body))
}

fn any_edit_fails_verify(chain: &str) {
    let cluster = Cluster::start(Mode::Root);
    let count = scaled(4, 3);
    for _ in 0..count {
        cluster.run(if chain == "failures" { "-- false" } else { "-- true" });
    }
    let file = chain_file(&cluster, chain);
    let original = fs::read_to_string(&file).unwrap();
    let lines: Vec<_> = original.split_inclusive('\n').map(String::from).collect();
    assert_eq!((lines.len(), &reseal(&lines[0])), (count, &lines[0]));

    let edits: [fn(&mut Vec<String>, usize); _] = [
        |lines, at| lines[at] = lines[at].replace("nobody", "daemon"),
        |lines, at| lines[at] = reseal(&lines[at].replace("nobody", "daemon")),
        |lines, at| drop(lines.remove(at)),
        |lines, at| lines.truncate(at),
        |lines, at| lines.swap(at, if at == 0 { 1 } else { at - 1 }),
    ];
    for (kind, edit) in edits.iter().enumerate() {
        for at in 0..count {
            let mut edited = lines.clone();
            edit(&mut edited, at);
            fs::write(&file, edited.concat()).unwrap();
            let verdict = cluster.heddle("audit verify");
            assert_eq!(verdict.code, Some(1), "edit {kind} of line {at}\n{verdict}");
            verdict.mentions(&["node-1", chain]);
            if kind == 0 {
                let text = (verdict.out() + &verdict.err()).replace("node-1", "");
                let mut numbers = text.split(|c: char| !c.is_ascii_digit());
                assert!(
                    numbers.any(|n| n == (at + 1).to_string()),
                    "record {} is not named\n{verdict}",
                    at + 1
                );
                cluster
                    .heddle(&format!("audit verify --state-dir {}", cluster.node_dir().display()))
                    .exits(1);
            }
        }
    }
    fs::write(&file, original).unwrap();
    cluster.heddle("audit verify").exits(0);
}

fn a_torn_tail_is_survived() {
    let cluster = Cluster::start(Mode::Root);
    let first = cluster.run("-- false").record;
    cluster.heddle("local stop").exits(0);
    let file = chain_file(&cluster, "failures");
    let whole = fs::read(&file).unwrap();
    fs::write(&file, [&whole[..], &whole[..whole.len() / 2]].concat()).unwrap();

    cluster.start_daemons();
    let second = cluster.run("-- false").record;
    second.assert(serde_json::json!({"sequence": 2, "previous": first.text("/hash")}));
    cluster.heddle("audit verify").exits(0);
    assert_eq!(
        cluster.records(&format!("--state-dir {}", cluster.node_dir().display())),
        [first, second]
    );
}
