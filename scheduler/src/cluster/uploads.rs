//! Which uploads the live applications name.

use std::collections::BTreeMap;

use heddle_proto::{ApplicationId, ContainerId, v1};

use super::{Cluster, lifecycle::Live};

/// How often each is named, by submitter and SHA-256.
#[derive(Debug, Default, PartialEq)]
pub struct Uploads(BTreeMap<(u32, String), usize>);

/// The SHA-256 in an `upload:///<SHA-256>/<file name>`.
pub fn upload_in(url: &str) -> Option<&str> {
    Some(url.strip_prefix("upload:///")?.split_once('/')?.0)
}

pub fn uploads_in(spec: &v1::ContainerSpec) -> impl Iterator<Item = &str> {
    spec.local_resources.iter().filter_map(|resource| upload_in(&resource.url))
}

impl Uploads {
    pub fn hold(&mut self, submitter: u32, spec: &v1::ContainerSpec) {
        for sha256 in uploads_in(spec) {
            *self.0.entry((submitter, sha256.into())).or_default() += 1;
        }
    }

    pub fn release(&mut self, submitter: u32, spec: &v1::ContainerSpec) {
        for sha256 in uploads_in(spec) {
            let key = (submitter, sha256.into());
            if let Some(count @ 2..) = self.0.remove(&key) {
                self.0.insert(key, count - 1);
            }
        }
    }
}

impl Cluster {
    pub fn is_live(&self, application: ApplicationId) -> bool {
        self.applications.contains_key(&application)
    }

    pub fn needs_upload(&self, submitter: u32, sha256: &str) -> bool {
        self.uploads.0.contains_key(&(submitter, sha256.into()))
    }

    /// The submitter of a container that is on a node, if its resources name this upload.
    pub fn uploader(&self, container: ContainerId, sha256: &str) -> Option<u32> {
        let Live { application, spec } = self.applications.get(&container.application)?;
        let is_placed = application.container == container && application.placement.is_some();
        let names_it = uploads_in(spec).any(|named| named == sha256);
        (is_placed && names_it).then_some(application.request.submitter)
    }
}
