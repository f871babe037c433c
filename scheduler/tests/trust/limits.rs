//! One caller's excess is its own trouble.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use heddle_proto::v1::{self, revoke_request::What, scheduler_client::SchedulerClient};
use tokio::net::TcpStream;
use tonic::Code;

use crate::harness::{Site, job, submit, until, who};

#[tokio::test]
async fn a_user_is_slowed_past_the_rate_and_refused_past_the_open_calls() {
    let site = Site::start("[limits]\ncalls_per_second = 4\nmax_calls = 12").await;
    let alice = site.bearing(&site.token("alice").await).await;
    let start = Instant::now();
    try_join_all((0..10).map(|_| who(&alice))).await.unwrap();
    assert!(start.elapsed() >= Duration::from_millis(500));

    site.configure("[limits]\nmax_calls = 2");
    site.admin().await.reload(v1::ReloadRequest {}).await.unwrap();
    let bob = site.bearing(&site.token("bob").await).await;
    let request =
        v1::WatchTasksRequest { target: submit(&bob, job()).await, skip: 0, follow: true };
    let watch = async || SchedulerClient::new(bob.clone()).watch_tasks(request.clone()).await.ok();
    let (first, mut second) = (until(watch).await, until(watch).await.into_inner());
    assert_eq!(who(&bob).await.unwrap_err().code(), Code::ResourceExhausted);
    who(&alice).await.unwrap();
    drop(first);
    until(async || who(&bob).await.ok()).await;

    site.revoke(What::User("bob".into())).await;
    let cut = until(async || second.message().await.err()).await;
    assert_eq!(cut.code(), Code::Unauthenticated);
    who(&site.bearing(&site.token("bob").await).await).await.unwrap();
}

#[tokio::test]
async fn silent_connections_hold_up_no_handshake_and_large_requests_all_pass() {
    let site = Site::start("").await;
    let silent = (0..100).map(|_| TcpStream::connect(site.address.to_string()));
    let _silent = try_join_all(silent).await.unwrap();
    let alice = site.bearing(&site.token("alice").await).await;
    let large = (0..40).map(|_| async {
        let request = v1::KillRequest { target: "last".into(), reason: "x".repeat(600 << 10) };
        SchedulerClient::new(alice.clone()).kill(request).await.unwrap_err().code()
    });
    assert_eq!(futures_util::future::join_all(large).await, [Code::InvalidArgument; 40]);
}
