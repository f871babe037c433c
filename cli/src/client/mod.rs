//! Calls to the scheduler that outlast a broken connection.

mod address;
mod records;
mod target;
mod task_results;

use std::{
    cell::{Cell, RefCell},
    env,
    error::Error,
    fs::File,
    io::ErrorKind,
    rc::Rc,
    time::{Duration, Instant},
};

pub use address::{Destination, Server, Settings};
use anyhow::{Context, Result};
use heddle_proto::{
    audit::{Record, Sealed},
    trust::{Address, DialError},
    v1,
};
pub use records::{Source, open_record};
use rustix::process::geteuid;
pub use target::Target;
pub use task_results::TaskResults;
use tonic::{Code, Response, Status};

use crate::{
    cluster::{Cluster, Need},
    console,
    link::{Link, Stub, refusal},
};

pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
const LOOK_AT_NODES: Duration = Duration::from_secs(5);
/// How long to keep calling a scheduler that has never answered us, and one that has.
const PATIENCE_AT_FIRST: Duration = Duration::from_secs(10);
const PATIENCE_MIDWAY: Duration = Duration::from_secs(600);
/// At first, where one is expected: long enough for it to restart, or for another to take over.
const PATIENCE_FOR_EXPECTED: Duration = Duration::from_secs(60);

/// A call got no answer.
pub struct Break(anyhow::Error);

pub struct Client {
    destination: Destination,
    /// Counts through the addresses, round and round, until one of them leads.
    turn: Cell<usize>,
    /// The local cluster, if that is the server, and our share of its visitors' lock.
    local: Option<(Cluster, File)>,
    link: RefCell<Option<Rc<Link>>>,
    answered: Cell<bool>,
    /// A scheduler that does not answer is likelier to be on its way than to be misnamed.
    is_expected: bool,
}

impl Client {
    /// Starts the local cluster first, if that is the server and `need` is not met.
    pub async fn connect(server: &Server, need: Need) -> Result<Self> {
        if let Some(destination) = server.destination()? {
            // No work is turned away because the site's scheduler is being upgraded.
            if matches!(need, Need::Everything) && !server.is_named()? {
                return Ok(Self { is_expected: true, ..Self::new(destination, None) });
            }
            return Self::open(destination).await;
        }
        let cluster = Cluster::create()?;
        cluster.ensure(need).await?;
        let (destination, visit) = (Destination::socket(cluster.socket()), cluster.visit()?);
        Ok(Self::new(destination, Some((cluster, visit))))
    }

    /// For commands that make no sense of a cluster that they would have to start.
    pub async fn connect_to_running(server: &Server) -> Result<Self> {
        let destination = match server.destination()? {
            Some(destination) => destination,
            None => Destination::socket(
                Cluster::existing()?
                    .context(
                        "no cluster is known here: `heddle init` makes one, and --server names one",
                    )?
                    .socket(),
            ),
        };
        Self::open(destination).await
    }

    /// Fails at once if the only address does not answer. Among several, one may be taking over.
    pub async fn open(destination: Destination) -> Result<Self> {
        let client = Self::new(destination, None);
        match client.link().await {
            Err(error) if !client.is_expected => Err(error),
            _ => Ok(client),
        }
    }

