//! The `Administration` service. Only administrators reach it.

use std::time::Duration;

use futures_util::future::join_all;
use heddle_proto::{
    NodeName, Span, Timestamp, UserName,
    trust::Holder,
    v1::{self, administration_server::Administration, call, claims, reply, revoke_request::What},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Feed, Reply, Result, Service, calls::CallError, invalid};
use crate::{
    access::{self, Acts, Caller},
    authority::{AuthorityError, LONGEST_LIFETIME, Revoked},
    cluster::Event,
};

const JOIN_LIFETIME: Span = Span::secs(3600);
const USER_LIFETIME: Span = Span::days(30);
const EXAMINATION_TIMEOUT: Span = Span::secs(10);
const MAX_EXAMINED_USERS: usize = 1000;

#[tonic::async_trait]
impl Administration for Service {
    type ListActsStream = ReceiverStream<Result<v1::Act>>;
    type BackupStream = ReceiverStream<Result<v1::Chunk>>;

    async fn invite(&self, request: Request<v1::InviteRequest>) -> Reply<v1::InviteResponse> {
        let (caller, request) = (access::caller(&request)?, request.into_inner());
        let authority = &self.access.authority;
        let material = Some(authority.material()?).filter(|material| material.can_issue());
        let authority_sha256 = material.ok_or(AuthorityError::CannotIssue)?.fingerprint.clone();
        let kind = claims::Kind::Join(v1::JoinClaim { gateway: request.gateway });
        let lifetime = lifetime(request.lifetime_micros, JOIN_LIFETIME)?;
        let (token, v1::Claims { expires_micros, serial, .. }) =
            authority.issue_token(kind, lifetime, &*self.hub);
        let (whom, until) =
            (if request.gateway { "gateways" } else { "nodes" }, Timestamp(expires_micros));
        self.audit(&caller, &format!("invited {whom} until {until}, with serial {serial}")).await?;
        let servers = self.servers();
        Ok(Response::new(v1::InviteResponse {
            token,
            servers,
            authority_sha256,
            expires_micros,
            serial,
        }))
    }

    async fn issue_credential(
        &self,
        request: Request<v1::IssueCredentialRequest>,
    ) -> Reply<v1::IssueCredentialResponse> {
        let (caller, request) = (access::caller(&request)?, request.into_inner());
        let user: UserName = request.user.parse().map_err(invalid)?;
        let lifetime = lifetime(request.lifetime_micros, USER_LIFETIME)?;
        let (authority, material) = (&self.access.authority, self.access.authority.material()?);
        let mut issued = v1::IssueCredentialResponse {
            authority_pem: material.authority_pem.clone(),
            servers: self.servers(),
            ..Default::default()
        };
        let what = if request.request_pem.is_empty() {
            let (token, claims) =
                authority.issue_token(claims::Kind::User(user.to_string()), lifetime, &*self.hub);
            (issued.token, issued.expires_micros, issued.serial) =
                (token, claims.expires_micros, claims.serial);
            "token"
        } else {
            let (pem, read) =
                material.issue(&Holder::User(user.clone()), &request.request_pem, lifetime)?;
            (issued.certificate_pem, issued.expires_micros) = (pem, read.expires.0);
            issued.serial = read.serial.to_string();
            "certificate"
        };
        let (until, serial) = (Timestamp(issued.expires_micros), &issued.serial);
        self.audit(&caller, &format!("gave {user} a {what} until {until}, with serial {serial}"))
            .await?;
        Ok(Response::new(issued))
    }

    async fn revoke(&self, request: Request<v1::RevokeRequest>) -> Reply<v1::RevokeResponse> {
        let caller = access::caller(&request)?;
        let what = match request.into_inner().what {
            Some(What::Node(name)) => name.parse().map(Revoked::Node),
            Some(What::User(name)) => name.parse().map(Revoked::User),
            Some(What::Serial(serial)) => serial.parse().map(Revoked::Serial),
            None => return Err(invalid("name a node, a user or a serial")),
        };
        let what = what.map_err(invalid)?;
        self.access.authority.revoke(what.clone(), &*self.hub);
        self.audit(&caller, &format!("revoked {what}")).await?;
        Ok(Response::new(v1::RevokeResponse {}))
    }

    async fn reload(&self, request: Request<v1::ReloadRequest>) -> Reply<v1::ReloadResponse> {
        let caller = access::caller(&request)?;
        let outcome = self.reloader.reload().await;
        // The fault could quote a secret from the file.
        let detail =
            if outcome.is_ok() { "reloaded the settings" } else { "tried to load bad settings" };
        self.audit(&caller, detail).await?;
        let needs_restart = outcome.map_err(Status::failed_precondition)?;
        Ok(Response::new(v1::ReloadResponse { needs_restart }))
    }

