//! A certificate's subject as Kafka names it, which is by Java's `X500Principal.getName()` (RFC 2253).

use std::fmt::Write;

use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{Decode, Length, Reader, SliceReader};
use x509_cert::name::Name;

use crate::Principal;

/// The attributes that RFC 2253 has a keyword for. Any other is written as its OID, with its value in hex.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

const VERSION_TAG: u8 = 0xa0;
const UTF8_STRING: u8 = 0x0c;
const BMP_STRING: u8 = 0x1e;
/// PrintableString, TeletexString, IA5String and GeneralString.
const ONE_BYTE_STRINGS: [u8; 4] = [0x13, 0x14, 0x16, 0x1b];

/// Java's releases differ in how they decode strings that are neither ASCII nor UTF8String.
#[derive(Clone, Copy)]
enum Java {
    /// Java 17 reads every string as UTF-8.
    V17,
    /// Java 25 reads each string in the character set of its type.
    V25,
}

/// One DER element. x509-cert's types will not do: they sort the attributes of an RDN, and lack some string types.
struct Element<'a> {
    tag: u8,
    contents: &'a [u8],
    encoded: &'a [u8],
}

/// The principal that a certificate names, or `None` if it has no subject.
pub(super) fn principal(certificate: &[u8]) -> Option<Principal> {
    let signed = elements(elements(certificate)?.first()?.contents)?;
    let fields = elements(signed.first()?.contents)?;
    // The serial number, the algorithm, the issuer and the validity come before the subject.
    of_subject(fields.iter().skip_while(|field| field.tag == VERSION_TAG).nth(4)?)
}

fn of_subject(subject: &Element<'_>) -> Option<Principal> {
    let name = java_name(subject, Java::V17).filter(|name| !name.is_empty())?;
    // ACLs that an earlier release stored spell a subject by RFC 4514.
    let rfc_4514 = Name::from_der(subject.encoded).ok().map(|name| name.to_string());
    Some(Principal::spelled(&name, java_name(subject, Java::V25).into_iter().chain(rfc_4514)))
}

fn java_name(subject: &Element<'_>, java: Java) -> Option<String> {
    let rdn = |rdn: &Element<'_>| {
        let attributes: Option<Vec<_>> = elements(rdn.contents)?.iter().map(|one| attribute(one, java)).collect();
        Some(attributes?.join("+"))
    };
    Some(elements(subject.contents)?.iter().rev().map(rdn).collect::<Option<Vec<_>>>()?.join(","))
}

fn attribute(attribute: &Element<'_>, java: Java) -> Option<String> {
    let [oid, value] = &elements(attribute.contents)?[..] else { return None };
    let oid = ObjectIdentifier::from_der(oid.encoded).ok()?.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    Some(match keyword.zip(text(value, java)) {
        Some((keyword, text)) => format!("{keyword}={}", escaped(&text)),
        None => value.encoded.iter().fold(format!("{}=#", keyword.unwrap_or(&oid)), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        }),
    })
}

/// An attribute's value as text, or `None` unless Java takes it for a string.
fn text(&Element { tag, contents, .. }: &Element<'_>, java: Java) -> Option<String> {
    if ![UTF8_STRING, BMP_STRING].contains(&tag) && !ONE_BYTE_STRINGS.contains(&tag) {
        return None;
    }
    Some(match (java, tag) {
        (Java::V17, _) | (_, UTF8_STRING) => String::from_utf8_lossy(contents).into_owned(),
        (Java::V25, BMP_STRING) => {
            let unit = |pair: &[u8]| pair.try_into().map_or(char::REPLACEMENT_CHARACTER as u16, u16::from_be_bytes);
            String::from_utf16_lossy(&Vec::from_iter(contents.chunks(2).map(unit)))
        }
        (Java::V25, _) => contents.iter().copied().map(char::from).collect(),
    })
}

