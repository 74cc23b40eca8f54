//! The `raftsman` command. Each subcommand is a module with an `Args` and a `run`.

mod acl;
mod admin_client;
mod arguments;
mod backup;
mod certs;
mod client;
#[cfg(feature = "client-commands")]
mod client_commands;
mod client_security;
mod cluster;
mod config;
mod config_entries;
mod dev;
mod group;
mod input;
mod log;
mod manifest;
mod mirror;
mod moves;
#[cfg(any(test, not(feature = "client-commands")))]
mod no_client_commands;
mod node;
mod output;
mod pod_settings;
mod progress;
mod quota;
mod ready;
mod reassign;
mod server;
mod signals;
mod topic;
mod transaction;
mod user;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use raftsman_units as units;

#[cfg(feature = "client-commands")]
use self::client_commands::{bench, consume, produce};
#[cfg(not(feature = "client-commands"))]
use self::no_client_commands::{self as bench, self as consume, self as produce};

/// A replicated log that speaks the Apache Kafka protocol
#[derive(Parser)]
#[command(version, max_term_width = 120, after_help = "To try it out, start with `raftsman dev`.")]
enum Command {
    /// Run one node
    Server(server::Args),
    /// Run a cluster of three nodes on this machine
    Dev(dev::Args),
    /// Show the cluster's nodes and health, and balance it
    Cluster(cluster::Args),
    /// Create, inspect, change and delete topics
    Topic(topic::Args),
    /// Make the cluster's topics, configs, quotas and ACLs match a file
    Apply(manifest::apply::Args),
    /// Print the cluster's topics, configs, quotas and ACLs, as a file for `apply`
    Export(manifest::export::Args),
    /// Write records to a topic: lines of standard input, or numbered ones
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Measure the throughput and latency of any Kafka cluster, on a topic of its own
    Bench(bench::Args),
    /// Show consumer groups, share groups and their lag, and reset or delete them
    Group(group::Args),
    /// Show transactions and what they hold back, and abort them
    Transaction(transaction::Args),
    /// Copy another Kafka cluster into this one with every offset kept, and take over from it
    Mirror(mirror::Args),
    /// Back the cluster up to its bucket, and restore it or some of its topics
    Backup(backup::Args),
    /// Move partitions between brokers
    Reassign(reassign::Args),
    /// Remove a node from the cluster
    Node(node::Args),
    /// Create, list and delete the users who can log in
    User(user::Args),
    /// Say who may do what
    Acl(acl::Args),
    /// Limit how much of each broker a user, a client id or an address may take
    Quota(quota::Args),
    /// Show which Kafka clients use the cluster, and how much
    Client(client::Args),
    /// Show the nodes' settings, and change them and the log level while they run
    Config(config::Args),
    /// Make an authority, and certificates for the nodes and their clients
    Certs(certs::Args),
    /// Inspect log files on disk
    Log(log::Args),
    /// Exit 0 if one node is ready for clients, as a health check for its container
    Ready(ready::Args),
    /// Write the settings that only Kubernetes knows, as the Helm chart's pods do before they start
    PodSettings(pod_settings::Args),
    /// Print a completion script for a shell
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    dev::stop_with_supervisor();
    let outcome = match Command::parse() {
        Command::Server(args) => server::run(args),
        Command::Dev(args) => dev::run(args),
        Command::Cluster(args) => cluster::run(args),
        Command::Topic(args) => topic::run(args),
        Command::Apply(args) => manifest::apply::run(args),
        Command::Export(args) => manifest::export::run(args),
        Command::Produce(args) => produce::run(args),
        Command::Consume(args) => consume::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Group(args) => group::run(args),
        Command::Transaction(args) => transaction::run(args),
        Command::Mirror(args) => mirror::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Reassign(args) => reassign::run(args),
        Command::Node(args) => node::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Quota(args) => quota::run(args),
        Command::Client(args) => client::run(args),
        Command::Config(args) => config::run(args),
        Command::Certs(args) => certs::run(args),
        Command::Log(args) => log::run(args),
        Command::Ready(args) => ready::run(args),
        Command::PodSettings(args) => pod_settings::run(args),
        Command::Completions { shell } => print_completions(shell),
    };
    match output::unless_closed(outcome) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    // The generator panics when a write fails, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "raftsman", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &str) -> Option<String> {
        Command::try_parse_from(["raftsman"].into_iter().chain(line.split(' '))).err().map(|error| error.to_string())
    }

    #[test]
    fn documented_command_lines_parse() {
        Command::command().debug_assert();
        for line in [
            "cluster status --admin a:1,b:2 --output json",
            "topic --admin a:1 list",
            "topic create t --replica-assignment 3:2,2:1 -c cleanup.policy=compact,delete -c retention.ms=-1",
            "cluster rebalance --throttle 10MiB/s --no-wait",
            "apply - --prune --dry-run",
            "cluster elect-leaders --unclean --topic t --partition 0",
            "reassign generate --topics-to-move-json-file - --broker-list 1,2",
            "reassign execute --reassignment-json-file f --throttle 5 --wait",
            "reassign cancel",
            "mirror create old --source a:1,b:2 --source-config client.properties --topics a.* --groups b --acls --dry-run",
            "mirror promote old --topics orders --force --command-config admin.properties",
            "backup create --output json",
            "backup list --from s3://b/p",
            "backup verify",
            "backup verify b1 --from file:///b",
            "backup delete b1",
            "backup status --watch",
            "backup restore --from s3://b/p --backup b1 --topics a.*",
            "topic --tls-ca ca.pem list --tls-cert ann.pem --user ann --password-file f",
            "certs --dir d --host node1,::1 --host *.example.org --client ann@example.org --days 30",
            "user create ann --new-password-file - --user admin --password-file f",
            "acl add --allow ann --deny bob --host ::1 --operation read,DescribeConfigs --topic a --topic b --prefixed",
            "acl list --principal ann --cluster",
            "quota set --for-user ann --default-client-id producer_byte_rate=10MiB/s request_percentage=12.5 --user admin",
            "quota delete --ip ::1 connection_creation_rate",
            "client list billing --watch --limit 0",
            "config set log.level=debug --node 2",
            "config --node 2 list log.level",
            "group describe g --watch",
            "group delete-offsets g --topic t",
            "group reset-offsets g --topic t:0,1 --topic u --shift-by -5 --execute",
            "topic delete-records t --partition 0,1 --before-offset 7",
            "transaction describe --topic t --partition 0",
            "transaction abort x",
            "node decommission 3 --wait",
            "topic alter t --delete-config retention.ms",
        ] {
            assert_eq!(refusal(line), None, "{line}");
        }
    }

    #[test]
    fn a_refusal_names_what_is_wrong() {
        for (line, cause) in [
            ("topic create t --partitions 0", "--partitions"),
            ("topic create t --partitions 2 --replica-assignment 1:2", "cannot be used with"),
            ("topic create a/b", "'/'"),
            ("cluster elect-leaders --partition 0", "--topic"),
            ("reassign execute --reassignment-json-file f --throttle 0", "--throttle"),
            ("group reset-offsets g", "--to-earliest"),
            ("group reset-offsets g --to-earliest --to-latest", "cannot be used with"),
            ("topic delete-records t", "--before-offset"),
            ("transaction describe", "--topic"),
            ("transaction describe --topic t", "--partition"),
            ("transaction abort --topic t --partition 0", "--start-offset"),
            ("transaction abort x --start-offset 0", "cannot be used with"),
            ("certs --dir d --host node1:9092", "no port"),
            ("certs --dir d --client ../ann", "a letter or digit"),
            ("certs --dir d --client a/b", "a letter or digit"),
            ("certs --dir d --client CA", "is taken"),
            ("certs --dir d --client node", "is taken"),
            ("acl add --operation Read --topic t", "--allow"),
            ("acl add --allow ann --topic t", "--operation"),
            ("acl add --allow ann --operation Read", "--topic"),
            ("acl add --allow ann --consumer --topic t", "--group"),
            ("acl remove --allow ann --operation Fly --topic t", "DescribeConfigs"),
            ("quota set --client-id a producer_rate=1", "producer_byte_rate"),
            ("quota set --client-id a producer_byte_rate=fast", "10MB"),
            ("quota set --client-id= producer_byte_rate=1", "expected a name"),
            ("certs --dir d --days 0", "--days"),
            ("topic alter t", "--delete-config"),
            ("backup restore", "--from"),
            ("backup list --from=", "--from"),
        ] {
            let refusal = refusal(line).unwrap_or_default();
            assert!(refusal.contains(cause), "{line}: {refusal}");
        }
    }

    #[test]
    fn a_url_that_lacks_its_flag_is_not_repeated() {
        let refusal = refusal("backup restore s3://key:hunter2@bucket").unwrap();
        assert!(refusal.contains("--from") && !refusal.contains("hunter2"), "{refusal}");
    }

    #[test]
    #[cfg(feature = "client-commands")]
    fn the_client_commands_parse_their_flags() {
        for line in [
            "produce t --tls-ca ca.pem --user ann --sasl-mechanism plain",
            "consume t --group g --from-beginning",
            "bench --record-size 100 --rate 5000 --duration 0.5 --compression lz4 --consume after -c flush.ms=1",
            "produce t -X acks=1 --count 10 --rate 0.5 --round-robin",
            "consume t --from-beginning --max-messages 2 --print partition,offset,key",
        ] {
            assert_eq!(refusal(line), None, "{line}");
        }
        for (line, cause) in [
            ("consume t --group g --partition 0", "cannot be used with"),
            ("consume t --sasl-mechanism GSSAPI", "expected PLAIN"),
            ("bench --record-size 7", "8..="),
            ("bench --duration inf", "expected seconds"),
            ("produce t --partition 1 --round-robin", "cannot be used with"),
            ("produce t --count 1 --rate 0", "records a second"),
            ("consume t --bootstrap-server localhost", "host:port"),
        ] {
            let refusal = refusal(line).unwrap_or_default();
            assert!(refusal.contains(cause), "{line}: {refusal}");
        }
    }
}