    fn new(destination: Destination, local: Option<(Cluster, File)>) -> Self {
        let (is_expected, (turn, link, answered)) =
            (destination.addresses.len() > 1, Default::default());
        Self { destination, turn, local, link, answered, is_expected }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// The address that is in use, or that will be tried next.
    pub fn address(&self) -> &Address {
        let addresses = &self.destination.addresses;
        &addresses[self.turn.get() % addresses.len()]
    }

    /// The next call goes to the next address.
    pub fn move_on(&self) {
        self.link.take();
        self.turn.update(|turn| turn + 1);
    }

    /// Whom work runs as when nobody is named. Empty stands for the caller, but no work runs as
    /// root. Over TLS the credential says who the caller is, whatever their account here.
    pub fn default_user(&self) -> String {
        if !geteuid().is_root() || !matches!(self.address(), Address::Unix(_)) {
            return String::new();
        }
        let sudoer = env::var("SUDO_USER").ok().filter(|name| !name.is_empty() && name != "root");
        sudoer.unwrap_or_else(|| "nobody".into())
    }

    /// Makes a call, and repeats it whenever the connection breaks: it must be safe to repeat.
    pub async fn call<T>(
        &self,
        rpc: impl AsyncFn(&mut Stub) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        self.call_on(Link::stub, rpc).await
    }

    /// Like [`Client::call`], for any service, as in `call_on(Link::admin, ..)`.
    pub async fn call_on<S, T>(
        &self,
        service: fn(&Link) -> S,
        rpc: impl AsyncFn(&mut S) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut broken_since = None;
        loop {
            let trouble = match self.attempt_on(service, &rpc).await {
                Ok(answer) => return answer,
                Err(Break(trouble)) if is_hopeless(&trouble) && !self.answered.get() => {
                    return Err(trouble);
                }
                Err(Break(trouble)) => trouble,
            };
            if broken_since.is_none() && self.local.is_none() && console::is_watched() {
                console::note(format_args!("{trouble}; trying again"));
            }
            let patience = match (self.answered.get(), self.is_expected) {
                (true, _) => PATIENCE_MIDWAY,
                (false, true) => PATIENCE_FOR_EXPECTED,
                (false, false) => PATIENCE_AT_FIRST,
            };
            if broken_since.is_some_and(|since: Instant| since.elapsed() > patience) {
                return Err(trouble);
            }
            self.revive().await?;
            broken_since.get_or_insert_with(Instant::now);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Makes a call once. The inner result is the scheduler's answer.
    pub async fn attempt<T>(
        &self,
        rpc: impl AsyncFn(&mut Stub) -> Result<Response<T>, Status>,
    ) -> Result<Result<T>, Break> {
        self.attempt_on(Link::stub, rpc).await
    }

    async fn attempt_on<S, T>(
        &self,
        service: fn(&Link) -> S,
        rpc: impl AsyncFn(&mut S) -> Result<Response<T>, Status>,
    ) -> Result<Result<T>, Break> {
        let link = self.link().await.map_err(Break)?;
        match rpc(&mut service(&link)).await {
            Err(status) if is_break(&status) => {
                let trouble = self.lost(&status);
                // Of several calls that break together, only the first moves on.
                if self.link.borrow_mut().take_if(|held| Rc::ptr_eq(held, &link)).is_some() {
                    self.turn.update(|turn| turn + 1);
                }
                Err(Break(trouble))
            }
            answer => {
                self.answered.set(true);
                Ok(answer.map(Response::into_inner).map_err(refusal))
            }
        }
    }

    pub async fn kill(&self, target: &str, reason: &str) -> Result<v1::Application> {
        let request = v1::KillRequest { target: target.into(), reason: reason.into() };
        let killed = self.call(async |stub| stub.kill(request.clone()).await).await?;
        Ok(killed.application.unwrap_or_default())
    }

    /// The application, if the scheduler still knows it, and the records of what has ended.
    pub async fn explain(&self, target: Target) -> Result<(Option<v1::Application>, Vec<Sealed>)> {
        let request = v1::ExplainRequest { target: target.to_string() };
        let known = self.call(async |stub| stub.explain(request.clone()).await).await?;
        let records = known.records.iter().map(|line| open_record(line));
        Ok((known.application, records.collect::<Result<_>>()?))
    }

    /// `None` if it cannot be had, for a report that can do without.
    pub async fn record_of(&self, container: &str) -> Option<Record> {
        let (_, mut records) =
            self.explain(Target::Container(container.parse().ok()?)).await.ok()?;
        records.pop().map(|sealed| sealed.record)
    }

    /// A target that means the same job in every call, as `last` may not.
    pub async fn pin(&self, target: Target) -> Result<String> {
        let application = if target == Target::Last { self.explain(target).await?.0 } else { None };
        Ok(application.map_or(target.to_string(), |application| application.id))
    }

    /// The error for a `status` that ended a stream.
    pub fn lost(&self, status: &Status) -> anyhow::Error {
        anyhow::anyhow!("lost the scheduler at {}: {}", self.address(), status.message())
    }

    /// Never returns. A local node that dies breaks no connection of ours, so somebody must look.
    pub async fn keep_local_nodes_up<T>(&self) -> T {
        while let Some((cluster, _)) = &self.local {
            tokio::time::sleep(LOOK_AT_NODES).await;
            // If this fails, the scheduler will give the node up and we shall hear of that.
            let _ = cluster.revive().await;
        }
        std::future::pending().await
    }

    async fn link(&self) -> Result<Rc<Link>> {
        if let Some(link) = self.link.borrow().clone() {
            return Ok(link);
        }
        let schedulers = self.destination.addresses.len();
        let (mut left, mut telling) = (schedulers, None);
        loop {
            left -= 1;
            let turn = self.turn.get();
            match Link::open(schedulers, self.address(), &self.destination.credentials).await {
                Ok(link) => {
                    self.turn.set(turn);
                    return Ok(self.link.borrow_mut().insert(Rc::new(link)).clone());
                }
                Err(error) => {
                    self.turn.set(turn + 1);
                    // A standby's closed port says less than what is wrong with a certificate.
                    let error = telling.take().unwrap_or(error);
                    if left == 0 {
                        return Err(error.into());
                    }
                    telling = Some(error).filter(|error| error.kind == ErrorKind::InvalidData);
                }
            }
        }
    }

    /// A command under way restarts a local cluster that died, but not one that was stopped.
    async fn revive(&self) -> Result<()> {
        match &self.local {
            None => Ok(()),
            Some((cluster, _)) if self.answered.get() => cluster.revive().await,
            Some((cluster, _)) => cluster.ensure(Need::Everything).await,
        }
    }
}

/// A certificate or key is at fault.
fn is_hopeless(trouble: &anyhow::Error) -> bool {
    trouble.downcast_ref::<DialError>().is_some_and(|error| error.kind == ErrorKind::InvalidData)
}

/// Only a status made on our own side, from a transport error, has a source.
pub fn is_break(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}
