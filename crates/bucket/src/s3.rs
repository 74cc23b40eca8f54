//! A client of S3, set up from the variables and the file that AWS's own tools read.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use ini::{Ini, ParseOption};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientOptions, RetryConfig};
use raftsman_host::fs;

const SECRETS: [Key; 3] = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];

/// Returns the client, and the secrets that no message may show.
pub(crate) fn connect(bucket: &str) -> Result<(AmazonS3, Vec<String>), String> {
    let given = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let builder = configure(&Vec::from_iter(given))?;
    let secrets = SECRETS.iter().filter_map(|key| builder.get_config_value(key)).collect();
    // Whoever calls tries again later, so a request is repeated only through a brief fault.
    let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange; the other provider is a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = builder.with_bucket_name(bucket).with_retry(retry).build().map_err(|error| error.to_string())?;
    Ok((client, secrets))
}

fn configure(variables: &[(String, String)]) -> Result<AmazonS3Builder, String> {
    // Compose files set a variable to nothing when they have no value for it.
    let variables = variables.iter().map(|(name, value)| (&**name, value.trim())).filter(|(_, it)| !it.is_empty());
    let variable = |wanted: &str| variables.clone().find(|(name, _)| *name == wanted).map(|(_, value)| value);
    // Each call has a deadline of ours, which follows its size.
    let untimed = AmazonS3Builder::new().with_client_options(ClientOptions::new().with_timeout_disabled());
    let mut builder = with_all(untimed, variables.clone());

    if let Some(endpoint) = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint)) {
        let url = url::Url::parse(&endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
        let url = url.ok_or("AWS_ENDPOINT_URL must be http://host:port or https://host, with no user or password")?;
        builder = builder.with_allow_http(url.scheme() == "http");
    }
    if has_credentials(&builder) {
        return Ok(builder);
    }
    let usual = variable("HOME").map(|home| PathBuf::from(home).join(".aws/credentials"));
    let path = variable("AWS_SHARED_CREDENTIALS_FILE").map(PathBuf::from);
    if let Some(path) = path.or(usual.filter(|path| fs::exists(path).unwrap_or(false))) {
        let profile = variable("AWS_PROFILE").unwrap_or("default");
        let bytes = fs::read(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let options = ParseOption { enabled_escape: false, ..ParseOption::default() };
        // The parser's own message can quote a line.
        let file = Ini::load_from_str_opt(&encoding_rs::UTF_8.decode(&bytes).0, options)
            .map_err(|error| format!("line {} of {path:?} is neither [profile] nor name = value", error.line))?;
        builder = with_all(builder, file.section(Some(profile)).into_iter().flat_map(|keys| keys.iter()));
        return match has_credentials(&builder) {
            true => Ok(builder),
            false => Err(format!("{path:?} has no aws_access_key_id under [{profile}]")),
        };
    }
    // With no other source, the library would ask the cloud's metadata address.
    match variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        true => Ok(builder),
        false => Err(NO_CREDENTIALS.to_owned()),
    }
}

const NO_CREDENTIALS: &str = "there are no credentials; give the node AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                              AWS_SHARED_CREDENTIALS_FILE, or AWS_EC2_METADATA_DISABLED=false to use its machine's role";

/// Whether the library has been told where its credentials come from.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let has = |key| builder.get_config_value(&key).is_some();
    has(Key::AccessKeyId)
        || has(Key::WebIdentityTokenFile) && has(Key::RoleArn)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile)
}

fn with_all<'a>(builder: AmazonS3Builder, pairs: impl Iterator<Item = (&'a str, &'a str)>) -> AmazonS3Builder {
    let known = pairs.filter_map(|(name, value)| {
        let name = Some(name.to_ascii_lowercase()).filter(|name| name.starts_with("aws_"))?;
        Some((name.parse().ok()?, value))
    });
    known.fold(builder, |builder, (key, value)| builder.with_config(key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_for(variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variables = Vec::from_iter(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        configure(&variables).map(|builder| builder.get_config_value(&Key::SecretAccessKey))
    }

    #[test]
    fn without_credentials_no_client_is_made() {
        for variables in [&[][..], &[("AWS_ACCESS_KEY_ID", " ")], &[("AWS_WEB_IDENTITY_TOKEN_FILE", "/token")]] {
            assert_eq!(key_for(variables), Err(NO_CREDENTIALS.to_owned()));
        }
    }

    #[test]
    fn a_credentials_file_is_read_as_people_save_it_and_is_never_quoted() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("credentials");
        let key_in = |text: &str, profile| {
            std::fs::write(&path, text).unwrap();
            key_for(&[("AWS_SHARED_CREDENTIALS_FILE", path.to_str().unwrap()), ("AWS_PROFILE", profile)])
        };
        let text = "\u{feff}[default]\r\n\r\n# ours\r\nAWS_Access_Key_Id=a \r\naws_secret_access_key = b/c+d= \r\n\
                    [other]\r\naws_access_key_id=e\r\naws_secret_access_key=f";
        assert_eq!(key_in(text, ""), Ok(Some("b/c+d=".to_owned())));
        assert_eq!(key_in(text, "other"), Ok(Some("f".to_owned())));
        assert!(key_in(text, "third").unwrap_err().contains("[third]"));
        assert!(!key_in("[default]\nhush-hush", "").unwrap_err().contains("hush"));
    }
}
