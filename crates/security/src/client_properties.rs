//! The security in a Kafka client's `client.properties`, be it written for Java or for librdkafka.

use std::collections::BTreeMap;

use raftsman_metadata::Secret;

use crate::sasl::Mechanism;
use crate::{SecurityProtocol, SetupError, TlsStores, jaas};

/// How a client gets into a cluster. The default is plaintext with no login.
#[derive(Clone, Debug, Default)]
pub struct ClientProperties {
    pub tls: Option<TlsStores>,
    pub login: Option<(Mechanism, Login)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: Secret,
}

impl ClientProperties {
    /// Reads a file's pairs, and passes over those that are not about security. No error quotes a value.
    pub fn parse(pairs: Vec<(String, String)>) -> Result<Self, SetupError> {
        let pairs = BTreeMap::from_iter(pairs.into_iter().map(|(key, value)| (key.trim().to_ascii_lowercase(), value)));
        let get = |key: &str| pairs.get(key).map(|value| value.trim());
        if get("config.providers").is_some_and(|providers| !providers.is_empty()) {
            return Err(SetupError::new("config.providers is not read: write the values themselves"));
        }
        let protocol = get("security.protocol").map_or(Ok(SecurityProtocol::Plaintext), str::parse);
        let protocol = protocol.map_err(|why| SetupError::new(format!("security.protocol: {why}")))?;
        Ok(Self {
            tls: protocol.has_tls().then(|| TlsStores::from_settings(get)).transpose()?,
            login: protocol.has_sasl().then(|| login(get)).transpose()?,
        })
    }
}

fn login<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<(Mechanism, Login), SetupError> {
    let mechanism = Mechanism::with_password(get("sasl.mechanism").or(get("sasl.mechanisms")).unwrap_or_default());
    let mechanism =
        mechanism.map_err(|why| SetupError::new(format!("sasl.mechanism: {why}; no other is supported")))?;
    let mut options = jaas::options(get("sasl.jaas.config").unwrap_or_default());
    let mut find = |name: &str| {
        let found = options.remove(name).or(get(&format!("sasl.{name}")).map(str::to_owned));
        found.ok_or_else(|| {
            SetupError::new(format!("the login has no {name}: give it in sasl.jaas.config, or as sasl.{name}"))
        })
    };
    Ok((mechanism, Login { user: find("username")?, password: find("password")?.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(lines: &str) -> Result<ClientProperties, SetupError> {
        let pairs = lines.lines().filter_map(|line| line.split_once('='));
        ClientProperties::parse(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    #[test]
    fn javas_and_librdkafkas_spellings_give_the_same_login() {
        let logins = [
            r#"sasl.jaas.config=a.b.ScramLoginModule required username="ann" password="a;b=\"c\" d";"#,
            r#"sasl.jaas.config=a.b.ScramLoginModule required password = 'a;b="c" d' username=ann;"#,
            "sasl.username=ann\nsasl.password=a;b=\"c\" d",
        ];
        for login in logins {
            let parsed = parse(&format!("Security.Protocol = sasl_plaintext\nsasl.mechanism=plain\n{login}")).unwrap();
            let expected = Login { user: "ann".into(), password: "a;b=\"c\" d".into() };
            assert_eq!((parsed.tls, parsed.login), (None, Some((Mechanism::Plain, expected))));
        }
    }

    #[test]
    fn a_refusal_names_the_setting_and_no_secret() {
        for (lines, named) in [
            ("sasl.mechanism=GSSAPI", "sasl.mechanism"),
            ("sasl.mechanism=OAUTHBEARER", "sasl.mechanism"),
            ("sasl.mechanism=PLAIN\nsasl.jaas.config=Module required password=hunter2;", "username"),
            ("ssl.ca.pem=hunter2\nssl.truststore.location=x", "ssl.ca.pem"),
        ] {
            let message = parse(&format!("security.protocol=SASL_SSL\n{lines}")).unwrap_err().to_string();
            assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
        }
    }
}