fn escaped(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(BLANKS).len()..text.trim_end_matches(BLANKS).len();
    let mut escaped = String::new();
    for (index, c) in text.char_indices() {
        match c {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&index) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

fn elements(mut bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut found = Vec::new();
    while let Some((&tag, rest)) = bytes.split_first() {
        let mut reader = SliceReader::new(rest).ok()?;
        let contents = Length::decode(&mut reader).and_then(|length| reader.read_slice(length)).ok()?;
        let (encoded, after) = bytes.split_at(1 + usize::try_from(reader.position()).ok()?);
        found.push(Element { tag, contents, encoded });
        bytes = after;
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CN: &str = "2.5.4.3";
    const OU: &str = "2.5.4.11";

    type Attribute<'a> = (&'a str, u8, &'a [u8]);

    fn named(rdns: &[&[Attribute<'_>]]) -> Option<Principal> {
        let element = |tag, contents: &[u8]| [&[tag, contents.len() as u8], contents].concat();
        let attribute = |(oid, tag, value): &Attribute<'_>| {
            let oid = element(0x06, ObjectIdentifier::new_unwrap(oid).as_bytes());
            element(0x30, &[oid, element(*tag, value)].concat())
        };
        let rdn = |rdn: &&[Attribute<'_>]| element(0x31, &Vec::from_iter(rdn.iter().flat_map(attribute)));
        of_subject(&elements(&element(0x30, &Vec::from_iter(rdns.iter().flat_map(rdn)))).unwrap()[0])
    }

    /// The expected names are what OpenJDK 17.0.15 prints.
    #[test]
    fn a_subject_is_named_as_java_names_it() {
        let cases: &[(&[&[Attribute<'_>]], &str)] = &[
            (&[&[("2.5.4.6", 0x13, b"DE")], &[("2.5.4.10", 0x0c, b"A, B")], &[(CN, 0x0c, b"a")]], r"CN=a,O=A\, B,C=DE"),
            (&[&[("1.2.840.113549.1.9.1", 0x16, b"a@b")]], "1.2.840.113549.1.9.1=#1603614062"),
            (&[&[("2.5.4.5", 0x13, b"7")]], "2.5.4.5=#130137"),
            (&[&[(OU, 0x0c, b"zzzz"), (CN, 0x0c, b"a")]], "OU=zzzz+CN=a"),
            (&[&[(CN, 0x0c, b"#a=b#\n\0")]], "CN=\\#a\\=b\\#\n\\00"),
            (&[&[(CN, 0x0c, b"  a  b \r ")]], "CN=\\ \\ a  b\\ \\\r\\ "),
            (&[&[(CN, 0x0c, b"   ")]], r"CN=\ \ \ "),
            (&[&[(CN, 0x0c, "Müller".as_bytes())]], "CN=Müller"),
            (&[&[(CN, 0x14, b"M\xfcller")]], "CN=M\u{fffd}ller"),
            (&[&[(CN, 0x1e, b"\0A\0n")]], r"CN=\00A\00n"),
            (&[&[(CN, 0x1b, b"a")]], "CN=a"),
            (&[&[(CN, 0x1c, b"\0\0\0a")]], "CN=#1c0400000061"),
            (&[&[(CN, 0x12, b"12")]], "CN=#12023132"),
        ];
        for (rdns, expected) in cases {
            assert_eq!(named(rdns).unwrap().name(), *expected);
        }
        assert_eq!(named(&[]), None);
    }

    #[test]
    fn it_also_answers_to_the_spellings_of_later_javas_and_of_stored_acls() {
        let cases: &[(&[Attribute<'_>], &str)] = &[
            (&[(CN, 0x14, b"M\xfcller")], "User:CN=Müller"),
            (&[(CN, 0x1e, b"\0A\0n")], "User:CN=An"),
            (&[(CN, 0x1e, b"\0A\0n")], "User:2.5.4.3=#1e040041006e"),
            (&[("1.2.840.113549.1.9.1", 0x16, b"a@b")], "User:EMAIL=a@b"),
            (&[(CN, 0x0c, b"a=b")], "User:CN=a=b"),
            (&[(OU, 0x0c, b"zzzz"), (CN, 0x0c, b"a")], "User:CN=a+OU=zzzz"),
        ];
        for (rdn, spelling) in cases {
            let principal = named(&[rdn]).unwrap();
            assert!(principal.spellings().any(|one| one == *spelling), "{spelling} is not {principal:?}");
        }
    }
}
