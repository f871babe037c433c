//! Stores what the core has decided, and then tells those whom it concerns.

use heddle_proto::v1;
use tonic::Status;

use super::Hub;
use crate::{
    authority::Keys,
    cluster::{Output, Write},
    service::board::Shown,
    store::Change,
    sync::lock,
};

type Delivery = Box<dyn FnOnce(&Keys) + Send>;

impl Hub {
    pub(super) fn carry_out(&self, writes: Vec<Write>, outputs: Vec<Output>) {
        if writes.is_empty() && outputs.is_empty() {
            return;
        }
        let (mut record_news, mut deliveries) = (None, Vec::<Delivery>::new());
        for write in &writes {
            match write {
                Write::Submitted(application, _) => {
                    self.board.add(application.clone());
                    self.sites.open(application);
                }
                Write::Results { job, results, .. } if self.sites.has(*job) => {
                    let (sites, job, results) = (self.sites.clone(), *job, results.clone());
                    deliveries
                        .push(Box::new(move |_| sites.add(job, results.iter().map(|it| &**it))));
                }
                Write::Record { .. } => record_news = Some(self.record_news.clone()),
                _ => {}
            }
        }
        deliveries.extend(outputs.into_iter().filter_map(|it| self.address(it)));
        let keys = self.keys.clone();
        self.writer.commit(writes.into_iter().map(Change::Core).collect(), move || {
            deliveries.into_iter().for_each(|deliver| deliver(&keys));
            record_news.inspect(|news| news.send_replace(()));
        });
    }

    /// An output is bound now to the stream that it was meant for. A later stream gets what it
    /// lacks from its own opening exchange.
    fn address(&self, output: Output) -> Option<Delivery> {
        Some(match output {
            Output::Send(node, order) => {
                let link = self.link(&node)?;
                Box::new(move |keys| {
                    let order = order.confide(|owner| keys.shuffle_secret(owner));
                    link.send(order.sign(|it, end| keys.sign_container(it, end)));
                })
            }
            Output::Master(application, event) => {
                let feed = lock(&self.masters).get(&application)?.clone();
                Box::new(move |keys| {
                    let kind = Some(event.sign(|id, end| keys.seal_grant(id, end)));
                    feed.send(v1::MasterEvent { kind });
                })
            }
            Output::DismissMaster(application) => {
                let feed = lock(&self.masters).remove(&application)?;
                Box::new(move |_| feed.close(Status::aborted("the master's attempt is over")))
            }
            Output::Show(application, record) => {
                if application.end.is_some() {
                    self.sites.close(application.id);
                }
                let board = self.board.clone();
                Box::new(move |_| board.show(Shown { application, record }))
            }
            Output::Dismiss(node) => {
                tracing::warn!(%node, "node lost");
                self.node_news.send_replace(());
                let link = lock(&self.links).remove(&node)?;
                link.outlet.close(Status::aborted(format!("{node} was silent for too long")));
                return None;
            }
        })
    }
}
