//! Sound inputs, for mutations to start from.

use std::{fs, path::Path};

use heddle_proto::{
    audit::{Head, Sealed},
    trust::{fingerprint, token::SigningKey},
    v1::{self, submit_request::Kind},
};
use prost::Message;
use tar::EntryType;

pub type Seeds = Vec<Vec<u8>>;

pub fn texts(texts: &[&str]) -> Seeds {
    texts.iter().map(|&text| text.into()).collect()
}

fn read(path: &str) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// Paths are from the top of the checkout.
pub fn files(paths: &[&str]) -> Seeds {
    paths.iter().copied().map(read).collect()
}

/// CBOR is kept as JSON, so that it can be read and mended.
pub fn cbor(kind: &str) -> Seeds {
    let all: serde_json::Value =
        serde_json::from_slice(&read("fuzz/seeds/cbor.json")).expect("it is JSON");
    let encode = |value| {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes).map(|()| bytes).expect("JSON fits in CBOR")
    };
    all[kind].as_array().expect("each kind has a list").iter().map(encode).collect()
}

/// The example less its comments, and one that sets what the example leaves out.
pub fn settings(reader: &str) -> Seeds {
    let example = String::from_utf8(read(&format!("configs/{reader}.toml"))).expect("it is text");
    let lines = example.split_inclusive('\n').filter(|line| !line.starts_with(['#', '\n']));
    vec![lines.collect::<String>().into(), read(&format!("fuzz/seeds/{reader}.toml"))]
}

pub fn hadoop() -> Seeds {
    let names = "yarn-site.xml capacity-scheduler.xml fair-scheduler.xml tez-site.xml container-executor.cfg";
    names.split(' ').map(|name| read(&format!("import/tests/files/{name}"))).collect()
}

pub fn command_lines() -> Seeds {
    texts(&[
        "run --mem 1G --cpus 0.5 --timeout 5m --env A=b --file a#b --secret s=f -- true",
        "map --array 1-9:2 --output *.txt -- echo {}",
        "why last --json",
    ])
}

pub fn signer() -> (SigningKey, v1::Claims) {
    (SigningKey::new(7, &[1; 32]), v1::Claims { key: 7, expires_micros: 9, ..Default::default() })
}

pub fn tokens() -> Seeds {
    let (key, claims) = signer();
    vec![key.sign(claims).into()]
}

fn spec() -> v1::ContainerSpec {
    let resource = |name: &str, url: String| v1::LocalResource {
        name: name.into(),
        url,
        r#type: v1::ResourceType::Pattern.into(),
        pattern: "a/.*".into(),
        ..Default::default()
    };
    v1::ContainerSpec {
        command: vec!["echo".into(), "{}".into()],
        environment: vec![v1::Variable { name: "A".into(), value: "b".into() }],
        local_resources: vec![
            resource("a", "https://example.org/a%20b.jar?c=d".into()),
            resource("b", format!("upload:///{}/b.jar", fingerprint(b""))),
        ],
        credentials: vec![v1::Credential {
            prefix: "https://example.org".into(),
            authorization: "Bearer a".into(),
            ..Default::default()
        }],
        outputs: vec!["out/**/*.{a,b}".into()],
        ..Default::default()
    }
}

pub fn specs() -> Seeds {
    vec![spec().encode_to_vec()]
}

pub fn submissions() -> Seeds {
    let vertex =
        |name: &str| v1::Vertex { name: name.into(), spec: Some(spec()), ..Default::default() };
    let kind = v1::EdgeKind::OneToOne.into();
    let graph = v1::JobOptions {
        vertices: vec![vertex("a"), vertex("b")],
        edges: vec![v1::Edge { from: "a".into(), to: "b".into(), kind }],
        ..Default::default()
    };
    let plain = v1::SubmitRequest {
        view_acl: vec!["@lab".into()],
        spec: Some(spec()),
        ..Default::default()
    };
    let graph = v1::SubmitRequest { kind: Some(Kind::Job(graph)), ..Default::default() };
    vec![plain.encode_to_vec(), graph.encode_to_vec()]
}

pub fn added_tasks() -> Seeds {
    let files = vec![v1::InlineFile { name: "a".into(), data: "b".into(), executable: true }];
    let tasks = vec![v1::Task { item: "item".into(), files, ..Default::default() }; 4];
    vec![v1::AddTasksRequest { first_index: 1, tasks, ..Default::default() }.encode_to_vec()]
}

pub fn results() -> Seeds {
    let end = Some(v1::TaskEnd { value: "value".into(), ..Default::default() });
    vec![v1::TaskResult { end, ..Default::default() }.encode_length_delimited_to_vec().repeat(2)]
}

pub fn frames() -> Seeds {
    let counted = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let frame = |fields: &str| {
        counted(&fields.split(' ').flat_map(|it| counted(it.as_bytes())).collect::<Vec<_>>())
    };
    vec![
        ["ready version 1", "progress fraction 0.5", "done ok 1 value a cached 0"]
            .map(frame)
            .concat(),
    ]
}

/// Each member is a kind, a path, and its content or what it links to.
fn pack(members: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, path, rest) in members {
        let (mut header, content) =
            (tar::Header::new_gnu(), if kind.is_file() { rest } else { "" });
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        match kind {
            EntryType::Symlink | EntryType::Link => archive.append_link(&mut header, path, rest),
            _ => archive.append_data(&mut header, path, content.as_bytes()),
        }
        .expect("a member can be packed");
    }
    archive.into_inner().expect("an archive can be ended")
}

pub fn tar(has_hard_link: bool) -> Vec<u8> {
    let members = [
        (EntryType::Directory, "a", ""),
        (EntryType::Symlink, "a/b", "../a"),
        (EntryType::Regular, "a/c/d", "text"),
        (EntryType::Link, "e", "a/c/d"),
    ];
    pack(&members[..3 + usize::from(has_hard_link)])
}

pub fn backup() -> Seeds {
    let sums = format!("{}  store.redb\n", fingerprint(b"store"));
    vec![pack(&[
        (EntryType::Regular, "store.redb", "store"),
        (EntryType::Regular, "SHA256SUMS", &sums),
    ])]
}

pub fn segment() -> Seeds {
    let record = serde_json::from_slice(&read("fuzz/seeds/record.json")).expect("it is a record");
    let first = Sealed::new(record, &Head::default(), 1);
    let second = Sealed::new(first.record.clone(), &first.head(), 1);
    let index = r#"{"1":["application_1_0001","application_9_0009"]}"#;
    vec![format!("{index}\n{}\n{}\n", first.line, second.line).into()]
}
