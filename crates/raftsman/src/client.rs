//! `raftsman client`: who is doing what.

use std::time::Duration;

use raftsman_rpc::admin::client_service_client::ClientServiceClient;
use raftsman_rpc::admin::{Client, ListClientsRequest, ListClientsResponse, MAX_MESSAGE_BYTES};

use crate::admin_client::{self, AdminClient};
use crate::output::{Output, byte_size, commas, counted, span, table};
use crate::watch::watch;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: admin_client::Args,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Rank the Kafka clients by their traffic, with their errors and their time throttled
    List {
        /// Only the clients whose user, id, address or software holds this text
        filter: Option<String>,
        /// The most clients to show; 0 for all
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u16,
        /// Show them again every second
        #[arg(long)]
        watch: bool,
    },
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    let Command::List { filter, limit, watch: is_watching } = args.command;
    let request = ListClientsRequest { filter: filter.unwrap_or_default(), limit: limit.into() };
    let list = async |admin: &mut AdminClient| {
        let client = |channel| ClientServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        admin.read(async |channel| client(channel).list_clients(request.clone()).await).await
    };
    if is_watching { watch(admin, output, list, text).await } else { output.result(&list(admin).await?, text) }
}

fn text(ListClientsResponse { clients, omitted, silent_nodes }: &ListClientsResponse) -> String {
    let header =
        ["CLIENT-ID", "USER", "ADDRESS", "SOFTWARE", "CONNS", "IN/S", "OUT/S", "REQUESTS/S", "THROTTLED", "ERRORS"];
    let mut text = table(header, clients.iter().map(row));
    if *omitted > 0 {
        text += &format!("\n\nand {}, which --limit 0 shows", counted(omitted, "quieter client"));
    }
    if !silent_nodes.is_empty() {
        text +=
            &format!("\n\nThe figures lack what these brokers serve, which did not answer: {}", commas(silent_nodes));
    }
    text
}

fn row(client: &Client) -> [String; 10] {
    let (rate, total) = (client.rate.unwrap_or_default(), client.total.unwrap_or_default());
    let throttled = match total.throttled_ms.cast_unsigned() {
        0 => String::new(),
        millis @ ..1000 => format!("{millis}ms"),
        millis => span(Duration::from_millis(millis)),
    };
    [
        client.client_id.clone(),
        client.principal.clone(),
        client.address.clone(),
        client.software.clone(),
        client.connections.to_string(),
        byte_size(rate.bytes_in),
        byte_size(rate.bytes_out),
        rate.requests.to_string(),
        throttled,
        if total.errors == 0 { String::new() } else { format!("{} ({})", total.errors, client.last_error) },
    ]
}
