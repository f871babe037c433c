//! One request for a page: who asks, for what, and what can go wrong.

use std::{collections::BTreeMap, str::FromStr};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
};
use heddle_proto::{
    Timestamp, Viewer,
    audit::Record,
    v1::{self, scheduler_client::SchedulerClient},
};
use maud::Markup;
use tonic::{Code, Status};
use url::form_urlencoded;

use super::frame::{self, Section};

pub type Result<T = Html<String>> = std::result::Result<T, Problem>;

pub struct Visit {
    pub viewer: Viewer,
    pub cluster: v1::GetClusterResponse,
    pub asked: Asked,
}

impl<S: Send + Sync> FromRequestParts<S> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let viewer = Viewer::from_request_parts(parts, state).await;
        let viewer = viewer.map_err(|missing| Status::internal(missing.body_text()))?;
        let cluster = viewer.scheduler().get_cluster(v1::GetClusterRequest {}).await?.into_inner();
        Ok(Self { viewer, cluster, asked: Asked::new(parts.uri.query().unwrap_or_default()) })
    }
}

impl Visit {
    pub fn page(&self, section: Section, title: &str, body: Markup) -> Result {
        Ok(frame::page(&self.cluster.caller, section, title, body))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.cluster.clock_micros)
    }

    pub fn scheduler(&self) -> SchedulerClient<Viewer> {
        self.viewer.scheduler()
    }

    pub async fn nodes(&self) -> Result<Vec<v1::Node>> {
        Ok(self.scheduler().list_nodes(v1::ListNodesRequest {}).await?.into_inner().nodes)
    }

    pub async fn queues(&self) -> Result<Vec<v1::Queue>> {
        Ok(self.scheduler().list_queues(v1::ListQueuesRequest {}).await?.into_inner().queues)
    }

    pub async fn applications(
        &self,
        request: v1::ListApplicationsRequest,
    ) -> Result<Vec<v1::Application>> {
        Ok(self.scheduler().list_applications(request).await?.into_inner().applications)
    }

    pub async fn containers(
        &self,
        request: v1::ListContainersRequest,
    ) -> Result<v1::ListContainersResponse> {
        let request = v1::ListContainersRequest { measure: true, ..request };
        Ok(self.scheduler().list_containers(request).await?.into_inner())
    }

    /// Its records come apart, newest first.
    pub async fn explain(
        &self,
        target: impl ToString,
    ) -> Result<(v1::ExplainResponse, Vec<Record>)> {
        let request = v1::ExplainRequest { target: target.to_string() };
        let mut found = self.scheduler().explain(request).await?.into_inner();
        let records = newest_first(&std::mem::take(&mut found.records))?;
        Ok((found, records))
    }

    /// The newest, first.
    pub async fn records(&self, filter: v1::RecordFilter, limit: usize) -> Result<Vec<Record>> {
        let request =
            v1::ListRecordsRequest { filter: Some(filter), limit: limit as u32, follow: false };
        let mut batches = self.scheduler().list_records(request).await?.into_inner();
        let mut lines = Vec::new();
        while let Some(batch) = batches.message().await? {
            lines.extend(batch.records);
        }
        newest_first(&lines)
    }
}

fn newest_first(lines: &[String]) -> Result<Vec<Record>> {
    let read: serde_json::Result<Vec<Record>> =
        lines.iter().rev().map(|it| serde_json::from_str(it)).collect();
    let mut records =
        read.map_err(|error| Status::internal(format!("cannot read a record: {error}")))?;
    records.sort_by_key(|record| std::cmp::Reverse(record.ended));
    Ok(records)
}

/// A page's query. A field that was left blank is not in it.
#[derive(Clone, Default)]
pub struct Asked(BTreeMap<String, String>);

impl Asked {
    pub fn new(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
        Self(pairs.filter(|(_, value)| !value.trim().is_empty()).collect())
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", |value| value.trim())
    }

    pub fn parsed<T: FromStr<Err: ToString>>(&self, key: &str) -> Result<Option<T>> {
        self.0.get(key).map(|value| parse(value.trim())).transpose()
    }

    /// A link to the same page, with one field changed.
    pub fn with(&self, key: &str, value: impl ToString) -> String {
        let mut fields = self.0.clone();
        fields.insert(key.into(), value.to_string());
        let given = fields.iter().filter(|(_, value)| !value.is_empty());
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
    }
}

pub fn parse<T: FromStr<Err: ToString>>(text: &str) -> Result<T> {
    text.parse().map_err(|error: T::Err| Status::invalid_argument(error.to_string()).into())
}

/// Why there is no page to show.
#[derive(Debug)]
pub struct Problem(Status);

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl Problem {
    pub fn message(&self) -> &str {
        self.0.message()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::Unauthenticated => {
                return (StatusCode::UNAUTHORIZED, frame::sign_in()).into_response();
            }
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
            Code::Unavailable | Code::ResourceExhausted => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, frame::problem(code.canonical_reason().unwrap_or_default(), self.message()))
            .into_response()
    }
}
