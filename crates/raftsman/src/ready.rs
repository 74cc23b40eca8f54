//! `raftsman ready`: a health check for an image that has no shell and no curl.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use raftsman_metadata::Address;
use raftsman_security::{AppProtocol, http};
use tokio::time::timeout;

use crate::client_security::{TlsArgs, Transport, cannot_connect};

/// A node answers from memory, so only a frozen one takes this long.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The node's admin listener
    #[arg(long, env = "RAFTSMAN_ADMIN_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9644")]
    admin_listen: Address,
    /// Also fail until the node has rejoined its ISRs since it started, as a rolling restart must wait for
    #[arg(long)]
    in_sync: bool,
    #[command(flatten)]
    tls: TlsArgs,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(Args { admin_listen: mut admin, in_sync, tls }: Args) -> anyhow::Result<()> {
    // A certificate never names the wildcard address.
    if admin.host.is_empty() || admin.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        admin.host = "localhost".into();
    }
    let (transport, _) = tls.open()?;
    let path = if in_sync { "/readyz/in-sync" } else { "/readyz" };
    let answer = timeout(TIMEOUT, failure_of(path, &transport, &admin)).await;
    if let Ok(Err(_)) = answer
        && let Some(problem) = transport.diagnose_tls(&admin, AppProtocol::Http).await
    {
        return Err(cannot_connect(admin, problem));
    }
    let answer = answer.unwrap_or_else(|late| Err(late.into()));
    match answer.with_context(|| format!("no node answers at {admin}"))? {
        Some(reason) => bail!("the node at {admin} is not ready: {reason}"),
        None => Ok(()),
    }
}

/// Why the node is not ready, in its own words. `None` if it is ready.
pub(crate) async fn not_ready_reason(transport: &Transport, admin: &Address) -> io::Result<Option<String>> {
    failure_of("/readyz", transport, admin).await
}

async fn failure_of(path: &str, transport: &Transport, admin: &Address) -> io::Result<Option<String>> {
    let socket = transport.connector.connect(admin, AppProtocol::Http1).await?;
    let response = http::get(socket, path, &[("host", &admin.to_string())], MAX_RESPONSE_BYTES).await?;
    Ok((!response.status().is_success()).then(|| String::from_utf8_lossy(response.body()).trim().to_owned()))
}
