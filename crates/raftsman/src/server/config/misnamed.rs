//! `KAFKA_*` variables that name no setting, and whose authors would think that they secure the node.

use anyhow::bail;
use raftsman_metadata::settings::{
    ADVERTISED_LISTENERS, ALLOW_EVERYONE_IF_NO_ACL_FOUND, AUTHORIZER_CLASS_NAME, INTER_BROKER_LISTENER_NAME,
    LISTENER_SECURITY_PROTOCOL_MAP, LISTENERS, SASL_ENABLED_MECHANISMS, SECURITY_INTER_BROKER_PROTOCOL,
    SSL_CLIENT_AUTH, Setting,
};

/// The settings without which a node would start, and be more open than was meant.
const GUARDS: [&Setting; 9] = [
    ADVERTISED_LISTENERS,
    ALLOW_EVERYONE_IF_NO_ACL_FOUND,
    AUTHORIZER_CLASS_NAME,
    INTER_BROKER_LISTENER_NAME,
    LISTENER_SECURITY_PROTOCOL_MAP,
    LISTENERS,
    SASL_ENABLED_MECHANISMS,
    SECURITY_INTER_BROKER_PROTOCOL,
    SSL_CLIENT_AUTH,
];
/// The variables by which Bitnami's image creates users.
const BITNAMI_LOGINS: [&str; 6] = [
    "client.passwords",
    "client.users",
    "controller.password",
    "controller.user",
    "inter.broker.password",
    "inter.broker.user",
];
const MAX_TYPOS: usize = 2;
/// Shorter beginnings are alike by chance.
const MIN_SHARED: usize = 9;

/// `key` is what the variable's name stands for, and is no setting.
pub(super) fn ensure_asks_for_no_security(key: &str, value: &str) -> anyhow::Result<()> {
    // Kubernetes sets such variables for every service, as for one that is named kafka-authorizer.
    let is_service_link = key.split('.').any(|word| ["port", "service"].contains(&word));
    if is_service_link || ["", "false", "none"].contains(&value.trim().to_ascii_lowercase().as_str()) {
        return Ok(());
    }
    if BITNAMI_LOGINS.contains(&key) {
        bail!("it is not supported: users are those of `raftsman user`, and nodes know each other by certificates");
    }
    if key.starts_with("tls.") && key.ends_with(".client.auth") {
        bail!("it is not read: give KAFKA_SSL_CLIENT_AUTH, or KAFKA_LISTENER_NAME_<NAME>_SSL_CLIENT_AUTH");
    }
    match GUARDS.iter().filter_map(|guard| guard.node_name()).find(|name| resembles(key, name)) {
        Some(name) => bail!("unknown setting {key:?}, which resembles {name}; correct the variable, or unset it"),
        None => Ok(()),
    }
}

/// Whether `key` is `name` mistyped, drawn out, or cut short by no more than half.
fn resembles(key: &str, name: &str) -> bool {
    let [key, name] = [key, name].map(|text| text.replace(['.', '_', '-'], ""));
    let shared = key.len().min(name.len());
    let [key_start, name_start] = [&key, &name].map(|text| text.chars().take(shared).collect::<String>());
    let typos = strsim::damerau_levenshtein;
    typos(&key, &name) <= MAX_TYPOS || shared >= MIN_SHARED.max(name.len() / 2) && typos(&key_start, &name_start) <= 1
}
