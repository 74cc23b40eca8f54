//! PKCS #12 stores.

use p12_keystore::error::Error;
use p12_keystore::{Certificate, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Entries, Passwords};

pub(super) fn read(bytes: &[u8], passwords: Passwords<'_>) -> Result<Entries, &'static str> {
    let Pkcs12Archive { keys, certs, .. } = Pkcs12Archive::from_pkcs12(bytes, passwords.store).map_err(describe)?;
    // Only keytool marks certificates as trusted. In a store with a key, the unmarked ones are that key's chain.
    let trusted = certs.iter().filter(|bag| bag.trusted || keys.is_empty()).map(|bag| der(&bag.cert)).collect();
    let store = KeyStore::from_pkcs12(bytes, passwords.store, Pkcs12ImportPolicy::Strict).map_err(describe)?;
    let own = store.private_key_chain().map(|(_, own)| own);
    Ok(Entries {
        key: own.map(|own| PrivateKeyDer::Pkcs8(own.key().as_der().to_vec().into())),
        chain: own.iter().flat_map(|own| own.certs()).map(der).collect(),
        trusted,
    })
}

fn der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}

fn describe(error: Error) -> &'static str {
    match error {
        Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) => {
            "its password, in ssl.keystore.password or ssl.truststore.password, is missing or wrong"
        }
        _ => "it is no PKCS #12 store that can be read; write it anew with `keytool -importkeystore`, or as PEM",
    }
}
