//! PEM, which in a setting's value may have lost its line ends.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Entries, Passwords, encrypted_key};

const DAMAGED: &str = "its PEM is damaged or cut short";
const LEGACY_ENCRYPTION: &str =
    "its key is encrypted in OpenSSL's old way; convert it with `openssl pkcs8 -topk8 -in OLD -out NEW`";

pub(super) fn read(bytes: &[u8], passwords: Passwords<'_>) -> Result<Entries, &'static str> {
    let (text, mut entries) = (String::from_utf8_lossy(bytes), Entries::default());
    for section in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = section.split_once("-----").ok_or(DAMAGED)?;
        let (body, _) = rest.split_once("-----END ").ok_or(DAMAGED)?;
        let decoded = || match STANDARD.decode(String::from_iter(body.split_whitespace())) {
            Err(_) if body.contains("Proc-Type") => Err(LEGACY_ENCRYPTION),
            der => der.map_err(|_| DAMAGED),
        };
        match (label, passwords.key.filter(|_| entries.key.is_none())) {
            ("CERTIFICATE", _) => entries.chain.push(decoded()?.into()),
            ("PRIVATE KEY", Some(_)) => entries.key = Some(PrivateKeyDer::Pkcs8(decoded()?.into())),
            ("RSA PRIVATE KEY", Some(_)) => entries.key = Some(PrivateKeyDer::Pkcs1(decoded()?.into())),
            ("EC PRIVATE KEY", Some(_)) => entries.key = Some(PrivateKeyDer::Sec1(decoded()?.into())),
            ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                entries.key = Some(PrivateKeyDer::Pkcs8(encrypted_key::decrypt(&decoded()?, password)?.into()));
            }
            _ => {}
        }
    }
    Ok(Entries { trusted: entries.chain.clone(), ..entries })
}

pub(super) fn of_certificates(certificates: &[CertificateDer<'_>]) -> String {
    certificates.iter().map(|certificate| section("CERTIFICATE", certificate)).collect()
}

pub(super) fn of_key(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    section(label, key.secret_der())
}

fn section(label: &str, der: &[u8]) -> String {
    let lines = Vec::from_iter(der.chunks(48).map(|line| STANDARD.encode(line)));
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
