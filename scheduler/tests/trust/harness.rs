//! A scheduler on loopback, and ways to be anyone towards it.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread,
    time::Duration,
};

use heddle_proto::{
    Bytes, Cpus, Resources,
    daemon::config::{Kind, Source},
    trust::{self, Address, Anchor, Identity, Tls},
    v1::{
        self, administration_client::AdministrationClient, enrollment_client::EnrollmentClient,
        node_link_client::NodeLinkClient, node_message::Kind as Says, revoke_request::What,
        scheduler_client::SchedulerClient, scheduler_message::Kind as Hears,
    },
};
use heddle_scheduler::Config;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{
    Request, Status, Streaming,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// Metadata that goes with every call.
#[derive(Clone)]
pub struct Metadata(Vec<(&'static str, String)>);

impl Interceptor for Metadata {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (key, value) in &self.0 {
            request.metadata_mut().append(*key, value.parse().unwrap());
        }
        Ok(request)
    }
}

pub type Wire = InterceptedService<Channel, Metadata>;

pub fn wire(channel: &Channel, metadata: &[(&'static str, &str)]) -> Wire {
    let metadata = metadata.iter().map(|(key, value)| (*key, value.to_string())).collect();
    InterceptedService::new(channel.clone(), Metadata(metadata))
}

pub async fn until<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let found = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, found).await.expect("it never came about")
}

pub struct Site {
    pub dir: TempDir,
    pub address: Address,
}

impl Site {
    pub fn new(settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o711)).unwrap();
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let site = Self { dir, address: free.to_string().parse().unwrap() };
        site.configure(settings);
        site
    }

    /// With an authority of its own, and running.
    pub async fn start(settings: &str) -> Self {
        let site = Self::new(settings);
        heddle_scheduler::init_authority(&site.config()).unwrap();
        site.run().await
    }

    /// `DIR` in the settings stands for the site's directory.
    pub fn configure(&self, settings: &str) {
        let all = format!(
            "state_dir = 'DIR/state'\nsocket = 'DIR/s'\nlisten = '{}'\n{settings}",
            self.address
        );
        self.write("scheduler.toml", &all.replace("DIR", self.dir.path().to_str().unwrap()));
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        trust::pem::write(&path, text, 0o600).unwrap();
        path
    }

    pub fn source(&self) -> Source {
        Source::new(Kind::Scheduler, Some(self.dir.path().join("scheduler.toml")))
    }

    pub fn config(&self) -> Config {
        self.source().load().unwrap()
    }

    /// It runs until the tests end.
    pub async fn run(self) -> Self {
        let source = self.source();
        thread::spawn(move || heddle_scheduler::run(&source, crate::web::pages()).unwrap());
        until(async || trust::dial(&self.socket(), &Tls::default()).await.ok()).await;
        self
    }

    pub fn socket(&self) -> Address {
        Address::Unix(self.dir.path().join("s"))
    }

    pub async fn admin(&self) -> AdministrationClient<Channel> {
        AdministrationClient::new(trust::dial(&self.socket(), &Tls::default()).await.unwrap())
    }

    /// Shows the certificate and key in `pem`, if there is any.
    pub async fn dial(&self, pem: Option<&str>) -> Channel {
        static FILES: AtomicU32 = AtomicU32::new(0);
        let file = pem.map(|pem| self.write(&FILES.fetch_add(1, Relaxed).to_string(), pem));
        let identity = file.map(|file| Identity { certificate: file.clone(), key: file });
        let trusted = self.config().authority.trusted;
        let anchor = trusted.unwrap_or_else(|| self.dir.path().join("state/authority/ca.pem"));
        trust::dial(&self.address, &Tls { anchor: Some(Anchor::File(anchor)), identity })
            .await
            .unwrap()
    }

    pub async fn holding(&self, pem: &str) -> Wire {
        wire(&self.dial(Some(pem)).await, &[])
    }

    pub async fn bearing(&self, token: &str) -> Wire {
        wire(&self.dial(None).await, &[(trust::AUTHORIZATION, &format!("Bearer {token}"))])
    }

    pub async fn credential(
        &self,
        user: &str,
        micros: u64,
        request_pem: String,
    ) -> v1::IssueCredentialResponse {
        let request =
            v1::IssueCredentialRequest { user: user.into(), lifetime_micros: micros, request_pem };
        self.admin().await.issue_credential(request).await.unwrap().into_inner()
    }

    pub async fn token(&self, user: &str) -> String {
        self.credential(user, 0, String::new()).await.token
    }

    /// A certificate and its key.
    pub async fn certificate(&self, user: &str, micros: u64) -> String {
        let key = trust::new_key().unwrap();
        self.credential(user, micros, trust::request(&key).unwrap()).await.certificate_pem + &key
    }

    pub async fn invite(&self, gateway: bool) -> v1::InviteResponse {
        let request = v1::InviteRequest { lifetime_micros: 0, gateway };
        self.admin().await.invite(request).await.unwrap().into_inner()
    }

    /// A new node's certificate and key.
    pub async fn enrolled(&self, node: &str, gateway: bool) -> String {
        let joiner = self.bearing(&self.invite(gateway).await.token).await;
        enroll(&joiner, node, &trust::new_key().unwrap()).await.unwrap()
    }

    pub async fn revoke(&self, what: What) {
        self.admin().await.revoke(v1::RevokeRequest { what: Some(what) }).await.unwrap();
    }

    pub async fn acts(&self) -> Vec<v1::Act> {
        let acts = self.admin().await.list_acts(v1::ListActsRequest::default()).await.unwrap();
        acts.into_inner().collect::<Result<_, _>>().await.unwrap()
    }
}

