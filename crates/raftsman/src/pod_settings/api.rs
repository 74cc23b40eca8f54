//! Reads objects from the Kubernetes API, as the pod's service account.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, ensure};
use raftsman_metadata::Address;
use raftsman_security::{AppProtocol, Connector, Store, TlsStores};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TIMEOUT: Duration = Duration::from_secs(10);
/// Kubernetes stores no object of half this size.
const MAX_RESPONSE_BYTES: u64 = 4 << 20;

pub(super) struct Api {
    server: Address,
    connector: Connector,
}

impl Api {
    pub(super) fn of_pod() -> anyhow::Result<Self> {
        let variable = |name| env::var(name).with_context(|| format!("this is no Kubernetes pod: {name} is not set"));
        let server = format!("{}:{}", variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let authorities = Some(Store::file(Path::new(ACCOUNT).join("ca.crt")));
        let connector = Connector::encrypting(TlsStores { authorities, ..TlsStores::default() })?;
        Ok(Self { server: server.parse()?, connector })
    }

    pub(super) async fn node(&self, name: &str) -> anyhow::Result<Value> {
        self.get(&format!("/api/v1/nodes/{name}")).await.with_context(|| format!("cannot read node {name}"))
    }

    pub(super) async fn service(&self, name: &str) -> anyhow::Result<Value> {
        let path = format!("/api/v1/namespaces/{}/services/{name}", account_file("namespace")?);
        self.get(&path).await.with_context(|| format!("cannot read service {name}"))
    }

    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        // The token is read each time, since the kubelet renews it.
        let (server, token) = (&self.server, account_file("token")?);
        // The answer to HTTP/1.0 is not in chunks, and ends with the connection.
        let request = format!("GET {path} HTTP/1.0\r\nHost: {server}\r\nAuthorization: Bearer {token}\r\n\r\n");
        let exchange = async {
            // AppProtocol::Http would agree on HTTP/2.
            let (mut stream, mut response) = (self.connector.connect(server, AppProtocol::Kafka).await?, String::new());
            stream.write_all(request.as_bytes()).await?;
            stream.flush().await?;
            stream.take(MAX_RESPONSE_BYTES).read_to_string(&mut response).await.map(|_| response)
        };
        let response = timeout(TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into()));
        object_in(&response.with_context(|| format!("the Kubernetes API at {server} does not answer"))?)
    }
}

/// A name that is safe in a path, as every node's and every service's is.
pub(super) fn object_name(text: &str) -> Result<String, String> {
    let is_name = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if is_name { Ok(text.to_owned()) } else { Err("expected letters, digits, '-' and '.'".into()) }
}

fn account_file(name: &str) -> anyhow::Result<String> {
    let path = Path::new(ACCOUNT).join(name);
    Ok(fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned())
}

fn object_in(response: &str) -> anyhow::Result<Value> {
    let (head, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    let status = head.lines().next().and_then(|line| line.split_once(' ')).unwrap_or_default().1;
    let object = serde_json::from_str::<Value>(body);
    let message = object.as_ref().ok().and_then(|object| object["message"].as_str());
    ensure!(status.starts_with("200"), "{}", message.unwrap_or(status));
    object.context("the answer is not JSON")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_given_in_the_servers_words() {
        let error = |response| object_in(response).unwrap_err().to_string();
        assert_eq!(object_in("HTTP/1.0 200 OK\r\nA: b\r\n\r\n{\"kind\":\"Node\"}").unwrap()["kind"], "Node");
        assert_eq!(error("HTTP/1.0 403 Forbidden\r\n\r\n{\"message\":\"no right\"}"), "no right");
        assert_eq!(error("HTTP/1.0 502 Bad Gateway\r\n\r\n<html>"), "502 Bad Gateway");
        assert_eq!(error("HTTP/1.0 200 OK\r\n\r\n{\"kind\":"), "the answer is not JSON");
        assert_eq!(error(""), "the answer is not HTTP");
    }

    #[test]
    fn a_name_cannot_leave_its_path() {
        assert!(object_name("ip-10-0-0-1.ec2.internal").is_ok());
        assert!(["", "..", "a/b", "a?b", "a b", "a\r\n"].iter().all(|name| object_name(name).is_err()));
    }
}
