//! The security flags, as librdkafka's options.

use raftsman_security::sasl::Mechanism;
use raftsman_security::{SecurityProtocol, TlsFiles};
use rdkafka::ClientConfig;

use crate::client_security::{HEADING, Login, LoginArgs, TlsArgs};

pub(super) const PROTOCOL: &str = "security.protocol";
pub(super) const AUTHORITIES: &str = "ssl.ca.location";
pub(super) const CERTIFICATE: &str = "ssl.certificate.location";
pub(super) const KEY: &str = "ssl.key.location";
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
    /// How to log in: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
    #[arg(long, env = "RAFTSMAN_SASL_MECHANISM", value_name = "NAME", help_heading = HEADING)]
    #[arg(default_value = "SCRAM-SHA-512")]
    sasl_mechanism: Mechanism,
}

impl Args {
    /// Adds the options that the flags stand for, unless `config` has them already.
    pub(super) fn fill_in(&self, config: &mut ClientConfig) -> anyhow::Result<()> {
        let (transport, login) = (self.tls.open()?, self.login.read(config.get(PASSWORD))?);
        let mut offer = |option, value: &str| {
            if config.get(option).is_none() {
                config.set(option, value);
            }
        };
        let protocol = match (&transport.tls_files, &login) {
            (None, None) => return Ok(()),
            (Some(_), None) => SecurityProtocol::Ssl,
            (None, Some(_)) => SecurityProtocol::SaslPlaintext,
            (Some(_), Some(_)) => SecurityProtocol::SaslSsl,
        };
        offer(PROTOCOL, &protocol.to_string());
        if let Some(Login { user, password }) = &login {
            offer(MECHANISM, self.sasl_mechanism.name());
            offer(USER, user);
            offer(PASSWORD, password);
        }
        if let Some(TlsFiles { certificate, key, authorities }) = &transport.tls_files {
            let key = key.as_ref().or(certificate.as_ref());
            for (option, path) in [(AUTHORITIES, authorities.as_ref()), (CERTIFICATE, certificate.as_ref()), (KEY, key)]
            {
                path.inspect(|path| offer(option, &path.to_string_lossy()));
            }
        }
        Ok(())
    }
}

/// Whether `option` is one of TLS or SASL that only `-X` can set.
pub(super) fn has_no_flag(option: &str) -> bool {
    (option.contains("ssl.") || option.contains("sasl."))
        && ![AUTHORITIES, CERTIFICATE, KEY, MECHANISM, USER, PASSWORD].contains(&option)
}