pub async fn enroll(wire: &Wire, node: &str, key: &str) -> Result<String, Status> {
    let request =
        v1::EnrollRequest { node: node.into(), request_pem: trust::request(key).unwrap() };
    Ok(EnrollmentClient::new(wire.clone()).enroll(request).await?.into_inner().certificate_pem
        + key)
}

/// Whom the scheduler takes the caller for.
pub async fn who(wire: &Wire) -> Result<String, Status> {
    let cluster = SchedulerClient::new(wire.clone()).get_cluster(v1::GetClusterRequest {}).await?;
    Ok(cluster.into_inner().caller)
}

pub fn spec() -> v1::ContainerSpec {
    let resources = Some(Resources { memory: Bytes::mib(256), cpus: Cpus::whole(1) }.into());
    v1::ContainerSpec { command: vec!["/bin/true".into()], resources, ..Default::default() }
}

pub fn job() -> v1::SubmitRequest {
    let kind = Some(v1::submit_request::Kind::Job(v1::JobOptions::default()));
    v1::SubmitRequest { spec: Some(spec()), kind, ..Default::default() }
}

pub async fn submit(wire: &Wire, request: v1::SubmitRequest) -> String {
    SchedulerClient::new(wire.clone()).submit(request).await.unwrap().into_inner().application
}

pub fn register(name: &str) -> v1::NodeMessage {
    let register = v1::Register {
        name: name.into(),
        capacity: Some(Resources { memory: Bytes::gib(64), cpus: Cpus::whole(64) }.into()),
        protocol: v1::PROTOCOL,
        ..Default::default()
    };
    v1::NodeMessage { kind: Some(Says::Register(register)) }
}

pub struct Node {
    pub says: mpsc::Sender<v1::NodeMessage>,
    hears: Streaming<v1::SchedulerMessage>,
    pub welcome: v1::Welcome,
}

impl Node {
    pub async fn join(wire: &Wire, name: &str) -> Result<Self, Status> {
        let (says, said) = mpsc::channel(8);
        says.send(register(name)).await.unwrap();
        let hears = NodeLinkClient::new(wire.clone()).join(ReceiverStream::new(said)).await?;
        let mut node = Self { says, hears: hears.into_inner(), welcome: v1::Welcome::default() };
        let Hears::Welcome(welcome) = node.hear().await? else { panic!("expected a welcome") };
        let kind = Some(Says::Inventory(v1::Inventory::default()));
        node.says.send(v1::NodeMessage { kind }).await.unwrap();
        Ok(Self { welcome, ..node })
    }

    pub async fn hear(&mut self) -> Result<Hears, Status> {
        let message = tokio::time::timeout(PATIENCE, self.hears.message()).await.unwrap();
        Ok(message?.unwrap().kind.unwrap())
    }

    pub async fn launch(&mut self) -> v1::Launch {
        loop {
            if let Hears::Launch(launch) = self.hear().await.unwrap() {
                return launch;
            }
        }
    }
}
