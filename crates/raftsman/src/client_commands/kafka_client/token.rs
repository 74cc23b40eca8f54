//! Hands a command's token to librdkafka, which asks for one at its start and again before each expires.

use std::error::Error;
use std::time::UNIX_EPOCH;

use raftsman_security::claimed_expiry;
use rdkafka::client::OAuthToken;

use crate::client_security::TokenSource;

/// The option whose value librdkafka passes back when it asks. It says where the token is, and never holds it.
pub(super) const SOURCE: &str = "sasl.oauthbearer.config";
const FILE: &str = "file:";
const VARIABLE: &str = "variable";

pub(super) fn option(source: &TokenSource) -> String {
    match source {
        TokenSource::File(path) => format!("{FILE}{}", path.display()),
        TokenSource::Variable => VARIABLE.into(),
    }
}

/// Reads what [`option`] has written.
pub(super) fn source(option: Option<&str>) -> Option<TokenSource> {
    match option? {
        VARIABLE => Some(TokenSource::Variable),
        other => other.strip_prefix(FILE).map(|path| TokenSource::File(path.into())),
    }
}

/// Answers librdkafka's request for a token.
pub(crate) fn current(option: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
    let token = source(option).ok_or("give --token-file or RAFTSMAN_TOKEN")?.read().map_err(|it| format!("{it:#}"))?;
    let expires = claimed_expiry(&token).ok_or("the token is not a JWT that has an expiry")?;
    let lifetime_ms = expires.duration_since(UNIX_EPOCH)?.as_millis().try_into()?;
    // The broker takes the principal from the token, and not from this name.
    Ok(OAuthToken { token, principal_name: "raftsman".into(), lifetime_ms })
}
