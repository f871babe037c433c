//! `heddle.v1`. Names count as well as numbers, since programs are written against them.

use std::fs;

use heddle_compat::{Facts, surface};
use heddle_proto::v1::DESCRIPTORS;
use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind};

fn facts(pool: &DescriptorPool) -> Facts {
    let mut facts = Facts::new();
    for message in pool.all_messages().filter(|message| !message.is_map_entry()) {
        // Python imports it by its file's name.
        facts.insert(format!("{} in {}", message.full_name(), message.parent_file().name()));
        for field in message.fields() {
            facts.insert(format!("{} = {} {}", field.full_name(), field.number(), kind(&field)));
        }
    }
    for values in pool.all_enums() {
        facts.insert(format!("{} in {}", values.full_name(), values.parent_file().name()));
        let name = values.full_name();
        facts.extend(values.values().map(|it| format!("{name}.{} = {}", it.name(), it.number())));
    }
    for service in pool.services() {
        for method in service.methods() {
            let stream = |is| if is { "stream " } else { "" };
            let (input, output) = (method.input(), method.output());
            let input = format!("{}{}", stream(method.is_client_streaming()), input.name());
            let output = format!("{}{}", stream(method.is_server_streaming()), output.name());
            facts.insert(format!("{}({input}) returns {output}", method.full_name()));
        }
    }
    facts
}

fn kind(field: &FieldDescriptor) -> String {
    let name = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let (key, value) = (entry.map_entry_key_field(), entry.map_entry_value_field());
            format!("map<{}, {}>", kind(&key), kind(&value))
        }
        Kind::Message(message) => message.name().into(),
        Kind::Enum(values) => values.name().into(),
        scalar => format!("{scalar:?}"),
    };
    match field.containing_oneof() {
        Some(_) if field.field_descriptor_proto().proto3_optional() => format!("optional {name}"),
        Some(oneof) => format!("{name} in oneof {}", oneof.name()),
        None if field.is_list() => format!("repeated {name}"),
        None => name,
    }
}

#[test]
fn the_protocol_is_kept() {
    surface("wire", &facts(&DescriptorPool::decode(DESCRIPTORS).unwrap()));
}

#[test]
fn a_breach_of_the_protocol_is_found() {
    let original = "syntax = \"proto3\"; enum E { A = 0; B = 1; }
        message M { uint64 size = 1; map<string, bool> flags = 2; }
        service S { rpc Get(M) returns (M); }";
    let compile = |text: &str| {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a.proto"), text).unwrap();
        let files = protox::compile(["a.proto"], [dir.path()]).unwrap();
        facts(&DescriptorPool::from_file_descriptor_set(files).unwrap())
    };
    let edits = [
        ("size = 1;", "size = 1; E more = 3;", None),
        ("B = 1;", "B = 1; C = 2;", None),
        ("uint64 size = 1;", "", Some("M.size")),
        ("size", "length", Some("M.size")),
        ("size = 1", "size = 3", Some("M.size")),
        ("uint64", "int64", Some("M.size")),
        ("uint64", "optional uint64", Some("M.size")),
        ("uint64", "repeated uint64", Some("M.size")),
        ("uint64 size = 1;", "oneof kind { uint64 size = 1; }", Some("M.size")),
        ("bool", "bytes", Some("M.flags")),
        ("B = 1", "B = 2", Some("E.B")),
        ("returns (M)", "returns (stream M)", Some("S.Get")),
    ];
    super::try_edits(original, compile, &edits);
}
