//! Serves `/metrics`, `/healthz` and `/readyz`, one request to a connection.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{Endpoint, Question};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD: usize = 16 << 10;
const CONNECTION_LIFE: Duration = Duration::from_secs(15);
/// A daemon that takes longer to answer is taken to hang.
const PATIENCE: Duration = Duration::from_secs(8);
/// Between connections. It bounds what a flood of them takes from the daemon and its machine.
const PACE: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

struct Server {
    endpoint: Endpoint,
    daemon: mpsc::Sender<Question>,
}

pub async fn serve(endpoint: Endpoint, daemon: mpsc::Sender<Question>) {
    let server = Arc::new(Server { endpoint, daemon });
    let admit = async {
        let listener = bind(server.endpoint.listen).await;
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = Arc::clone(&room).acquire_owned().await {
            if let Ok((stream, _)) = listener.accept().await {
                let server = Arc::clone(&server);
                tokio::spawn(async move {
                    let _place = place;
                    let _ = timeout(CONNECTION_LIFE, server.receive(stream)).await;
                });
            }
            sleep(PACE).await;
        }
    };
    tokio::select! {
        () = admit => {}
        () = server.daemon.closed() => {}
    }
}

/// Any tenant could take the port while a daemon restarts, so that must not stop the daemon.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut has_complained = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                tracing::info!("serving metrics on {address}");
                return listener;
            }
            Err(_) if has_complained => {}
            Err(error) => tracing::error!("cannot serve metrics on {address} yet: {error}"),
        }
        has_complained = true;
        sleep(RETRY_PAUSE).await;
    }
}

impl Server {
    async fn receive(&self, stream: TcpStream) {
        let Some(tls) = &self.endpoint.tls else { return self.converse(stream).await };
        if let Ok(stream) = tls.accept(stream).await {
            self.converse(stream).await;
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let respond = |request| async move { Ok::<_, Infallible>(self.respond(request).await) };
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD);
        let _ = http.serve_connection(TokioIo::new(stream), service_fn(respond)).await;
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        let shown = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        if !self.endpoint.admits(shown.unwrap_or_default()) {
            let mut refusal = plain(StatusCode::UNAUTHORIZED, "send the bearer token");
            refusal.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return refusal;
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "only GET is served");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        let response = match request.uri().path() {
            "/metrics" => self.ask(Question::Metrics).await.map(|sheet| {
                let mut response = Response::new(sheet.to_string());
                let format = HeaderValue::from_static(prometheus_text::CONTENT_TYPE);
                response.headers_mut().insert(CONTENT_TYPE, format);
                response
            }),
            "/healthz" => self.ask(Question::Health).await.map(|_| plain(StatusCode::OK, "alive")),
            "/readyz" => self.ask(Question::Health).await.map(|readiness| match readiness {
                Ok(phrase) => plain(StatusCode::OK, &phrase),
                Err(phrase) => plain(StatusCode::SERVICE_UNAVAILABLE, &phrase),
            }),
            _ => Some(plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz")),
        };
        response.unwrap_or_else(|| plain(StatusCode::SERVICE_UNAVAILABLE, "it does not answer"))
    }

    async fn ask<T>(&self, question: fn(oneshot::Sender<T>) -> Question) -> Option<T> {
        let (asker, answer) = oneshot::channel();
        let exchange = async {
            self.daemon.send(question(asker)).await.ok()?;
            answer.await.ok()
        };
        timeout(PATIENCE, exchange).await.ok()?
    }
}

fn plain(status: StatusCode, phrase: &str) -> Response<String> {
    let mut response = Response::new(format!("{phrase}\n"));
    *response.status_mut() = status;
    let text = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, text);
    response
}
