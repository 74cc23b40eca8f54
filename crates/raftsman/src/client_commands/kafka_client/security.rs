//! The security flags, as librdkafka's options.

use raftsman_metadata::{Scram, SourceTls};
use raftsman_security::sasl::Mechanism;
use raftsman_security::{Login, SecurityProtocol};
use rdkafka::ClientConfig;

use super::token;
use crate::client_security::{Credentials, HEADING, LoginArgs, TlsArgs};

pub(super) const PROTOCOL: &str = "security.protocol";
/// The authorities, the certificate and the key, each as a file and as PEM itself.
const STORES: [[&str; 2]; 3] = [
    ["ssl.ca.location", "ssl.ca.pem"],
    ["ssl.certificate.location", "ssl.certificate.pem"],
    ["ssl.key.location", "ssl.key.pem"],
];
const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
pub(super) const MECHANISM: &str = "sasl.mechanism";
pub(super) const USER: &str = "sasl.username";
pub(super) const PASSWORD: &str = "sasl.password";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    login: LoginArgs,
    /// How --user logs in: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 [default: SCRAM-SHA-512]
    #[arg(long, env = "RAFTSMAN_SASL_MECHANISM", value_name = "NAME", help_heading = HEADING)]
    #[arg(value_parser = Mechanism::with_password)]
    sasl_mechanism: Option<Mechanism>,
}

impl Args {
    /// Adds the options that the flags stand for, unless `config` has them already.
    pub(super) fn fill_in(&self, config: &mut ClientConfig) -> anyhow::Result<()> {
        let (transport, file) = self.tls.open()?;
        let login = self.login.read(&file, config.get(PASSWORD))?;
        let mut offer = |names: &[&str], value: &str| {
            if !value.is_empty() && names.iter().all(|name| config.get(name).is_none()) {
                config.set(names[names.len() - 1], value);
            }
        };
        let protocol = match (&transport.stores, &login) {
            (None, None) => return Ok(()),
            (Some(_), None) => SecurityProtocol::Ssl,
            (None, Some(_)) => SecurityProtocol::SaslPlaintext,
            (Some(_), Some(_)) => SecurityProtocol::SaslSsl,
        };
        offer(&[PROTOCOL], &protocol.to_string());
        match &login {
            Some(Credentials::Password(Login { user, password })) => {
                let mechanism = self.sasl_mechanism.or(file.login.map(|(mechanism, _)| mechanism));
                offer(&[MECHANISM], mechanism.unwrap_or(Mechanism::Scram(Scram::Sha512)).name());
                offer(&[USER], user);
                offer(&[PASSWORD], password.expose());
            }
            Some(Credentials::Token(source)) => {
                offer(&[MECHANISM], Mechanism::OAuthBearer.name());
                offer(&[token::SOURCE], &token::option(source));
            }
            None => {}
        }
        // librdkafka reads no JKS, so it is given what the stores hold.
        if let Some(SourceTls { authorities, certificate, key, accepts_any_host }) =
            transport.stores.map(|it| it.to_pem()).transpose()?
        {
            STORES.iter().zip([&*authorities, &certificate, key.expose()]).for_each(|(names, pem)| offer(names, pem));
            offer(&[HOST_CHECK], if accepts_any_host { "none" } else { "" });
        }
        Ok(())
    }
}

/// Whether `option` is one of TLS or SASL that only librdkafka follows.
pub(super) fn has_no_flag(option: &str) -> bool {
    (option.contains("ssl.") || option.contains("sasl."))
        && !STORES.as_flattened().contains(&option)
        && ![HOST_CHECK, MECHANISM, USER, PASSWORD, token::SOURCE].contains(&option)
}
