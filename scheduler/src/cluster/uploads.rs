//! Which uploads the live applications, started containers and waiting tasks name.

use std::collections::BTreeMap;

use heddle_proto::{ContainerId, NodeName, UserName, resource::upload_in, v1};

use super::Cluster;

/// How often each is named, by submitter and SHA-256.
#[derive(Debug, Default, PartialEq)]
pub struct Uploads(BTreeMap<(UserName, String), usize>);

pub fn uploads_in(resources: &[v1::LocalResource]) -> impl Iterator<Item = &str> {
    resources.iter().filter_map(|resource| upload_in(&resource.url))
}

impl Uploads {
    pub fn hold(&mut self, submitter: &UserName, resources: &[v1::LocalResource]) {
        for sha256 in uploads_in(resources) {
            *self.0.entry((submitter.clone(), sha256.into())).or_default() += 1;
        }
    }

    pub fn release(&mut self, submitter: &UserName, resources: &[v1::LocalResource]) {
        for sha256 in uploads_in(resources) {
            let key = (submitter.clone(), sha256.into());
            if let Some(count @ 2..) = self.0.remove(&key) {
                self.0.insert(key, count - 1);
            }
        }
    }
}

impl Cluster {
    pub fn needs_upload(&self, submitter: &UserName, sha256: &str) -> bool {
        self.uploads.0.contains_key(&(submitter.clone(), sha256.into()))
    }

    /// Whose upload this is, if the node may download it for the container. A warm one may have
    /// any that its submitter's live work names, since it goes from task to task and job to job.
    pub fn uploader(&self, node: &NodeName, id: ContainerId, sha256: &str) -> Option<&UserName> {
        let container = self.container(id).filter(|container| container.node() == node)?;
        let submitter = &self.application(container.owner())?.request.submitter;
        let resources = &self.spec_of(container)?.local_resources;
        let is_named = uploads_in(resources).any(|named| named == sha256)
            || (container.is_warm() && self.needs_upload(submitter, sha256));
        is_named.then_some(submitter)
    }
}
