//! Where resources come from. Each source can say what version it has, and send that version.

pub mod credentials;
mod http;
mod local;
pub mod policy;
mod s3;
mod upload;
mod web;
mod webhdfs;

use std::{io::Read, sync::Arc};

use heddle_proto::{ContainerId, UserName, v1};
pub use local::Directory;
use policy::{Policy, Scheme};
use url::Url;
use web::{Bearer, Web};

use super::{
    config::FetchSettings,
    error::Failure,
    integrity::Version,
    pipe::{self, Inlet},
    transfer::Transfer,
    unpack::Limits,
};
use crate::{depot::Depot, tenant_files::TenantFiles};

/// A source, and the rights that it is approached with.
#[derive(Clone)]
pub struct Origin {
    pub url: Url,
    pub user: UserName,
    pub container: ContainerId,
    /// Anyone must be able to read it.
    pub public: bool,
    pub credential: Option<v1::Credential>,
}

/// Reading either blocks.
pub enum Opened {
    Bytes(Box<dyn Read + Send>),
    Directory(Directory),
}

pub struct Sources {
    settings: FetchSettings,
    limits: Limits,
    policy: Policy,
    web: Web,
    files: TenantFiles,
    depot: Depot,
}

impl Sources {
    pub fn new(settings: FetchSettings, limits: Limits, files: TenantFiles, depot: Depot) -> Self {
        Self {
            policy: Policy::new(&settings),
            web: Web::new(&settings),
            settings,
            limits,
            files,
            depot,
        }
    }

    /// Asks the source, with the requester's own rights, what it has now.
    pub async fn check(&self, origin: &Origin) -> Result<Version, Failure> {
        match self.policy.check_scheme(&origin.url)? {
            // The scheduler accepts a job only with uploads that its own user has made.
            Scheme::Upload => Ok(Version::default()),
            Scheme::File => local::check(&self.files, origin, self.limits).await,
            Scheme::Webhdfs => webhdfs::check(&self.web, origin).await,
            Scheme::Http | Scheme::Https | Scheme::S3 => {
                let (url, bearer) = self.address(origin)?;
                http::check(&self.web, &url, &bearer).await
            }
        }
    }

    /// Reading fails with [`Failure::Outdated`] if the source has moved on from `version`.
    pub async fn open(
        self: &Arc<Self>,
        origin: &Origin,
        version: &Version,
        transfer: &Transfer,
    ) -> Result<Opened, Failure> {
        if Scheme::of(&origin.url)? == Scheme::File {
            return local::open(&self.files, origin, version).await;
        }
        let (inlet, pipe) = pipe::pipe();
        let (sources, origin, version) = (Arc::clone(self), origin.clone(), version.clone());
        let abandoned = transfer.abandoned.clone();
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = sources.pour(&origin, &version, &inlet) => outcome,
                () = abandoned.cancelled() => return,
                () = inlet.closed() => return,
            };
            inlet.end(outcome).await;
        });
        Ok(Opened::Bytes(Box::new(pipe)))
    }

    async fn pour(&self, origin: &Origin, version: &Version, to: &Inlet) -> Result<(), Failure> {
        match Scheme::of(&origin.url)? {
            Scheme::Upload => {
                upload::pour(&self.depot, origin, self.settings.stall_timeout, to).await
            }
            Scheme::Webhdfs => webhdfs::pour(&self.web, origin, version, to).await,
            _ => {
                let (url, bearer) = self.address(origin)?;
                http::pour(&self.web, &url, &bearer, version, to).await
            }
        }
    }

    /// An object in S3 is read like any other URL, but for its address and its signature.
    fn address<'a>(&'a self, origin: &'a Origin) -> Result<(Url, Bearer<'a>), Failure> {
        let (s3, credential) = (&self.settings.s3, origin.credential.as_ref());
        if Scheme::of(&origin.url)? == Scheme::S3 {
            let keyed = credential.filter(|credential| !credential.access_key_id.is_empty());
            let bearer = keyed.map_or(Bearer::Nobody, |key| Bearer::S3 { key, region: &s3.region });
            return Ok((s3::locate(s3, &origin.url)?, bearer));
        }
        let header =
            credential.map(|one| one.authorization.as_str()).filter(|text| !text.is_empty());
        Ok((origin.url.clone(), header.map_or(Bearer::Nobody, Bearer::Header)))
    }
}
