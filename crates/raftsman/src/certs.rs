//! `raftsman certs`: an authority and its certificates, for a cluster whose owner has none.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail};
use clap::value_parser;
use raftsman_security::{CertificateAuthority, IssuedCertificate};
use rustls::pki_types::ServerName;
use tempfile::NamedTempFile;

use crate::output::{self, commas};

const AUTHORITY: &str = "ca";
const NODE: &str = "node";
/// Where `raftsman ready` and the commands' default addresses look for a node.
const OWN_MACHINE: [&str; 2] = ["localhost", "127.0.0.1"];
/// How long a new authority outlasts its first certificates.
const RENEWAL_DAYS: u32 = 3650;
/// X.509's limit for a common name.
const MAX_NAME_BYTES: usize = 64;
const SECRET: u32 = 0o600;
const PUBLIC: u32 = 0o644;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write. An authority that is there already, in ca.pem and ca.key, is kept
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// Write node.pem, for this name or address of a node and for localhost; may be repeated
    #[arg(long = "host", value_name = "NAME", value_delimiter = ',', value_parser = host)]
    hosts: Vec<String>,
    /// Write NAME.pem, for a client whom ACLs know as User:CN=NAME; may be repeated
    #[arg(long = "client", value_name = "NAME", value_parser = client)]
    clients: Vec<String>,
    /// How long the certificates last
    #[arg(long, value_name = "N", default_value_t = 365, value_parser = value_parser!(u32).range(1..=36_500))]
    days: u32,
}

pub(crate) fn run(Args { dir, mut hosts, clients, days }: Args) -> anyhow::Result<()> {
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let pem = |name: &str| dir.join(format!("{name}.pem"));
    let (own, key) = (pem(AUTHORITY), pem(AUTHORITY).with_extension("key"));
    let is_new = !own.exists() && !key.exists();
    let authority = if is_new { create(&own, &key, days)? } else { open(&own, &key)? };
    let mut report =
        vec![format!("{} {} and {}.", if is_new { "Wrote" } else { "Kept" }, own.display(), key.display())];

    let issue = |name: &str, hosts: &[String]| {
        let IssuedCertificate { certificate, key } = authority.issue(name, hosts, after(days))?;
        write(&pem(name), &(certificate + &key), SECRET)
    };
    // Adding a client must not take the nodes' names away.
    if is_new || !hosts.is_empty() || !pem(NODE).exists() {
        hosts.retain(|host| !OWN_MACHINE.contains(&host.as_str()));
        hosts.extend(OWN_MACHINE.map(String::from));
        issue(NODE, &hosts)?;
        report.push(format!("Wrote {}, for the nodes at {}.", pem(NODE).display(), commas(&hosts)));
    } else {
        report.push(format!("Kept {}; --host renews it.", pem(NODE).display()));
    }
    for name in &clients {
        issue(name, &[])?;
        report.push(format!("Wrote {}, for User:CN={name}.", pem(name).display()));
    }
    output::print(&report.join("\n"))
}

fn create(own: &Path, key: &Path, days: u32) -> anyhow::Result<CertificateAuthority> {
    let (authority, issued) = CertificateAuthority::create(after(days + RENEWAL_DAYS))?;
    write(key, &issued.key, SECRET)?;
    write(own, &issued.certificate, PUBLIC)?;
    Ok(authority)
}

fn open(own: &Path, key: &Path) -> anyhow::Result<CertificateAuthority> {
    const WAY_OUT: &str = "Restore both files of the authority, or make a new one in an empty directory.";
    let read = |path: &Path| match fs::read_to_string(path) {
        Ok(text) => Ok(text.replace('\u{feff}', "")),
        Err(error) => bail!("cannot read {}: {error}\n{WAY_OUT}", path.display()),
    };
    let opened = CertificateAuthority::open(&read(own)?, &read(key)?);
    opened.map_err(|why| anyhow!("cannot use {} and {}: {why}\n{WAY_OUT}", own.display(), key.display()))
}

/// Replaces the file in one step, since a running node may read it at any time.
fn write(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let replace = || {
        let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        io::Result::Ok(file.persist(path)?)
    };
    replace().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn after(days: u32) -> SystemTime {
    SystemTime::now() + Duration::from_hours(24) * days
}

fn host(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_valid = ServerName::try_from(text.strip_prefix("*.").unwrap_or(text)).is_ok();
    is_valid.then(|| text.into()).ok_or("expected a host name or an IP address, with no port")
}

/// Parses a client's name, which must make a file name, and a subject that needs no escapes.
fn client(name: &str) -> Result<String, &'static str> {
    // Some file systems ignore case.
    if [AUTHORITY, NODE].iter().any(|taken| taken.eq_ignore_ascii_case(name)) {
        return Err("that name is taken by the authority's or the nodes' file");
    }
    let is_plain =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c));
    let fits = is_plain && name.len() <= MAX_NAME_BYTES;
    fits.then(|| name.into()).ok_or("expected up to 64 bytes: a letter or digit, and then those or any of - _ . @")
}
