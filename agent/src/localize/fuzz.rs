//! The part of [`crate::fuzz`] that needs the cache's insides.

use std::{fs::File, io::Cursor, os::fd::AsFd, path::Path, sync::Arc};

use heddle_proto::{Bytes, v1};
use prost::Message;

use super::{
    Request,
    integrity::{Stamp, Survey},
    order::Order,
    source::credentials::redact,
    store::Record,
    unpack::{Format, Limits, Tree},
};
use crate::dirs::Disk;

/// The tree is within its limits, and the disk holds just what its digest says.
pub fn archive(name: &str, input: &[u8], folder: &Path) -> Option<()> {
    let (name, limits) = (name.as_ref(), Limits { size: Bytes::mib(1), entries: 200 });
    let base = || File::open(folder).expect("the folder exists");
    let mut tree = Tree::new(base(), name, limits, Arc::default());
    let format = Format::of(v1::ResourceType::Archive, name, "").ok()?;
    format.unpack(Box::new(Cursor::new(input.to_vec())), &mut tree).ok()?;
    let digest = tree.seal().ok()?;
    assert!(digest.bytes <= limits.size.0 && digest.entries <= limits.entries + 1);
    let survey = Survey::of(base().as_fd(), name, &mut |_| {}).expect("the tree can be read");
    assert_eq!(survey.check(&digest, &Stamp::default()), Ok(()));
    Some(())
}

pub fn cache_record(input: &[u8]) -> Option<()> {
    let record = Record::decode(input)?;
    assert_eq!(Record::decode(&record.encode().ok()?), Some(record));
    Some(())
}

/// Whatever the URL, its copy has the name of one file, and its query is never shown.
pub fn resource(input: &[u8]) -> Option<()> {
    let spec = v1::ContainerSpec::decode(input).ok()?;
    let resource = spec.local_resources.first()?;
    assert!(!redact(&resource.url).contains(['?', '\n']));
    let request = Request {
        container: "container_1_0001_01_000001".parse().ok()?,
        user: "alice".parse().ok()?,
        disk: Disk(0),
        resources: &spec.local_resources,
        credentials: &spec.credentials,
    };
    let Order { name, .. } = Order::new(&request, resource).ok()?;
    assert_eq!(Path::new(&name).file_name(), Some(&*name));
    Some(())
}
