//! Lists audit records, and checks their chains here and on the nodes.

use std::sync::Arc;

use heddle_proto::{
    ApplicationId, Cause, NodeName, Timestamp, text,
    v1::{self, call, reply},
};
use tokio::task::JoinSet;
use tonic::Status;

use super::{Feed, Result, Service, calls::CallError, invalid, optional, stopping};
use crate::store::Cursor;

/// Spells a filter's ids and causes as records do, so that a misspelling is an error and never
/// just an empty list.
pub fn normalize(filter: &mut v1::RecordFilter) -> Result<()> {
    if let Some(id) = optional::<ApplicationId>(&filter.application)? {
        filter.application = id.to_string();
    }
    for cause in &mut filter.causes {
        let unknown = |_| format!("'{}' is not a cause", text::line(&text::shorten(cause, 100)));
        *cause = cause.parse::<Cause>().map_err(unknown).map_err(invalid)?.to_string();
    }
    Ok(())
}

impl Service {
    pub(super) async fn feed_records(
        &self,
        filter: Arc<v1::RecordFilter>,
        limit: u32,
        follow: bool,
        feed: Feed<v1::ListRecordsResponse>,
    ) -> Result<()> {
        let mut news = self.hub.record_news.subscribe();
        let mut cursor = (limit == 0).then(Cursor::default);
        let mut room = if follow || limit == 0 { usize::MAX } else { limit as usize };
        loop {
            let filter = filter.clone();
            let page = self.read(move |store| {
                let query = store.query(&filter)?;
                query.page(cursor.map_or_else(|| query.newest(limit), Ok)?)
            });
            let mut page = page.await?;
            cursor = Some(page.next);
            page.lines.truncate(room);
            room -= page.lines.len();
            if !page.lines.is_empty() {
                feed.send(v1::ListRecordsResponse { records: page.lines }).await?;
            }
            match (page.is_last, follow) {
                (true, true) => news.changed().await.map_err(stopping)?,
                (false, _) if room > 0 => {}
                _ => return Ok(()),
            }
        }
    }

    pub(super) async fn verify(&self, only: Option<NodeName>) -> Result<Vec<v1::NodeVerification>> {
        self.hub.settled().await?;
        let wanted = only.clone();
        let mut copies =
            self.read(move |store| store.verify(wanted.as_ref(), Timestamp::now())).await?;
        let mut checks = JoinSet::new();
        for node in self.hub.inspect(|it| it.connected_nodes().cloned().collect::<Vec<_>>()) {
            if only.as_ref().is_none_or(|only| *only == node) {
                let copy = copies.remove(node.as_str()).unwrap_or_default();
                checks.spawn(self.clone().verify_files(node, copy));
            }
        }
        let away = copies.into_iter().map(|(node, copy)| {
            Ok(v1::NodeVerification { node, scheduler_copy: Some(copy), node_files: None })
        });
        let mut nodes = away.chain(checks.join_all().await).collect::<Result<Vec<_>>>()?;
        nodes.sort_by(|a, b| a.node.cmp(&b.node));
        match only {
            Some(node) if nodes.is_empty() => Err(Status::not_found(format!(
                "{node} has no records here and is not connected: see `heddle nodes`"
            ))),
            _ => Ok(nodes),
        }
    }

    async fn verify_files(
        self,
        node: NodeName,
        copy: v1::Verification,
    ) -> Result<v1::NodeVerification> {
        let request = v1::VerifyChains { heads: self.heads(&node).await? };
        let unchecked = |error: CallError| v1::Verification { records: 0, flaw: error.to_string() };
        let node_files = match self.call(&node, call::Kind::VerifyChains(request)).await {
            Ok(reply::Kind::Verification(verification)) => Some(verification),
            Ok(_) => Some(unchecked(CallError::wrong_reply(&node))),
            Err(CallError::Gone(_)) => None,
            Err(error) => Some(unchecked(error)),
        };
        Ok(v1::NodeVerification { node: node.to_string(), scheduler_copy: Some(copy), node_files })
    }
}
