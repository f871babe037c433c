//! Calls to etcd that go on until one of its members answers. Their callers set the deadline.

use std::{cell::Cell, path::PathBuf, time::Duration};

use etcd_client::{
    Certificate, Client, ConnectOptions, Error as Fault, Identity, TlsOptions, Txn, TxnResponse,
};
use heddle_proto::{text, trust::pem};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use super::{Trouble, settings::Failover};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const MAX_MESSAGE: usize = 64 << 20;

pub struct Etcd {
    members: Vec<(String, Client)>,
    /// Counts through the members, round and round, until one of them answers.
    turn: Cell<usize>,
    /// The turn at which one last did.
    answered: Cell<usize>,
    pub lease: Duration,
}

impl Etcd {
    /// It fails only for bad settings. Nothing is dialled yet.
    pub async fn new(settings: &Failover) -> Result<Self, Trouble> {
        let (lease, mut members) = (settings.lease.0, Vec::new());
        for url in &settings.etcd {
            let mut options = ConnectOptions::new()
                .with_require_leader(true)
                .with_connect_timeout(lease / 4)
                .with_keep_alive(lease, lease / 2);
            if url.starts_with("https:") {
                options = options.with_tls(tls(settings)?);
            }
            members.push((url.clone(), Client::connect([url], Some(options)).await?));
        }
        Ok(Self { members, turn: 0.into(), answered: 0.into(), lease })
    }

    /// It must be safe to repeat, and to arrive late.
    pub async fn txn(&self, txn: Txn) -> TxnResponse {
        let call = async |client: &Client| {
            client.kv_client().max_decoding_message_size(MAX_MESSAGE).txn(txn.clone()).await
        };
        self.insist(self.lease / 2, call).await
    }

    /// A new lease, and when it was asked for.
    pub async fn grant(&self) -> (i64, Instant) {
        let seconds = self.lease.as_secs_f64().ceil() as i64;
        let call = async |client: &Client| {
            let asked = Instant::now();
            client.lease_client().grant(seconds, None).await.map(|lease| (lease.id(), asked))
        };
        self.insist(self.lease / 4, call).await
    }

    /// Whether the lease still stood.
    pub async fn renew(&self, lease: i64) -> bool {
        let call = async |client: &Client| match client.lease_client().keep_alive(lease).await {
            Err(Fault::LeaseKeepAliveError(_)) => Ok(false),
            renewed => renewed.map(|_| true),
        };
        self.insist(self.lease / 4, call).await
    }

    pub async fn revoke(&self, lease: i64) {
        let call = async |client: &Client| match client.lease_client().revoke(lease).await {
            Err(Fault::GRpcStatus(status)) if status.code() == Code::NotFound => Ok(()),
            revoked => revoked.map(drop),
        };
        self.insist(self.lease / 4, call).await;
    }

    /// Drops the history of all keys, ours or not, before `revision`.
    pub async fn compact(&self, revision: i64) {
        let call = async |client: &Client| match client.kv_client().compact(revision, None).await {
            // That has been done already.
            Err(Fault::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(()),
            compacted => compacted.map(drop),
        };
        self.insist(self.lease / 2, call).await;
    }

    async fn insist<T>(
        &self,
        patience: Duration,
        call: impl AsyncFn(&Client) -> Result<T, Fault>,
    ) -> T {
        let mut complaints = vec![String::new(); self.members.len()];
        loop {
            let turn = self.turn.get();
            let index = turn % self.members.len();
            let (url, client) = &self.members[index];
            let why = match timeout(patience, call(client)).await {
                Ok(Ok(answer)) => {
                    if self.answered.get() < turn {
                        self.answered.set(turn);
                        tracing::info!("etcd answers at {url}");
                    }
                    return answer;
                }
                Ok(Err(fault)) => in_words(&fault),
                Err(_) => "it did not answer in time".into(),
            };
            if why != complaints[index] {
                tracing::warn!("cannot use etcd at {url}: {}", text::line(&why));
                complaints[index] = why;
            }
            // Of several calls that fail together, only the first moves on.
            self.turn.set(self.turn.get().max(turn + 1));
            sleep(RETRY_PAUSE).await;
        }
    }
}

fn in_words(fault: &Fault) -> String {
    let Fault::GRpcStatus(status) = fault else { return fault.to_string() };
    let causes = std::iter::successors(std::error::Error::source(status), |&cause| cause.source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}

fn tls(settings: &Failover) -> Result<TlsOptions, Trouble> {
    let certificates = |path: &PathBuf| pem::certificates(path).and_then(|_| pem::read(path));
    let mut tls = TlsOptions::new();
    if let Some(authority) = &settings.authority {
        tls = tls.ca_certificate(Certificate::from_pem(certificates(authority)?));
    }
    if let Some(certificate) = &settings.certificate {
        let key = settings.key.as_ref().unwrap_or(certificate);
        let key = pem::key(key).and_then(|_| pem::read(key))?;
        tls = tls.identity(Identity::from_pem(certificates(certificate)?, key));
    }
    Ok(tls)
}
