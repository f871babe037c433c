//! Certificates from a site's own authority.

use std::fs;

use heddle_proto::trust::{self, Anchor, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::{Node, Site, until, who};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str, above: Option<&Authority>) -> Authority {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    match above {
        Some(above) => Authority::signed_by(params, key, above).unwrap(),
        None => Authority::self_signed(params, key).unwrap(),
    }
}

/// A certificate and its key.
fn issue(authority: &Authority, unit: &str, name: &str) -> String {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
    params.distinguished_name.push(DnType::CommonName, name);
    params.signed_by(&key, authority).unwrap().pem() + &key.serialize_pem()
}

#[test]
fn there_is_no_listening_without_an_authority() {
    let refusal = heddle_scheduler::run(&Site::new("").source(), axum::Router::new())
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("`listen` is set, but there is no authority"), "{refusal}");
}

#[tokio::test]
async fn a_sites_certificates_serve_by_their_role_and_are_read_again() {
    let site = Site::new("[authority]\ntrusted = 'DIR/ca.pem'\ncertificate = 'DIR/own.pem'");
    let (old, new) = (authority("old", None), authority("new", None));
    site.write("ca.pem", &old.pem().replace('\n', "\r\n"));
    site.write("own.pem", &issue(&old, "heddle-scheduler", "head"));
    let site = site.run().await;
    let calling = async |pem: String| who(&site.holding(&pem).await).await;
    assert_eq!(calling(issue(&old, "heddle-user", "alice")).await.unwrap(), "user alice");
    assert!(calling(issue(&old, "sales", "alice")).await.unwrap_err().message().contains("OU"));
    assert!(calling(issue(&old, "heddle-scheduler", "alice")).await.is_err());
    assert!(calling(issue(&new, "heddle-user", "alice")).await.is_err());
    Node::join(&site.holding(&issue(&old, "heddle-node", "a")).await, "a").await.unwrap();

    site.write("ca.pem", &(old.pem() + &new.pem()));
    site.write("own.pem", &issue(&new, "heddle-scheduler", "head"));
    let only_new =
        Tls { anchor: Some(Anchor::File(site.write("new.pem", &new.pem()))), identity: None };
    until(async || trust::dial(&site.address, &only_new).await.ok()).await;
    calling(issue(&new, "heddle-user", "alice")).await.unwrap();
}

#[tokio::test]
async fn a_sites_intermediate_can_be_the_clusters_authority_without_its_root() {
    let (site, root) = (Site::new(""), authority("root", None));
    let intermediate = authority("cluster", Some(&root));
    fs::create_dir_all(site.dir.path().join("state/authority")).unwrap();
    site.write("state/authority/ca.pem", &(intermediate.pem() + &root.pem()));
    site.write("state/authority/ca.key", &intermediate.key().serialize_pem());
    let site = site.run().await;
    Node::join(&site.holding(&site.enrolled("a", false).await).await, "a").await.unwrap();
    assert!(who(&site.holding(&issue(&root, "heddle-user", "alice")).await).await.is_err());
}

#[tokio::test]
async fn a_node_cannot_pose_as_the_scheduler() {
    let (site, root) = (Site::new(""), authority("root", None));
    let own = site.write("own.pem", &issue(&root, "heddle-node", "a"));
    let config = rustls::ServerConfig::builder_with_provider(trust::cryptography())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(trust::pem::certificates(&own).unwrap(), trust::pem::key(&own).unwrap());
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind(site.address.to_string()).await.unwrap();
    let tls = Tls { anchor: Some(Anchor::File(site.write("ca.pem", &root.pem()))), identity: None };
    let posing = async { acceptor.accept(listener.accept().await.unwrap().0).await };
    let (_, dialled) = tokio::join!(posing, trust::dial(&site.address, &tls));
    assert_eq!(dialled.unwrap_err().why, "its certificate lacks OU=heddle-scheduler");
}
