//! The cluster's own certificate authority.

use std::time::Duration;

use heddle_proto::{
    Timestamp,
    trust::{self, Certificate, Holder, pem},
};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};

use super::{AuthorityError, LONGEST_LIFETIME, new_serial, random};
use crate::{
    Config,
    state_dir::{AsOwner, private_dir},
};

/// Below `state_dir`.
pub const DIR: &str = "authority";
pub const CERTIFICATE: &str = "ca.pem";
pub const KEY: &str = "ca.key";

/// Makes the authority, unless there is one, and returns its fingerprint. The files get the owner
/// of `state_dir`.
pub fn init_authority(config: &Config) -> Result<String, AuthorityError> {
    let _rights = AsOwner::of(&config.state_dir)?;
    let dir = config.state_dir.join(DIR);
    let (certificate, key) = (dir.join(CERTIFICATE), dir.join(KEY));
    if !certificate.exists() {
        private_dir(&dir)?;
        if !key.exists() {
            pem::write(&key, &trust::new_key()?, 0o600)?;
        }
        let mut params = parameters(LONGEST_LIFETIME.0 * 3);
        let name = format!("Heddle authority {:08x}", u32::from_ne_bytes(random()));
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let signed = params.self_signed(&KeyPair::from_pem(&pem::read(&key)?)?)?;
        pem::write(&certificate, &signed.pem(), 0o644)?;
    }
    Ok(trust::fingerprint(&pem::certificates(&certificate)?[0]))
}

pub struct Issuer(rcgen::Issuer<'static, KeyPair>);

impl Issuer {
    pub fn new(certificate_pem: &str, key_pem: &str) -> Result<Self, rcgen::Error> {
        rcgen::Issuer::from_ca_cert_pem(certificate_pem, KeyPair::from_pem(key_pem)?).map(Self)
    }

    /// `hosts` are for clients that check a server by its name.
    pub fn issue(
        &self,
        holder: &Holder,
        key: &impl PublicKeyData,
        hosts: &[String],
        lifetime: Duration,
    ) -> Result<rcgen::Certificate, rcgen::Error> {
        let mut params = parameters(lifetime.min(LONGEST_LIFETIME.0));
        let (role, name) = holder.subject();
        params.distinguished_name.push(DnType::OrganizationalUnitName, role);
        params.distinguished_name.push(DnType::CommonName, name);
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match holder {
            Holder::Scheduler => ExtendedKeyUsagePurpose::ServerAuth,
            Holder::Node { .. } | Holder::User(_) => ExtendedKeyUsagePurpose::ClientAuth,
        }];
        params.signed_by(key, &self.0)
    }
}

fn parameters(lifetime: Duration) -> CertificateParams {
    let now = Timestamp::now();
    let date = |time: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + time.since(Timestamp(0));
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.not_before = date(now - Certificate::BACKDATING);
    // A certificate counts whole seconds.
    params.not_after = date(now + lifetime + Duration::from_secs(1));
    let serial = new_serial(now).number();
    params.serial_number = serial.map(|number| SerialNumber::from_slice(&number.to_be_bytes()));
    params
}
