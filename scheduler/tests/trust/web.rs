//! A sign-in to the web port is worth what the call that made it was, and no more.

use axum::{Router, routing::get};
use heddle_proto::{
    Viewer,
    trust::RELAYED_USER,
    v1::{self, revoke_request::What, scheduler_client::SchedulerClient},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;

use crate::harness::{Site, Wire, who, wire};

/// One page, which says who its viewer is taken for.
pub fn pages() -> Router {
    let caller =
        async |viewer: Viewer| match viewer.scheduler().get_cluster(v1::GetClusterRequest {}).await
        {
            Ok(cluster) => cluster.into_inner().caller,
            Err(status) => format!("{:?}", status.code()),
        };
    Router::new().route("/", get(caller))
}

async fn sign_in(wire: Wire, token: bool) -> v1::SignInResponse {
    SchedulerClient::new(wire).sign_in(v1::SignInRequest { token }).await.unwrap().into_inner()
}

async fn viewer(v1::SignInResponse { url, secret, .. }: &v1::SignInResponse) -> String {
    let host = url.strip_prefix("http://").unwrap();
    let request =
        format!("GET / HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {secret}\r\n\r\n");
    let (mut stream, mut answer) = (TcpStream::connect(host).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

#[tokio::test]
async fn a_sign_in_has_its_makers_rights_and_ends_with_their_credential() {
    let site = Site::start("administrators = ['ada']\nweb.listen = '127.0.0.1:0'").await;
    let credential = site.credential("ada", 0, String::new()).await;
    let ada = site.bearing(&credential.token).await;
    let gateway = site.dial(Some(&site.enrolled("g", true).await)).await;
    let direct = sign_in(ada.clone(), true).await;
    let relayed = sign_in(wire(&gateway, &[(RELAYED_USER, "ada")]), true).await;
    assert_eq!(viewer(&direct).await, "administrator ada");
    assert_eq!(viewer(&relayed).await, "user ada");
    assert_eq!(viewer(&sign_in(ada, false).await).await, "Unauthenticated");
    let elsewhere = who(&site.bearing(&direct.secret).await).await;
    assert_eq!(elsewhere.unwrap_err().code(), Code::Unauthenticated);

    site.revoke(What::Serial(credential.serial)).await;
    assert_eq!(viewer(&direct).await, "Unauthenticated");
    assert_eq!(viewer(&relayed).await, "user ada");
    site.revoke(What::Node("g".into())).await;
    assert_eq!(viewer(&relayed).await, "Unauthenticated");
}
