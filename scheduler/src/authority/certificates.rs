//! The scheduler's side of TLS: its own certificate, and whose it believes.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use heddle_proto::{
    Timestamp,
    trust::{self, Address, Certificate, Holder, pem},
};
use rcgen::{CertificateSigningRequestParams, KeyPair};
use rustls::{
    CertificateError, RootCertStore, ServerConfig,
    client::verify_server_cert_signed_by_trust_anchor,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
};

use super::{
    AuthorityError, AuthoritySettings,
    issuer::{self, Issuer},
    lock,
    possession::Possession,
};
use crate::Config;

pub struct Certificates {
    dir: PathBuf,
    settings: AuthoritySettings,
    /// Where clients are told to connect.
    pub servers: Vec<Address>,
    current: Mutex<Arc<Material>>,
}

/// All that follows from one reading of the files.
pub struct Material {
    files: Files,
    issuer: Option<Issuer>,
    verifier: Arc<dyn ClientCertVerifier>,
    own: Certificate,
    pub tls: Arc<ServerConfig>,
    /// The authorities that clients are to trust.
    pub authority_pem: String,
    /// That of the authority which signed the scheduler's certificate.
    pub fingerprint: String,
}

#[derive(Clone, PartialEq)]
struct Files {
    /// The certificate and key of the cluster's own authority.
    issuer: Option<(String, String)>,
    trusted: Option<String>,
    /// A certificate and key that the site gave the scheduler.
    given: Option<(String, String)>,
}

impl Certificates {
    pub fn open(config: &Config) -> Result<Self, AuthorityError> {
        let (dir, servers) = (config.state_dir.join(issuer::DIR), advertised(config)?);
        let files = Files::read(&dir, &config.authority)?;
        let current =
            Mutex::new(Material::new(files, &servers, config.authority.lifetime.0)?.into());
        Ok(Self { dir, settings: config.authority.clone(), servers, current })
    }

    pub fn current(&self) -> Arc<Material> {
        lock(&self.current).clone()
    }

    /// Takes up changed files, and renews the scheduler's certificate when that is due. After an
    /// error, what was in use stays so.
    pub fn refresh(&self) -> Result<(), AuthorityError> {
        let (old, files) = (self.current(), Files::read(&self.dir, &self.settings)?);
        if files != old.files || (files.given.is_none() && old.own.renew_at() <= Timestamp::now()) {
            let new = Material::new(files, &self.servers, self.settings.lifetime.0)?;
            tracing::info!(expires = %new.own.expires, "the scheduler's certificate was renewed");
            *lock(&self.current) = new.into();
        }
        Ok(())
    }
}

fn advertised(config: &Config) -> io::Result<Vec<Address>> {
    let Some(listen) = config.listen.filter(|_| config.advertise.0.is_empty()) else {
        return Ok(config.advertise.0.clone());
    };
    let host = match listen.ip() {
        any if any.is_unspecified() => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        one => one.to_string(),
    };
    Ok(vec![Address::Tcp { host, port: listen.port() }])
}

impl Files {
    fn read(dir: &Path, settings: &AuthoritySettings) -> Result<Self, AuthorityError> {
        let pair = |certificate: &PathBuf, key: &PathBuf| {
            pem::certificates(certificate).and(pem::key(key))?;
            io::Result::Ok((pem::read(certificate)?, pem::read(key)?))
        };
        let own = Some(dir.join(issuer::CERTIFICATE)).filter(|path| path.exists());
        let given = settings.certificate.as_ref();
        if own.is_none() && (given.is_none() || settings.trusted.is_none()) {
            return Err(AuthorityError::Missing(dir.into()));
        }
        let trusted = settings.trusted.as_ref();
        Ok(Self {
            issuer: own.map(|path| pair(&path, &dir.join(issuer::KEY))).transpose()?,
            trusted: trusted
                .map(|path| pem::certificates(path).and(pem::read(path)))
                .transpose()?,
            given: given
                .map(|path| pair(path, settings.key.as_ref().unwrap_or(path)))
                .transpose()?,
        })
    }
}

fn unusable(why: impl ToString) -> AuthorityError {
    AuthorityError::Unusable(why.to_string())
}

/// The certificates in `text`, without any key that shares their file.
fn certificates_in(text: &str) -> impl Iterator<Item = String> {
    let pieces = text.split("-----BEGIN CERTIFICATE-----").skip(1);
    let bodies = pieces.filter_map(|piece| Some(piece.split_once("-----END")?.0));
    bodies.map(|body| format!("-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----\n"))
}

fn roots<'a>(anchors: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(anchors.into_iter().cloned());
    roots
}

