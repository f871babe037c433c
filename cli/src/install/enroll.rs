//! Gets a node its certificate.

use std::fs;

use anyhow::{Context, Result};
use heddle_agent::IdentityFiles;
use heddle_proto::{
    NodeName, Timestamp,
    trust::{self, Address, Anchor, Certificate, Holder, Tls, fingerprint, pem},
    v1,
};
use tonic::Code;

use crate::{
    client::{Client, Destination},
    link::{Bearer, Credentials, Link, Refusal},
};

pub struct Applicant {
    pub name: NodeName,
    pub gateway: bool,
    pub files: IdentityFiles,
    pub schedulers: Vec<Address>,
    /// The fingerprint of the cluster's authority.
    pub pin: String,
}

impl Applicant {
    /// A node that has joined before renews its certificate, and needs no token.
    pub async fn enroll(&self, token: Option<&str>) -> Result<Certificate> {
        let token = token.context("a join token is needed: `heddle invite` makes one");
        if let Some(present) = self.present() {
            match self
                .ask(Credentials { tls: self.files.clone().tls(), ..Default::default() })
                .await
            {
                Err(error) if token.is_ok() && is_disowned(&error) => self.discard(&present)?,
                outcome => return outcome,
            }
        }
        let tls = Tls { anchor: Some(Anchor::Pinned(self.pin.clone())), identity: None };
        self.ask(Credentials { tls, bearer: Bearer::new(token?)? }).await
    }

    /// The certificate that it has, if that is from this cluster and for all that it wants to be.
    fn present(&self) -> Option<Certificate> {
        let authorities = pem::certificates(&self.files.authority).ok()?;
        authorities.iter().find(|authority| fingerprint(authority) == self.pin)?;
        Certificate::load(&self.files.certificate).ok().filter(|found| self.is_served_by(found))
    }

    pub fn is_served_by(&self, certificate: &Certificate) -> bool {
        matches!(
            &certificate.holder,
            Holder::Node { name, gateway } if *name == self.name && (*gateway || !self.gateway)
        )
    }

    /// One that is refused before its time was revoked, perhaps because its key had leaked.
    fn discard(&self, refused: &Certificate) -> Result<()> {
        if Timestamp::now() < refused.expires {
            fs::remove_file(&self.files.certificate)
                .and_then(|()| fs::remove_file(&self.files.key))
                .context("cannot remove the revoked certificate")?;
        }
        Ok(())
    }

    async fn ask(&self, credentials: Credentials) -> Result<Certificate> {
        let client =
            Client::open(Destination { addresses: self.schedulers.clone(), credentials }).await?;
        // The name is bound to the key, so that must be safe before the scheduler hears of it.
        if !self.files.key.exists() {
            pem::write(&self.files.key, &trust::new_key()?, 0o600)?;
        }
        let request_pem = trust::request(&pem::read(&self.files.key)?)?;
        let request = v1::EnrollRequest { node: self.name.to_string(), request_pem };
        let issued =
            client.call_on(Link::enrollment, async |stub| stub.enroll(request.clone()).await);
        Ok(self.files.install(&issued.await?)?)
    }
}

fn is_disowned(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.code == Code::Unauthenticated)
}