    async fn drain_node(&self, request: Request<v1::DrainNodeRequest>) -> Reply<v1::Node> {
        let (caller, request) = (access::caller(&request)?, request.into_inner());
        let node: NodeName = request.node.parse().map_err(invalid)?;
        let timeout = request.timeout_micros.map(|micros| Span(Duration::from_micros(micros)));
        self.hub.ask(Event::Drain { node: node.clone(), by: caller.name.clone(), timeout })?;
        let within = timeout.map(|timeout| format!(" within {timeout}")).unwrap_or_default();
        self.audit(&caller, &format!("drained {node}{within}")).await?;
        Ok(self.show_node(&node))
    }

    async fn resume_node(&self, request: Request<v1::ResumeNodeRequest>) -> Reply<v1::Node> {
        let caller = access::caller(&request)?;
        let node: NodeName = request.get_ref().node.parse().map_err(invalid)?;
        self.hub.ask(Event::Resume(node.clone()))?;
        self.audit(&caller, &format!("resumed {node}")).await?;
        Ok(self.show_node(&node))
    }

    async fn examine(&self, request: Request<v1::ExamineRequest>) -> Reply<v1::ExamineResponse> {
        let request = request.into_inner();
        if request.users.len() > MAX_EXAMINED_USERS {
            return Err(invalid(format!("name at most {MAX_EXAMINED_USERS} users")));
        }
        request
            .users
            .iter()
            .try_for_each(|user| user.parse::<UserName>().map(drop))
            .map_err(invalid)?;
        let nodes: Vec<_> =
            self.hub.inspect(|cluster| cluster.connected_nodes().cloned().collect());
        let question = call::Kind::Examine(request);
        let nodes = join_all(nodes.iter().map(|node| self.examine_node(node, &question))).await;
        Ok(Response::new(v1::ExamineResponse { nodes }))
    }

    async fn list_acts(
        &self,
        request: Request<v1::ListActsRequest>,
    ) -> Reply<Self::ListActsStream> {
        self.access.acts.flush();
        self.hub.settled().await?;
        let acts = self.read(Acts::read).await?;
        let limit = request.get_ref().limit as usize;
        let older = if limit == 0 { 0 } else { acts.len().saturating_sub(limit) };
        Ok(Feed::spawn(|feed| async move {
            for act in acts.into_iter().skip(older) {
                feed.send(act).await?;
            }
            Ok(())
        }))
    }

    async fn backup(&self, request: Request<v1::BackupRequest>) -> Reply<Self::BackupStream> {
        self.audit(&access::caller(&request)?, "took a backup").await?;
        Ok(self.feed_backup())
    }
}

impl Service {
    /// Returns once the act, and all that it changed, is durable.
    async fn audit(&self, caller: &Caller, detail: &str) -> Result<()> {
        caller.record(detail);
        self.hub.settled().await
    }

    fn show_node(&self, node: &NodeName) -> Response<v1::Node> {
        let known = self.hub.inspect(|cluster| cluster.node(node));
        Response::new(
            known.unwrap_or_else(|| v1::Node { name: node.to_string(), ..Default::default() }),
        )
    }

    async fn examine_node(&self, node: &NodeName, question: &call::Kind) -> v1::Examination {
        let asked = Timestamp::now();
        let answer =
            tokio::time::timeout(EXAMINATION_TIMEOUT.0, self.call_if_connected(node, question))
                .await;
        let round_trip_micros = Timestamp::now().0.saturating_sub(asked.0);
        let error = match answer {
            Ok(Some(Ok(reply::Kind::Examination(found)))) => {
                let midway = asked.0 + round_trip_micros / 2;
                let clock_ahead_micros = found.clock_micros.wrapping_sub(midway).cast_signed();
                return v1::Examination {
                    node: node.to_string(),
                    clock_ahead_micros,
                    round_trip_micros,
                    ..found
                };
            }
            Ok(Some(Ok(_))) => CallError::wrong_reply(node).to_string(),
            Ok(Some(Err(error))) => error.to_string(),
            Ok(None) => "it has disconnected".into(),
            Err(_) => format!("it gave no answer in {EXAMINATION_TIMEOUT}"),
        };
        v1::Examination { node: node.to_string(), error, ..Default::default() }
    }
}

fn lifetime(micros: u64, default: Span) -> Result<Duration> {
    match Duration::from_micros(micros) {
        Duration::ZERO => Ok(default.0),
        asked if asked <= LONGEST_LIFETIME.0 => Ok(asked),
        _ => Err(invalid(format!("a credential lasts {LONGEST_LIFETIME} at most"))),
    }
}
