//! The life of certificates and tokens, and what ACLs give.

use heddle_proto::{
    Timestamp,
    trust::{self, Anchor, RELAYED_USER, Tls, token},
    v1::{self, claims, revoke_request::What, scheduler_client::SchedulerClient},
};
use tonic::Code;

use crate::harness::{Node, Site, Wire, enroll, job, submit, until, who, wire};

fn code<T>(outcome: Result<T, tonic::Status>) -> Code {
    outcome.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn a_join_token_serves_a_fleet_but_takes_no_name_and_undoes_no_revocation() {
    let site = Site::start("").await;
    let invitation = site.invite(false).await;
    assert_eq!(invitation.servers, [site.address.to_string()]);
    assert_eq!(
        heddle_scheduler::init_authority(&site.config()).unwrap(),
        invitation.authority_sha256
    );
    let pinned = async |pin: String| {
        trust::dial(&site.address, &Tls { anchor: Some(Anchor::Pinned(pin)), identity: None }).await
    };
    assert!(pinned("0".repeat(64)).await.unwrap_err().why.contains("not from this cluster's"));
    let bearer = format!("Bearer {}", invitation.token);
    let joiner = wire(
        &pinned(invitation.authority_sha256).await.unwrap(),
        &[(trust::AUTHORIZATION, &bearer)],
    );

    let [key, other_key] = [(); 2].map(|()| trust::new_key().unwrap());
    let first = site.holding(&enroll(&joiner, "a", &key).await.unwrap()).await;
    let mut node = Node::join(&first, "a").await.unwrap();
    enroll(&joiner, "a", &key).await.unwrap();
    enroll(&joiner, "b", &other_key).await.unwrap();
    assert_eq!(code(enroll(&joiner, "a", &other_key).await), Code::AlreadyExists);
    let local = wire(&trust::dial(&site.socket(), &Tls::default()).await.unwrap(), &[]);
    assert_eq!(code(Node::join(&local, "a").await), Code::PermissionDenied);

    // A launch bears a token that the node can check.
    let alice = site.bearing(&site.token("alice").await).await;
    submit(&alice, v1::SubmitRequest { kind: None, ..job() }).await;
    let launch = node.launch().await;
    let claims =
        token::verify(&launch.token, &node.welcome.keys.clone().unwrap().keys, Timestamp::now());
    let Some(claims::Kind::Container(claim)) = claims.unwrap().kind else {
        panic!("of the wrong kind")
    };
    assert_eq!((claim.container, &*claim.user, &*claim.node), (launch.container, "alice", "a"));

    // Revocation cuts the stream, and takes a renewed certificate with it.
    let renewed = site.holding(&enroll(&first, "", &other_key).await.unwrap()).await;
    site.revoke(What::Node("a".into())).await;
    assert!(node.hear().await.unwrap_err().message().contains("revoked"));
    node.says.closed().await;
    assert_eq!(code(enroll(&renewed, "a", &key).await), Code::Unauthenticated);
    assert_eq!(code(enroll(&joiner, "a", &key).await), Code::PermissionDenied);
    Node::join(&site.holding(&site.enrolled("a", false).await).await, "a").await.unwrap();

    site.revoke(What::Serial(invitation.serial)).await;
    assert_eq!(code(enroll(&joiner, "c", &key).await), Code::Unauthenticated);
    let acts = site.acts().await;
    assert!(acts.iter().any(|act| act.method == "Revoke" && act.detail == "revoked node a"));
}

#[tokio::test]
async fn the_scheduler_renews_its_certificate_and_cuts_a_node_that_does_not() {
    let site = Site::start("[authority]\nlifetime = '3s'").await;
    let node = site.holding(&site.enrolled("a", false).await).await;
    let mut node = Node::join(&node, "a").await.unwrap();
    assert!(node.hear().await.unwrap_err().message().contains("expired"));
    // The scheduler's first certificate is older than that, so is now refused too.
    let ended = Timestamp::now();
    until(async || (Timestamp::now().since(ended).as_secs() > 0).then_some(())).await;
    assert_eq!(who(&site.bearing(&site.token("alice").await).await).await.unwrap(), "user alice");
}

#[tokio::test]
async fn acls_and_offices_give_what_they_say_and_a_reload_changes_them() {
    let settings = "[queues.default]\nadminister = ['quinn']";
    let site = Site::start(settings).await;
    let user = async |name| site.bearing(&site.token(name).await).await;
    let (view_acl, modify_acl) = (vec!["vera".into(), "@root".into()], vec!["moe".into()]);
    let target =
        submit(&user("alice").await, v1::SubmitRequest { view_acl, modify_acl, ..job() }).await;
    let rights = async |wire: Wire| {
        let (mut client, target) = (SchedulerClient::new(wire), target.clone());
        let view = client.explain(v1::ExplainRequest { target: target.clone() }).await;
        let add = client.add_tasks(v1::AddTasksRequest { target, ..Default::default() }).await;
        [code(view), code(add)].map(|code| code != Code::PermissionDenied)
    };
    for (name, view, add) in [
        ("vera", true, false),
        ("root", true, false),
        ("alice", true, true),
        ("moe", true, false),
        ("quinn", true, false),
        ("ada", false, false),
    ] {
        assert_eq!(rights(user(name).await).await, [view, add], "{name}");
    }
    let gateway = site.dial(Some(&site.enrolled("g", true).await)).await;
    assert_eq!(rights(wire(&gateway, &[(RELAYED_USER, "alice")])).await, [true, true]);
    assert_eq!(rights(wire(&gateway, &[(RELAYED_USER, "quinn")])).await, [false, false]);

    site.configure(&format!("administrators = ['ada']\n{settings}"));
    site.admin().await.reload(v1::ReloadRequest {}).await.unwrap();
    assert_eq!(rights(user("ada").await).await, [true, true]);
    let as_root = v1::SubmitRequest { user: "root".into(), ..job() };
    assert_eq!(
        code(SchedulerClient::new(user("ada").await).submit(as_root).await),
        Code::PermissionDenied
    );

    let kill = v1::KillRequest { target: target.clone(), reason: String::new() };
    assert_eq!(
        code(SchedulerClient::new(user("vera").await).kill(kill.clone()).await),
        Code::PermissionDenied
    );
    let cancel = v1::CancelTasksRequest { target: target.clone(), indexes: Vec::new() };
    SchedulerClient::new(user("moe").await).cancel_tasks(cancel).await.unwrap();
    SchedulerClient::new(user("quinn").await).kill(kill).await.unwrap();
    let last = site.acts().await.pop().unwrap();
    assert_eq!((&*last.caller, &*last.method, last.refused), ("user quinn", "Kill", false));
}
