//! HTTP, in version 1.0, where a body is all that comes before the connection closes.

use std::net::SocketAddr;

use anyhow::Context;
use raftsman_security::AppProtocol;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Credentials;
use crate::wait::block_on;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: String,
    pub body: String,
}

pub fn get(address: SocketAddr, path: &str) -> anyhow::Result<Response> {
    send(address, &Credentials::default(), &format!("GET {path} HTTP/1.0\r\nHost: {address}"))
}

/// Sends a request. `head` is its first line and headers, without the login.
pub fn send(address: SocketAddr, credentials: &Credentials, head: &str) -> anyhow::Result<Response> {
    exchange(address, credentials, head, "")
}

/// Sends a form, given in its encoding, as a page of the same address would.
pub fn post(address: SocketAddr, credentials: &Credentials, path: &str, form: &str) -> anyhow::Result<Response> {
    post_with(address, credentials, path, &format!("Host: {address}\r\nOrigin: http://{address}"), form)
}

pub fn post_with(
    address: SocketAddr,
    credentials: &Credentials,
    path: &str,
    headers: &str,
    form: &str,
) -> anyhow::Result<Response> {
    exchange(
        address,
        credentials,
        &format!("POST {path} HTTP/1.0\r\n{headers}\r\nContent-Length: {}", form.len()),
        form,
    )
}

fn exchange(address: SocketAddr, credentials: &Credentials, head: &str, body: &str) -> anyhow::Result<Response> {
    let login = credentials.authorization().map(|login| format!("\r\nAuthorization: {login}")).unwrap_or_default();
    let mut text = String::new();
    block_on(async {
        // AppProtocol::Http would agree on HTTP/2.
        let mut socket = credentials.connect(address, AppProtocol::Kafka).await?;
        socket.write_all(format!("{head}{login}\r\n\r\n{body}").as_bytes()).await?;
        socket.flush().await?;
        socket.read_to_string(&mut text).await
    })?;
    let (headers, body) = text.split_once("\r\n\r\n").context("the response is cut short")?;
    let status = headers.split(' ').nth(1).unwrap_or_default().parse()?;
    Ok(Response { status, headers: headers.into(), body: body.into() })
}