impl Material {
    fn new(files: Files, servers: &[Address], lifetime: Duration) -> Result<Self, AuthorityError> {
        let issuer = files.issuer.as_ref().map(|(certificate, key)| Issuer::new(certificate, key));
        let issuer = issuer.transpose()?;
        // Whatever stands above a site's intermediate is not trusted for that alone.
        let ours = files.issuer.iter().flat_map(|(text, _)| certificates_in(text).take(1));
        let theirs = files.trusted.iter().flat_map(|text| certificates_in(text));
        let authority_pem: String = ours.chain(theirs).collect();
        let anchors = pem::parse_certificates(&authority_pem).unwrap_or_default();

        let (chain, key) = match &files.given {
            Some(given) => given.clone(),
            None => own(issuer.as_ref().ok_or(AuthorityError::CannotIssue)?, servers, lifetime)?,
        };
        let mut chain = pem::parse_certificates(&chain).ok_or_else(|| unusable("it is damaged"))?;
        let own = Certificate::parse(&chain[0]).map_err(unusable)?;
        if own.holder != Holder::Scheduler {
            return Err(unusable(format!("it is that of {}", own.holder)));
        }
        // A joining node has only the fingerprint, so it is shown the authority too.
        let anchor = signer_of(&chain, &anchors)?;
        chain.push(anchor.clone());

        let verifier = WebPkiClientVerifier::builder_with_provider(
            roots(&anchors).into(),
            trust::cryptography(),
        );
        let verifier = verifier.build().map_err(unusable)?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(unusable)?;
        let mut tls = ServerConfig::builder_with_provider(trust::cryptography())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(unusable)?
            .with_client_cert_verifier(Arc::new(Possession(verifier.clone())))
            .with_single_cert(chain, key)
            .map_err(unusable)?;
        tls.alpn_protocols = vec![b"h2".into()];
        tls.send_tls13_tickets = 0;
        let fingerprint = trust::fingerprint(anchor);
        Ok(Self { files, issuer, verifier, own, tls: tls.into(), authority_pem, fingerprint })
    }

    pub fn can_issue(&self) -> bool {
        self.issuer.is_some()
    }

    /// A certificate, in PEM and as read, for the key in a request. Nothing else in it is used.
    pub fn issue(
        &self,
        holder: &Holder,
        request_pem: &str,
        lifetime: Duration,
    ) -> Result<(String, Certificate), AuthorityError> {
        let issuer = self.issuer.as_ref().ok_or(AuthorityError::CannotIssue)?;
        let request = CertificateSigningRequestParams::from_pem(request_pem);
        let key = request.map_err(AuthorityError::Request)?.public_key;
        let signed = issuer.issue(holder, &key, &[], lifetime)?;
        Ok((signed.pem(), Certificate::parse(signed.der()).map_err(unusable)?))
    }

    /// Judges the chain that a client showed, having proved that it holds the first one's key.
    pub fn verify(
        &self,
        own: &CertificateDer,
        above: &[CertificateDer],
    ) -> Result<Certificate, String> {
        let why = match self.verifier.verify_client_cert(own, above, UnixTime::now()) {
            Ok(_) => match Certificate::parse(own) {
                Ok(certificate) => return Ok(certificate),
                Err(error) => error.to_string(),
            },
            Err(error) => in_plain_words(&error),
        };
        Err(format!("your certificate is refused: {why}"))
    }
}

fn in_plain_words(error: &rustls::Error) -> String {
    use CertificateError::{BadSignature, Expired, ExpiredContext, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "it has expired".into()
        }
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "it is not from this cluster's authority".into()
        }
        other => other.to_string(),
    }
}

/// A certificate and key for the scheduler, which never leave its memory.
fn own(
    issuer: &Issuer,
    servers: &[Address],
    lifetime: Duration,
) -> Result<(String, String), rcgen::Error> {
    let hosts = servers.iter().filter_map(|server| match server {
        Address::Tcp { host, .. } => Some(host.clone()),
        Address::Unix(_) => None,
    });
    let hosts: Vec<_> = hosts.chain(["localhost".into()]).collect();
    let key = KeyPair::generate()?;
    Ok((issuer.issue(&Holder::Scheduler, &key, &hosts, lifetime)?.pem(), key.serialize_pem()))
}

fn signer_of<'a>(
    chain: &[CertificateDer],
    anchors: &'a [CertificateDer<'static>],
) -> Result<&'a CertificateDer<'static>, AuthorityError> {
    let own = ParsedCertificate::try_from(&chain[0]).map_err(unusable)?;
    let algorithms = trust::cryptography().signature_verification_algorithms.all;
    let verify = |roots| {
        verify_server_cert_signed_by_trust_anchor(
            &own,
            &roots,
            &chain[1..],
            UnixTime::now(),
            algorithms,
        )
    };
    verify(roots(anchors)).map_err(|error| unusable(in_plain_words(&error)))?;
    let signer = anchors.iter().find(|&anchor| verify(roots([anchor])).is_ok());
    signer.ok_or_else(|| unusable("no trusted authority signed it"))
}
