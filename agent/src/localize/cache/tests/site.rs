//! A web server that serves one body at every path, and misbehaves on request.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

#[derive(Clone, Default)]
pub struct Manner {
    pub body: Vec<u8>,
    pub etag: Option<u32>,
    /// Waits half way through the body, for as long as this is set.
    pub stalls: bool,
    pub truncates: bool,
    /// The status that HEAD is answered with, along with a length of 0.
    pub botches_head: Option<u16>,
    pub wants: Option<&'static str>,
    pub redirects: Option<String>,
}

pub struct Site {
    address: SocketAddr,
    manner: watch::Sender<Manner>,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub async fn serving(body: impl Into<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let manner =
            watch::Sender::new(Manner { body: body.into(), etag: Some(1), ..Manner::default() });
        let site = Self { address: listener.local_addr().unwrap(), manner, heard: Arc::default() };
        let (manner, heard) = (site.manner.subscribe(), Arc::clone(&site.heard));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(answer(client, manner.clone(), Arc::clone(&heard)));
            }
        });
        site
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address)
    }

    pub fn set(&self, change: impl FnOnce(&mut Manner)) {
        self.manner.send_modify(change);
    }

    /// How many requests held `text`.
    pub fn heard(&self, text: &str) -> usize {
        self.heard.lock().unwrap().iter().filter(|request| request.contains(text)).count()
    }
}

async fn answer(
    mut client: TcpStream,
    mut changes: watch::Receiver<Manner>,
    heard: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        request.push(client.read_u8().await?.into());
    }
    heard.lock().unwrap().push(request.clone());
    let (manner, is_head) = (changes.borrow().clone(), request.starts_with("HEAD"));
    let botched = manner.botches_head.filter(|_| is_head);
    let status = match &manner.redirects {
        Some(to) => format!("307 -\r\nLocation: {to}"),
        None if manner.wants.is_some_and(|secret| !request.contains(secret)) => "401 -".into(),
        None => format!("{} -", botched.unwrap_or(200)),
    };
    let etag = manner.etag.map(|tag| format!("ETag: \"{tag}\"\r\n")).unwrap_or_default();
    let length = if botched.is_some() { 0 } else { manner.body.len() };
    let head =
        format!("HTTP/1.1 {status}\r\n{etag}Content-Length: {length}\r\nConnection: close\r\n\r\n");
    client.write_all(head.as_bytes()).await?;
    if !is_head {
        client.write_all(&manner.body[..length / 2]).await?;
        if changes.wait_for(|now| !now.stalls).await.is_ok_and(|now| !now.truncates) {
            client.write_all(&manner.body[length / 2..]).await?;
        }
    }
    Ok(())
}
