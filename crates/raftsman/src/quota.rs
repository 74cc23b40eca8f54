//! `raftsman quota`: how much of each broker a client may take.

use std::collections::BTreeMap;

use anyhow::ensure;
use raftsman_metadata::quota::QuotaKind;
use raftsman_rpc::admin::quota_service_client::QuotaServiceClient;
use raftsman_rpc::admin::{AlterQuotasRequest, EntityQuotas, ListQuotasRequest, MAX_MESSAGE_BYTES, QuotaEntity};

use crate::admin_client::{self, AdminClient, Channel};
use crate::arguments::key_value;
use crate::output::{Output, byte_size, table};
use crate::units;

const CHECK: &str = "raftsman quota list";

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
    /// Set quotas for a user, a client id, both together, or an address. Each holds on each broker
    Set {
        #[command(flatten)]
        entity: Entity,
        /// producer_byte_rate or consumer_byte_rate, as in 10MiB; request_percentage; controller_mutation_rate; or, for
        /// an address, connection_creation_rate
        #[arg(required = true, value_name = "KEY=RATE", value_parser = quota)]
        quotas: Vec<(QuotaKind, f64)>,
    },
    /// List the quotas, or those of the entities that have the given parts
    List(Entity),
    /// Remove an entity's quotas
    Delete {
        #[command(flatten)]
        entity: Entity,
        /// The quotas to remove [default: all]
        #[arg(value_name = "KEY", value_parser = kind)]
        keys: Vec<QuotaKind>,
    },
}

/// Whom quotas are for. `--user` already says who logs in.
#[derive(clap::Args)]
#[group(skip)]
struct Entity {
    /// All the clients of this user together
    #[arg(long, value_name = "NAME", value_parser = user_name)]
    for_user: Option<String>,
    /// Each user who has no quota of their own
    #[arg(long, conflicts_with = "for_user")]
    default_user: bool,
    /// All the clients with this client.id together
    #[arg(long, value_name = "ID", value_parser = name)]
    client_id: Option<String>,
    /// Each client.id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
    /// This IP address
    #[arg(long, value_name = "ADDRESS", value_parser = name)]
    ip: Option<String>,
    /// Each address that has no quota of its own
    #[arg(long, conflicts_with = "ip")]
    default_ip: bool,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    match args.command {
        Command::Set { entity, quotas } => {
            let set_quotas = BTreeMap::from_iter(quotas.iter().map(|(kind, rate)| (kind.key().to_owned(), *rate)));
            ensure!(set_quotas.len() == quotas.len(), "a quota is given twice");
            alter(admin, output, AlterQuotasRequest { entity: entity.named()?, set_quotas, ..Default::default() }).await
        }
        Command::List(entity) => {
            let request = ListQuotasRequest { filter: Some(entity.into()) };
            let listed = admin.read(async |channel| client(channel).list_quotas(request.clone()).await).await?;
            output.result(&listed, |listed| text(&listed.entities))
        }
        Command::Delete { entity, keys } => {
            let keys = if keys.is_empty() { &QuotaKind::ALL[..] } else { &keys };
            let delete_quotas = keys.iter().map(|kind| kind.key().to_owned()).collect();
            alter(admin, output, AlterQuotasRequest { entity: entity.named()?, delete_quotas, ..Default::default() })
                .await
        }
    }
}

async fn alter(admin: &mut AdminClient, output: Output, request: AlterQuotasRequest) -> anyhow::Result<()> {
    let altered = admin.write(CHECK, async |channel| client(channel).alter_quotas(request).await).await?;
    output.result(&altered, |altered| match altered.result.as_ref().filter(|result| !result.quotas.is_empty()) {
        Some(result) => text(std::slice::from_ref(result)),
        None => "The entity has no quotas now.".to_owned(),
    })
}

fn text(entities: &[EntityQuotas]) -> String {
    let rows = entities.iter().flat_map(|EntityQuotas { entity, quotas }| {
        let QuotaEntity { user, client_id, ip } = entity.clone().unwrap_or_default();
        let part = |name: Option<String>| name.map(|it| if it.is_empty() { "<default>".into() } else { it });
        let [user, client_id, ip] = [user, client_id, ip].map(|name| part(name).unwrap_or_default());
        quotas.iter().map(move |(key, rate)| {
            let shown =
                if counts_bytes(key) { format!("{rate} ({}/s)", byte_size(*rate as u64)) } else { rate.to_string() };
            [user.clone(), client_id.clone(), ip.clone(), key.clone(), shown]
        })
    });
    table(["USER", "CLIENT-ID", "IP", "QUOTA", "RATE"], rows)
}

impl Entity {
    fn named(self) -> anyhow::Result<Option<QuotaEntity>> {
        let entity = QuotaEntity::from(self);
        ensure!(
            entity != QuotaEntity::default(),
            "say whose quotas these are, with --for-user, --client-id or --ip\n\
             Each also has a default, such as --default-user. --user only says who logs in."
        );
        Ok(Some(entity))
    }
}

impl From<Entity> for QuotaEntity {
    fn from(flags: Entity) -> Self {
        let part = |name: Option<String>, is_default: bool| name.or(is_default.then(String::new));
        Self {
            user: part(flags.for_user, flags.default_user),
            client_id: part(flags.client_id, flags.default_client_id),
            ip: part(flags.ip, flags.default_ip),
        }
    }
}

/// Refuses an empty name, which the API would take for the default.
fn name(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("expected a name".into()) } else { Ok(text.to_owned()) }
}

/// Takes a user as `raftsman client list` shows one too, with `User:` in front.
fn user_name(text: &str) -> Result<String, String> {
    name(raftsman_metadata::acl::user_name(text))
}

fn kind(key: &str) -> Result<QuotaKind, String> {
    let expected = || format!("expected one of {}", QuotaKind::ALL.map(QuotaKind::key).join(", "));
    QuotaKind::of_key(&key.trim().to_ascii_lowercase()).ok_or_else(expected)
}

fn quota(text: &str) -> Result<(QuotaKind, f64), String> {
    let (key, rate) = key_value(text)?;
    let kind = kind(&key)?;
    Ok((kind, self::rate(kind, rate.trim())?))
}

pub(crate) fn rate(kind: QuotaKind, text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(rate) => Ok(rate),
        Err(_) if counts_bytes(kind.key()) => Ok(units::byte_rate(text)? as f64),
        Err(_) => Err("expected a number".into()),
    }
}

fn counts_bytes(key: &str) -> bool {
    key.ends_with("_byte_rate")
}

fn client(channel: Channel) -> QuotaServiceClient<Channel> {
    QuotaServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
