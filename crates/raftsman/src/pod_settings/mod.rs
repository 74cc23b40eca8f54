//! `raftsman pod-settings`: writes the settings that only Kubernetes knows, for the server in the same pod to read.

mod api;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use raftsman_metadata::Address;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::api::Api;
use crate::output::{self, commas};
use crate::signals::StopSignals;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The properties file to write, for `raftsman server --config`
    #[arg(long, value_name = "FILE")]
    file: PathBuf,
    /// The Kubernetes node that this pod runs on
    #[arg(long, value_name = "NAME", value_parser = api::object_name)]
    node: String,
    /// Take broker.rack from this label of the node, such as topology.kubernetes.io/zone
    #[arg(long, value_name = "LABEL")]
    rack_label: Option<String>,
    /// Advertise the listener EXTERNAL at the address of this NodePort or LoadBalancer service
    #[arg(long, value_name = "NAME", value_parser = api::object_name)]
    service: Option<String>,
    /// Advertise this host with the service's port
    #[arg(long, value_name = "HOST", requires = "service")]
    host: Option<String>,
    /// Another listener to advertise; may be repeated
    #[arg(long, value_name = "NAME://HOST:PORT", requires = "service")]
    advertise: Vec<String>,
    /// How long to keep trying, as while a load balancer is being made
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    // A container's first process ignores any signal that it does not handle, which would hold up the pod's deletion.
    let (api, mut signals) = (Api::of_pod()?, StopSignals::new()?);
    let settings = tokio::select! {
        settings = keep_trying(&api, &args) => settings?,
        () = signals.next() => bail!("stopped before Kubernetes gave the settings"),
    };
    fs::write(&args.file, &settings).with_context(|| format!("cannot write {}", args.file.display()))?;
    output::print(format!("Wrote {}.\n{settings}", args.file.display()).trim_end())
}

/// Any failure may pass: a new pod can be ahead of its network, its rights and its service.
async fn keep_trying(api: &Api, args: &Args) -> anyhow::Result<String> {
    let (deadline, mut reported) = (Instant::now() + Duration::from_secs(args.timeout.into()), String::new());
    loop {
        match settings(api, args).await {
            Err(error) if Instant::now() < deadline => {
                let cause = format!("{error:#}");
                if cause != reported {
                    output::note(format_args!("waiting: {cause}"));
                    reported = cause;
                }
                sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

async fn settings(api: &Api, args: &Args) -> anyhow::Result<String> {
    let (mut lines, name) = (String::new(), &args.node);
    if let Some(label) = &args.rack_label {
        match api.node(name).await?["metadata"]["labels"][label].as_str() {
            Some(rack) => lines += &property("broker.rack", rack)?,
            None => lines += &format!("# Node {name} has no label {label:?}, so this broker has no rack.\n"),
        }
    }
    if let Some(service) = &args.service {
        let found = api.service(service).await?;
        let needs_node = found["spec"]["type"] == "NodePort" && args.host.is_none();
        let node = if needs_node { api.node(name).await? } else { Value::Null };
        let address = outside_address(&found, &node, args.host.as_deref());
        let external = format!("EXTERNAL://{}", address.with_context(|| format!("service {service}"))?);
        lines += &property("advertised.listeners", &commas(args.advertise.iter().chain([&external])))?;
    }
    Ok(lines)
}

/// Where a client outside Kubernetes reaches the service's first port.
fn outside_address(service: &Value, node: &Value, host: Option<&str>) -> anyhow::Result<Address> {
    let ports = &service["spec"]["ports"][0];
    let (host, port) = match service["spec"]["type"].as_str().unwrap_or_default() {
        "NodePort" => (host.or_else(|| node_address(node)).context("its node has no address")?, &ports["nodePort"]),
        "LoadBalancer" => {
            let ingress = &service["status"]["loadBalancer"]["ingress"][0];
            let host = host.or(ingress["hostname"].as_str()).or(ingress["ip"].as_str());
            (host.context("its load balancer has no address yet")?, &ports["port"])
        }
        other => bail!("its type is {other:?}, and only a NodePort or a LoadBalancer can be reached from outside"),
    };
    Ok(format!("{host}:{port}").parse()?)
}

fn node_address(node: &Value) -> Option<&str> {
    let addresses = node["status"]["addresses"].as_array()?;
    let of_kind = |kind: &str| addresses.iter().find(|one| one["type"] == kind)?["address"].as_str();
    of_kind("ExternalIP").or_else(|| of_kind("InternalIP"))
}

/// One line of a properties file. No value may begin another.
fn property(key: &str, value: &str) -> anyhow::Result<String> {
    ensure!(!value.contains(|c: char| c.is_control() || c == '\\'), "{value:?} cannot be the value of {key}");
    Ok(format!("{key}={value}\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outside(kind: &str, ingress: Value, addresses: Value, host: Option<&str>) -> String {
        let service = json!({
            "spec": {"type": kind, "ports": [{"port": 9094, "nodePort": 30001}]},
            "status": {"loadBalancer": {"ingress": ingress}},
        });
        let address = outside_address(&service, &json!({"status": {"addresses": addresses}}), host);
        address.map_or_else(|error| error.to_string(), |address| address.to_string())
    }

    #[test]
    fn a_node_port_is_on_the_nodes_outermost_address() {
        let inner = json!({"type": "InternalIP", "address": "fd00::1"});
        let both = json!([inner, {"type": "ExternalIP", "address": "192.0.2.1"}]);
        assert_eq!(outside("NodePort", Value::Null, json!([inner]), None), "[fd00::1]:30001");
        assert_eq!(outside("NodePort", Value::Null, both.clone(), None), "192.0.2.1:30001");
        assert_eq!(outside("NodePort", Value::Null, both, Some("k.example")), "k.example:30001");
        assert_eq!(outside("NodePort", Value::Null, json!([]), None), "its node has no address");
    }

    #[test]
    fn a_load_balancer_is_waited_for_unless_its_name_is_given() {
        let balancer = |ingress, host| outside("LoadBalancer", ingress, Value::Null, host);
        assert_eq!(balancer(json!([{"ip": "192.0.2.1"}]), None), "192.0.2.1:9094");
        assert_eq!(balancer(json!([{"ip": "192.0.2.1", "hostname": "lb.example"}]), None), "lb.example:9094");
        assert_eq!(balancer(Value::Null, None), "its load balancer has no address yet");
        assert_eq!(balancer(Value::Null, Some("k.example")), "k.example:9094");
        assert!(outside("ClusterIP", Value::Null, Value::Null, None).contains("\"ClusterIP\""));
    }

    #[test]
    fn a_value_cannot_add_a_setting() {
        assert_eq!(property("broker.rack", "a").unwrap(), "broker.rack=a\n");
        assert!(property("broker.rack", "a\nsuper.users=User:x").is_err() && property("broker.rack", "a\\").is_err());
    }
}
