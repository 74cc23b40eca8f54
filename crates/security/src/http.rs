//! One HTTP request, on a connection that the caller has made and secured.

use std::io;
use std::pin::pin;

use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use crate::Socket;

/// Sends a GET on a socket of [`crate::AppProtocol::Http1`], and reads the whole response. `headers` must include `host`.
pub async fn get(
    socket: Socket,
    path: &str,
    headers: &[(&str, &str)],
    max_bytes: usize,
) -> io::Result<Response<Vec<u8>>> {
    let request = Request::get(path).header("user-agent", "raftsman");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = request.body(String::new()).map_err(io::Error::other)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
    let mut exchange = pin!(async {
        let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, max_bytes).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes().into()))
    });
    tokio::select! {
        response = &mut exchange => response,
        // A connection that has ended has handed over all that it read, or its error.
        _ = connection => exchange.await,
    }
}
