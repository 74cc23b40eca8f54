//! Reads objects from the Kubernetes API, as the pod's service account.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, ensure};
use raftsman_metadata::Address;
use raftsman_security::{AppProtocol, Connector, Store, TlsStores, http};
use serde_json::Value;
use tokio::time::timeout;
use tonic::codegen::http::StatusCode;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TIMEOUT: Duration = Duration::from_secs(10);
/// Kubernetes stores no object of half this size.
const MAX_RESPONSE_BYTES: usize = 4 << 20;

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
        let headers = [("host", &*server.to_string()), ("authorization", &*format!("Bearer {token}"))];
        let exchange = async {
            let socket = self.connector.connect(server, AppProtocol::Http1).await?;
            http::get(socket, path, &headers, MAX_RESPONSE_BYTES).await
        };
        let response = timeout(TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into()));
        let response = response.with_context(|| format!("the Kubernetes API at {server} does not answer"))?;
        object_in(response.status(), response.body())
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

fn object_in(status: StatusCode, body: &[u8]) -> anyhow::Result<Value> {
    let object = serde_json::from_slice::<Value>(body);
    let message = object.as_ref().ok().and_then(|object| object["message"].as_str());
    ensure!(status.is_success(), "{}", message.unwrap_or(&status.to_string()));
    object.context("the answer is not JSON")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_given_in_the_servers_words() {
        let error = |status, body: &str| object_in(status, body.as_bytes()).unwrap_err().to_string();
        assert_eq!(object_in(StatusCode::OK, br#"{"kind":"Node"}"#).unwrap()["kind"], "Node");
        assert_eq!(error(StatusCode::FORBIDDEN, r#"{"message":"no right"}"#), "no right");
        assert_eq!(error(StatusCode::BAD_GATEWAY, "<html>"), "502 Bad Gateway");
        assert_eq!(error(StatusCode::OK, r#"{"kind":"#), "the answer is not JSON");
    }

    #[test]
    fn a_name_cannot_leave_its_path() {
        assert!(object_name("ip-10-0-0-1.ec2.internal").is_ok());
        assert!(["", "..", "a/b", "a?b", "a b", "a\r\n"].iter().all(|name| object_name(name).is_err()));
    }
}
