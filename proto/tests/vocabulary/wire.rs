//! The `.proto` files are their own reference.

use std::{collections::HashSet, fs};

use protox::prost_reflect::DescriptorPool;

/// The name and source path of everything that a pool declares, by file.
fn declarations(pool: &DescriptorPool) -> Vec<(String, String, Vec<i32>)> {
    let mut all = Vec::new();
    macro_rules! add {
        ($items:expr) => {
            all.extend($items.map(|item| {
                (item.parent_file().name().into(), item.full_name().into(), item.path().into())
            }))
        };
    }
    // The compiler makes up a message for the entries of each map.
    let written = || pool.all_messages().filter(|message| !message.is_map_entry());
    add!(written());
    add!(pool.all_enums());
    add!(pool.services());
    for message in written() {
        add!(message.fields());
    }
    for values in pool.all_enums() {
        add!(values.values());
    }
    for service in pool.services() {
        add!(service.methods());
    }
    all
}

#[test]
fn every_message_field_enum_value_and_rpc_has_a_comment() {
    let files = fs::read_dir("heddle/v1").unwrap().map(|entry| entry.unwrap().path());
    let set = protox::compile(files, ["."]).unwrap();
    let mut commented = HashSet::new();
    for file in &set.file {
        let locations = file.source_code_info.iter().flat_map(|info| &info.location);
        let with_comment = locations.filter(|at| !at.leading_comments().trim().is_empty());
        commented.extend(with_comment.map(|at| (file.name().to_owned(), at.path.clone())));
    }
    let all = declarations(&DescriptorPool::from_file_descriptor_set(set).unwrap());
    assert!(all.iter().any(|(_, name, _)| name == "heddle.v1.Scheduler.Submit"));
    for (file, name, path) in all {
        assert!(commented.contains(&(file, path)), "{name} has no comment");
    }
}
