//! A dashboard on a free loopback port, and a plain HTTP client for it.

use std::{io, net::SocketAddr};

use anyhow::{Context, Result};
use axum::Router;
use dotroute::{Bus, dashboard::Dashboard};
use dotroute_testkit::in_time;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

pub(crate) struct Site {
    address: SocketAddr,
    task: JoinHandle<io::Result<()>>,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Site {
    pub(crate) async fn serve(bus: &Bus) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        Ok(Self { address, task: tokio::spawn(Dashboard::new(bus.clone()).serve(listener)) })
    }

    pub(crate) async fn mount(bus: &Bus, path: &str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let app = Router::new().nest_service(path, Dashboard::new(bus.clone()).router());
        Ok(Self { address, task: tokio::spawn(axum::serve(listener, app).into_future()) })
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Answer> {
        self.request("GET", path, "localhost").await
    }

    pub(crate) async fn request(&self, method: &str, path: &str, host: &str) -> Result<Answer> {
        let mut stream = TcpStream::connect(self.address).await?;
        stream
            .write_all(format!("{method} {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())
            .await?;
        let mut text = String::new();
        in_time("an answer", stream.read_to_string(&mut text)).await??;
        let (head, body) = text.split_once("\r\n\r\n").context("no body")?;
        let status = head.split(' ').nth(1).context("no status")?.parse()?;
        Ok(Answer { status, head: head.to_owned(), body: body.to_owned() })
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.task.abort();
    }
}
