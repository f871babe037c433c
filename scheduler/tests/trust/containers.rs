//! Live containers are listed only to those who may see their application.

use heddle_proto::v1::{self, scheduler_client::SchedulerClient};

use crate::harness::{Node, Site, job, submit, wire};

#[tokio::test]
async fn containers_are_listed_and_counted_under_the_callers_acls() {
    let site = Site::start("administrators = ['ada']\nnode_timeout = '10m'").await;
    let a = site.dial(Some(&site.enrolled("a", false).await)).await;
    let mut node = Node::join(&wire(&a, &[]), "a").await.unwrap();
    let alice = site.bearing(&site.token("alice").await).await;
    for view_acl in [vec![], vec!["bob".into()]] {
        submit(&alice, v1::SubmitRequest { kind: None, view_acl, ..job() }).await;
        node.launch().await;
    }
    for (user, visible) in [("ada", 2), ("alice", 2), ("bob", 1), ("mallory", 0)] {
        let mut client = SchedulerClient::new(site.bearing(&site.token(user).await).await);
        let request = v1::ListContainersRequest { limit: 1, measure: true, ..Default::default() };
        let listed = client.list_containers(request).await.unwrap().into_inner();
        assert_eq!(
            (listed.total, listed.containers.len() as u64),
            (visible, visible.min(1)),
            "{user}"
        );
    }
}
