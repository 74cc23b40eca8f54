//! Releases that clients reach from outside Kubernetes.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};
use raftsman_tests::{Client, Credentials, client_config, http, requests};

use super::release::{Release, expect};
use crate::docker::{output, output_given};
use crate::wait;
use crate::writer::Writer;

const TOPIC: &str = "roleplay";
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
const SECURED: &str = "--values tests/compose/kubernetes/secured.yml";
/// The names that the manual asks for in a certificate, and the nodes' addresses.
const HOSTS: &str = "*.raftsman-nodes.secured.svc.cluster.local,raftsman.secured.svc.cluster.local,\
                     10.88.0.11,10.88.0.12,10.88.0.13";
/// Stands in for the Prometheus operator's definition, and takes any fields.
const SERVICE_MONITORS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - {name: v1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

/// Separate controllers, TLS, users and a ServiceMonitor.
pub(super) fn through_node_ports(directory: &Path) -> anyhow::Result<()> {
    let release = Release::in_new_namespace("secured")?;
    output_given(release.kubectl_command().args(["create", "-f", "-"]), SERVICE_MONITORS)?;
    let anonymous = create_secrets(&release, directory)?;
    release.apply(&format!("{SECURED} --no-hooks"))?;
    let pods = release.wait_for_pods(6, &[])?;
    release.check_racks(&pods[..3])?;
    // The users' job would pause for ten seconds if it came before the cluster. It runs twice, as upgrades repeat it.
    release.apply(SECURED)?;
    set_passwords(&release, "second")?;
    release.apply(SECURED)?;
    expect(&release.raftsman("acl list")?, r#"$(RAFTSMAN_USER): "a", #b"#)?;

    release.raftsman(&format!("topic create {TOPIC} -c min.insync.replicas=2"))?;
    expect(&release.raftsman(&format!("topic describe {TOPIC}"))?, "PartitionCount: 2")?;
    let login = |user, password| anonymous.clone().with_login("SCRAM-SHA-512".parse().unwrap(), user, password);
    let (application, bootstrap) = (login("application", "second"), "10.88.0.11:30090");
    let mut client =
        wait::until("the node port answers", || Ok(Client::try_connect_as(bootstrap.parse()?, &application)?))?;
    let brokers = client.call(&requests::metadata(TOPIC)).brokers;
    let mut told = Vec::from_iter(brokers.iter().map(|broker| format!("{}:{}", broker.host, broker.port)));
    told.sort_by_key(|address| address.split_once(':').map(|(_, port)| port.to_owned()));
    let expected =
        (30091..).zip(&pods[..3]).map(|(port, pod)| format!("{}:{port}", pod.node.replace("node-", "10.88.0.1")));
    ensure!(expected.eq(told.clone()), "a client outside is told to connect to {told:?}");
    ensure!(
        Client::try_connect_as(bootstrap.parse()?, &login("application", "first")).is_err(),
        "the old password works"
    );
    Writer::start(application.configure(client_config(bootstrap)), TOPIC, vec![0, 1])?.finish()?;
    let error = client.call(&requests::metadata("other")).topics[0].error_code;
    ensure!(error == TOPIC_AUTHORIZATION_FAILED, "a topic that no ACL allows gives error {error}");
    println!("  a user from a secret writes and reads by TLS, through node ports");

    scrape_as_the_monitor_says(&release, directory)?;
    release.uninstall()
}

pub(super) fn through_a_load_balancer(_: &Path) -> anyhow::Result<()> {
    const ADDRESS: &str = "10.88.0.50";
    let release = Release::in_new_namespace("load-balancer")?;
    let options =
        "brokers.replicas=1,brokers.storage.persistent=false,external.enabled=true,external.allowInsecure=true";
    release.apply(&format!("--set {options},spread.zoneLabel=absent"))?;
    wait::until("the pod waits for its load balancer", || {
        expect(&release.kubectl("logs raftsman-0 -c pod-settings")?, "its load balancer has no address yet")
    })?;
    // There is no cloud to do this. kube-proxy then carries the address.
    let status = format!(r#"{{"status":{{"loadBalancer":{{"ingress":[{{"ip":"{ADDRESS}"}}]}}}}}}"#);
    release.kubectl(&format!("patch service raftsman-0-external --subresource status --patch {status}"))?;
    let pods = release.wait_for_pods(1, &[])?;
    expect(&release.raftsman("cluster status")?, &format!("{ADDRESS}:9094"))?;
    expect(&release.kubectl("logs raftsman-0 -c pod-settings")?, "has no rack")?;
    Writer::start(client_config(&format!("{ADDRESS}:9094")), TOPIC, vec![0])?.finish()?;
    let console = "GET / HTTP/1.0\r\nHost: raftsman.load-balancer.svc";
    let answer = http::send(format!("{}:9644", pods[0].address).parse()?, &Credentials::default(), console)?;
    ensure!(answer.status == 200, "the console refuses the service's name: {}", answer.body);
    println!("  a broker on a node with no zone waits for its load balancer, and serves through it");
    release.uninstall()
}

/// Returns the credentials of a client that trusts the nodes.
fn create_secrets(release: &Release, directory: &Path) -> anyhow::Result<Credentials> {
    let (authority, key, certificate) = ("tls/ca.pem", "tls/tls.key", "tls/tls.crt");
    let raftsman = env::current_exe()?.with_file_name("raftsman");
    output(Command::new(raftsman).args(["certs", "--dir", "tls", "--host", HOSTS]).current_dir(directory))?;
    // cert-manager keeps the key apart from the certificate.
    let both = fs::read_to_string(directory.join("tls/node.pem"))?;
    let (first, second) = both.split_at(both.find("-----BEGIN PRIVATE").context("node.pem holds no key")?);
    fs::write(directory.join(certificate), first)?;
    fs::write(directory.join(key), second)?;
    let files = format!("--from-file=ca.crt={authority},{certificate},{key}");
    output(release.kubectl_command().args(["create", "secret", "generic", "tls", &files]).current_dir(directory))?;
    set_passwords(release, "first")?;
    Ok(Credentials { authorities: Some(directory.join(authority)), ..Credentials::default() })
}

fn set_passwords(release: &Release, application: &str) -> anyhow::Result<String> {
    let secret = format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: passwords}}\n\
         stringData: {{admin: admin-secret, prometheus: metrics-secret, application: {application}}}"
    );
    output_given(release.kubectl_command().args(["apply", "-f", "-"]), &secret)
}

