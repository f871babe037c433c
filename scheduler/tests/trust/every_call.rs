//! Every method in the service definitions is called by everyone who should not get through.
//! A method that is new must therefore refuse them, or be listed here as open.

use heddle_proto::{
    trust::{self, RELAYED_CONTAINER, RELAYED_USER, Tls},
    v1::{self, revoke_request::What, scheduler_client::SchedulerClient},
};
use prost::{
    Message,
    bytes::{Buf, BufMut},
};
use prost_types::FileDescriptorSet;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::harness::{Node, PATIENCE, Site, Wire, job, register, spec, submit, until, who, wire};

/// They tell nothing of any user.
const FOR_ALL: [&str; 3] = ["Check", "Watch", "ServerReflectionInfo"];
/// They tell only of the cluster, or of the caller's own.
const FOR_CLIENTS: [&str; 6] =
    ["ListApplications", "ListContainers", "ListNodes", "ListQueues", "Fit", "GetCluster"];

/// Sends bytes as they are, and ignores what comes back.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, to: &mut EncodeBuf) -> Result<(), Status> {
        to.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf) -> Result<Option<()>, Status> {
        from.advance(from.remaining());
        Ok(Some(()))
    }
}

/// The path of each method.
fn methods() -> Vec<String> {
    let sets = [
        v1::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut paths = Vec::new();
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
        // Agents serve that one.
        for service in file.service.iter().filter(|service| service.name() != "Shuffle") {
            let path = |method: &str| format!("/{}.{}/{method}", file.package(), service.name());
            paths.extend(service.method.iter().map(|method| path(method.name())));
        }
    }
    paths
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// Alice's job, and her master with its container on node `a`.
#[derive(Clone)]
struct Victim {
    job: String,
    master: String,
    launch: v1::Launch,
}

impl Victim {
    /// A request that reaches for what is hers, or that node's.
    fn request(&self, method: &str) -> Vec<u8> {
        // A string is encoded as a message with only that, in field 1.
        let (user, container) = (String::from("alice"), self.launch.container.clone());
        match method {
            "Submit" => v1::SubmitRequest { user, ..job() }.encode_to_vec(),
            "ListRecords" => {
                let filter =
                    v1::RecordFilter { user, application: self.job.clone(), ..Default::default() };
                v1::ListRecordsRequest { filter: Some(filter), ..Default::default() }
                    .encode_to_vec()
            }
            "ReportUsage" => v1::ReportUsageRequest { user, ..Default::default() }.encode_to_vec(),
            "ManageCache" => {
                let action = v1::CacheAction::List.into();
                let command = Some(v1::CacheCommand { action, user, ids: Vec::new() });
                v1::ManageCacheRequest { node: "a".into(), command }.encode_to_vec()
            }
            "ReadLog" => {
                let (target, name) = (container, "stdout".into());
                v1::ReadLogRequest { target, name, ..Default::default() }.encode_to_vec()
            }
            "StartContainer" => {
                let token = self.launch.token.clone();
                v1::StartContainerRequest { container, token, spec: Some(spec()) }.encode_to_vec()
            }
            "RegisterMaster" | "Allocate" | "FinishApplication" => self.master.encode_to_vec(),
            "StopContainer" | "Download" | "Deposit" => container.encode_to_vec(),
            "Join" => register("a").encode_to_vec(),
            "Enroll" => String::from("a").encode_to_vec(),
            "ServerReflectionInfo" | "Check" | "Watch" | "Upload" | "SignIn" => Vec::new(),
            _ if FOR_CLIENTS.contains(&method) => Vec::new(),
            _ => self.job.encode_to_vec(),
        }
    }

    async fn call(&self, wire: &Wire, path: &str) -> Result<(), Status> {
        let mut grpc = Grpc::new(wire.clone());
        grpc.ready().await.unwrap();
        let request = Request::new(self.request(name(path)));
        let mut answers =
            grpc.server_streaming(request, path.parse().unwrap(), Raw).await?.into_inner();
        answers.message().await.map(drop)
    }

    /// Expects `refusal` from every method but the `open` ones. Returns how often it came.
    async fn attempt(&self, caller: &str, wire: &Wire, refusal: Code, open: &[&str]) -> u64 {
        let mut refusals = 0;
        for path in methods() {
            let outcome = tokio::time::timeout(PATIENCE, self.call(wire, &path)).await;
            let outcome = outcome.unwrap_or_else(|_| panic!("{path} kept {caller} waiting"));
            let code = outcome.as_ref().map_or_else(Status::code, |()| Code::Ok);
            if open.contains(&name(&path)) {
                let is_served = matches!(code, Code::Ok | Code::InvalidArgument);
                assert!(is_served, "{path} gave {caller} {outcome:?}");
            } else {
                assert_eq!(code, refusal, "{path} gave {caller} {outcome:?}");
                refusals += 1;
            }
        }
        refusals
    }
}

fn altered(token: &str, claims_of: &str) -> String {
    format!("{}.{}", claims_of.split_once('.').unwrap().0, token.split_once('.').unwrap().1)
}

#[tokio::test]
async fn every_call_refuses_and_audits_whoever_has_no_right_to_it() {
    let site =
        Site::start("administrators = ['ada']\nnode_timeout = '10m'\nweb.listen = '127.0.0.1:0'")
            .await;
    let stranger = Site::start("").await;
    let short_certificate = site.certificate("ada", 1).await;
    let a = site.dial(Some(&site.enrolled("a", false).await)).await;
    let b = site.dial(Some(&site.enrolled("b", false).await)).await;
    let gateway = site.dial(Some(&site.enrolled("g", true).await)).await;
    let mut node = Node::join(&wire(&a, &[]), "a").await.unwrap();

    let (alices, mallorys) = (site.token("alice").await, site.token("mallory").await);
    let (alice, mallory) = (site.bearing(&alices).await, site.bearing(&mallorys).await);
    let kind = Some(v1::submit_request::Kind::Master(v1::MasterOptions::default()));
    let master = v1::SubmitRequest { kind, ..job() };
    let victim = Victim {
        job: submit(&alice, job()).await,
        master: submit(&alice, master.clone()).await,
        launch: node.launch().await,
    };
    submit(&mallory, master).await;
    let mallorys_container = node.launch().await.container;

    // Each of these would be an administrator's, or the owner's, if it held.
    let spent = site.credential("ada", 0, String::new()).await;
    assert_eq!(who(&site.bearing(&spent.token).await).await.unwrap(), "administrator ada");
    site.revoke(What::Serial(spent.serial)).await;
    let revoked = site.certificate("eve", 0).await;
    site.revoke(What::User("eve".into())).await;
    until(async || who(&site.holding(&short_certificate).await).await.err()).await;
    let nobodies = [
        ("no identity", wire(&site.dial(None).await, &[])),
        ("a bare claim", wire(&site.dial(None).await, &[(RELAYED_USER, "ada")])),
        ("no real token", site.bearing("ada").await),
        (
            "an expired token",
            site.bearing(&site.credential("ada", 1, String::new()).await.token).await,
        ),
        ("an altered token", site.bearing(&altered(&mallorys, &alices)).await),
        ("a token replayed after revocation", site.bearing(&spent.token).await),
        ("a token replayed from another cluster", site.bearing(&stranger.token("ada").await).await),
        ("a token replayed from a launch", site.bearing(&victim.launch.token).await),
        ("a revoked certificate", site.holding(&revoked).await),
        (
            "another cluster's certificate",
            site.holding(&stranger.certificate("ada", 0).await).await,
        ),
    ];
    let mut refusals = 0;
    for (caller, wire) in &nobodies {
        refusals += victim.attempt(caller, wire, Code::Unauthenticated, &[]).await;
    }
    let is_expired = |status: &Status| status.message().ends_with("it has expired");
    let expired = until(async || {
        let wire = site.holding(&short_certificate).await;
        who(&wire).await.err().filter(is_expired).map(|_| wire)
    });
    victim.attempt("an expired certificate", &expired.await, Code::Unauthenticated, &[]).await;
    let before = count_refusals(&site).await;
    assert!(before > refusals);

    let for_clients = [&FOR_ALL[..], &FOR_CLIENTS].concat();
    let for_users = [&for_clients[..], &["Upload", "ReserveApplication", "SignIn"]].concat();
    let for_joiners = [&FOR_ALL[..], &["Enroll"]].concat();
    let inside = |user, container| [(RELAYED_USER, user), (RELAYED_CONTAINER, container)];
    let certified = site.dial(Some(&site.certificate("mallory", 0).await)).await;
    let others: [(_, _, &[&str]); 14] = [
        ("another user's token", mallory.clone(), &for_users),
        ("another user's certificate", wire(&certified, &[]), &for_users),
        ("another user on a gateway", wire(&gateway, &[(RELAYED_USER, "mallory")]), &for_users),
        ("an administrator on a gateway", wire(&gateway, &[(RELAYED_USER, "ada")]), &for_users),
        ("another's container", wire(&a, &inside("mallory", &*mallorys_container)), &for_clients),
        ("a join token", site.bearing(&site.invite(true).await.token).await, &for_joiners),
        ("another node", wire(&b, &[]), &FOR_ALL),
        ("a user who vouches", wire(&certified, &[(RELAYED_USER, "alice")]), &[]),
        ("a plain node that vouches", wire(&b, &[(RELAYED_USER, "alice")]), &[]),
        (
            "a container from another node",
            wire(&b, &inside("alice", &*victim.launch.container)),
            &[],
        ),
        (
            "a container from another node, with no user",
            wire(&b, &[(RELAYED_CONTAINER, &*victim.launch.container)]),
            &[],
        ),
        (
            "another's container, with no user",
            wire(&a, &[(RELAYED_CONTAINER, &*mallorys_container)]),
            &for_clients,
        ),
        ("a uid that has no account", wire(&a, &inside("100000", &*victim.launch.container)), &[]),
        (
            "a container of another user",
            wire(&a, &inside("mallory", &*victim.launch.container)),
            &[],
        ),
    ];
    let mut refusals = 0;
    for (caller, wire, open) in &others {
        refusals += victim.attempt(caller, wire, Code::PermissionDenied, open).await;
    }
    // Only root can be another uid.
    if nix::unistd::geteuid().is_root() {
        refusals += attempt_as_another_uid(&site, victim.clone(), for_users, alices.clone()).await;
    }
    assert_eq!(count_refusals(&site).await - before, refusals);
    assert!(!format!("{:?}", site.acts().await).contains(&alices));

    // Nothing came of any of it, and those who have the right get through.
    let listed = async |wire: &Wire| {
        let all = v1::ListApplicationsRequest::default();
        let listed = SchedulerClient::new(wire.clone()).list_applications(all).await.unwrap();
        let mut ids: Vec<_> =
            listed.into_inner().applications.into_iter().map(|it| it.id).collect();
        ids.sort();
        ids
    };
    let own = wire(&a, &inside("alice", &*victim.launch.container));
    assert_eq!(listed(&alice).await, [victim.job.clone(), victim.master.clone()]);
    assert_eq!(listed(&own).await, [victim.master.as_str()]);
    assert_eq!(listed(&mallory).await.len(), 1);
    victim.call(&own, "/heddle.v1.Masters/RegisterMaster").await.unwrap();
    victim.call(&alice, "/heddle.v1.Scheduler/Explain").await.unwrap();
    let unheard = victim.call(&alice, "/heddle.v1.Scheduler/Unheard").await;
    assert_eq!(unheard.unwrap_err().code(), Code::Unimplemented);
}

async fn count_refusals(site: &Site) -> u64 {
    site.acts().await.iter().filter(|act| act.refused).map(|act| 1 + act.repeats).sum()
}

/// On the socket, neither a token nor a claim outweighs the kernel's word.
async fn attempt_as_another_uid(
    site: &Site,
    victim: Victim,
    open: Vec<&'static str>,
    token: String,
) -> u64 {
    let (socket, (done, refusals)) = (site.socket(), tokio::sync::oneshot::channel());
    std::thread::spawn(move || {
        let uid = rustix::thread::Uid::from_raw(3_999_999);
        rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        done.send(runtime.block_on(async {
            let channel = trust::dial(&socket, &Tls::default()).await.unwrap();
            let bearer = format!("Bearer {token}");
            let wire = wire(&channel, &[(trust::AUTHORIZATION, &bearer), (RELAYED_USER, "alice")]);
            victim.attempt("another uid", &wire, Code::PermissionDenied, &open).await
        }))
    });
    refusals.await.unwrap()
}
