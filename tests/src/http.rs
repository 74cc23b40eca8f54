//! Plain HTTP, in version 1.0, where a body is all that comes before the connection closes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::Context;

use crate::wait::PATIENCE;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: String,
    pub body: String,
}

pub fn get(address: SocketAddr, path: &str) -> anyhow::Result<Response> {
    let (mut stream, mut text) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut text)?;
    let (headers, body) = text.split_once("\r\n\r\n").context("the response is cut short")?;
    let status = headers.split(' ').nth(1).unwrap_or_default().parse()?;
    Ok(Response { status, headers: headers.into(), body: body.into() })
}