/// Does what Prometheus would: it reaches each endpoint by its address, with the monitor's server name and login.
fn scrape_as_the_monitor_says(release: &Release, directory: &Path) -> anyhow::Result<()> {
    let monitor = |path: &str| release.kubectl(&format!("get servicemonitor raftsman -o jsonpath={{.spec.{path}}}"));
    let secret = |part: &str| {
        let field = |field| monitor(&format!("endpoints[0].basicAuth.{part}.{field}"));
        let template = format!(r#"go-template={{{{index .data "{}" | base64decode}}}}"#, field("key")?);
        output(release.kubectl_command().args(["get", "secret", &field("name")?, "-o", &template]))
    };
    let selector = monitor("selector.matchLabels")?.replace(['{', '}', '"'], "").replace(':', "=");
    let addresses = "jsonpath={.items[*].endpoints[*].addresses[0]}";
    let addresses = release.kubectl(&format!("get endpointslices -l {selector} -o {addresses}"))?;
    ensure!(addresses.split(' ').count() == 6, "the monitor selects {addresses:?}");
    let (name, scheme) = (monitor("endpoints[0].tlsConfig.serverName")?, monitor("endpoints[0].scheme")?);
    let login = format!("{}:{}", secret("username")?, secret("password")?);
    for address in addresses.split(' ') {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--noproxy", "*", "--cacert", "tls/ca.pem", "--user", &login]);
        curl.args(["--resolve", &format!("{name}:9644:{address}"), &format!("{scheme}://{name}:9644/metrics")]);
        expect(&output(curl.current_dir(directory))?, "raftsman_")?;
    }
    println!("  all six nodes can be scraped as the ServiceMonitor says");
    Ok(())
}
