//! Drives the core by hand, with every write durable at once.

use std::time::Duration;

use heddle_proto::v1::{master_event, scheduler_message};

use super::{disk::Disk, *};

pub const NODE: Resources = size(512, 4);
pub const SMALL: Resources = size(128, 1);

pub struct Bench {
    pub cluster: Cluster,
    pub now: Timestamp,
    pub disk: Disk,
    pub shown: BTreeMap<ApplicationId, Application>,
    pub orders: Vec<(NodeName, scheduler_message::Kind)>,
    /// What masters were told. `None` is the end of a stream.
    pub told: Vec<Option<master_event::Kind>>,
}

impl Bench {
    pub fn new(settings: &str) -> Self {
        let mut disk = Disk::default();
        let cluster = Cluster::new(&toml::from_str(settings).unwrap(), disk.restart(), START);
        Self { cluster, now: START, disk, shown: [].into(), orders: Vec::new(), told: Vec::new() }
    }

    /// Node `a` with one container that it has been told to launch.
    pub fn with_container(leased: bool) -> (Self, ContainerId) {
        let mut bench = Self::new("");
        bench.join("a", NODE, &[]);
        let id = bench.run(SMALL, leased).unwrap();
        assert_eq!(bench.take_orders(), ["launch"]);
        (bench, id)
    }

    pub fn handle(&mut self, event: Event) -> Result<Answer, Refusal> {
        let Effects { writes, outputs, answer } = self.cluster.handle(self.now, event)?;
        writes.iter().for_each(|write| self.disk.apply_reread(write));
        for output in outputs {
            match output {
                Output::Send(node, order) => self.orders.push((node, order.sign(sign))),
                Output::Master(_, event) => self.told.push(Some(event.sign(|id, _| id.into()))),
                Output::DismissMaster(_) => self.told.push(None),
                Output::Show(it, _) => {
                    assert_eq!(it.end, self.disk.applications[&it.id].0.end);
                    assert!(self.shown.insert(it.id, it).is_none_or(|before| before.end.is_none()));
                }
                Output::Dismiss(_) => {}
            }
        }
        Ok(answer)
    }

    pub fn restart(&mut self) {
        self.cluster = Cluster::new(&self.cluster.config, self.disk.restart(), self.now);
    }

    pub fn submit(&mut self, request: Request) -> Result<ApplicationId, Refusal> {
        let spec = spec(request.asked, 1);
        let Answer::Submitted(id) = self.handle(Event::Submit(request, spec))? else { panic!() };
        Ok(id)
    }

    pub fn run(&mut self, asked: Resources, leased: bool) -> Result<ContainerId, Refusal> {
        let id = self.submit(Request { leased, ..request("alice", asked, Kind::Container) })?;
        Ok(self.own(id))
    }

    pub fn own(&self, id: ApplicationId) -> ContainerId {
        self.shown[&id].container.unwrap()
    }

    pub fn view(&self, id: ApplicationId) -> v1::Application {
        self.cluster.describe(&self.shown[&id])
    }

    pub fn kill(&mut self, id: ApplicationId) {
        self.handle(Event::Kill(id, user_kill())).unwrap();
    }

    pub fn report(&mut self, name: &str, report: Report) {
        self.handle(Event::Node(node(name), report)).unwrap();
    }

    pub fn join(&mut self, name: &str, capacity: Resources, held: &[v1::ContainerStatus]) {
        self.report(name, Report::Register(registration(capacity)));
        self.report(name, Report::Inventory(held.to_vec()));
    }

    pub fn end(&mut self, record: Record) {
        self.handle(Event::Node(record.node.clone().unwrap(), Report::Record(sealed(record))))
            .unwrap();
    }

    pub fn finish(&mut self, name: &str, container: ContainerId) {
        self.end(record(container, name, 0));
    }

    /// Lets time pass in which only these nodes are heard from.
    pub fn pass(&mut self, seconds: u64, alive: &[&str]) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            alive.iter().for_each(|name| self.report(name, Report::Heartbeat));
            self.handle(Event::Tick).unwrap();
        }
    }

    /// Each order since the last call: `launch`, or the cause of a stop.
    pub fn take_orders(&mut self) -> Vec<String> {
        let name = |(_, order)| match order {
            scheduler_message::Kind::Stop(stop) => stop.cause,
            _ => "launch".into(),
        };
        self.orders.drain(..).map(name).collect()
    }

    pub fn node(&self, name: &str) -> v1::Node {
        self.cluster.node(&node(name)).unwrap()
    }
}
