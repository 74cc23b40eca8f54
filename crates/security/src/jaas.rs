//! JAAS entries, in which Kafka's Java clients and brokers keep the options of a login.

use std::collections::BTreeMap;

use regex_lite::Regex;

/// The options of a JAAS entry, such as `Module required username="ann" password='it\'s';`.
pub(crate) fn options(entry: &str) -> BTreeMap<String, String> {
    let [option, escape] = [r#"([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))"#, r"\\(.)"]
        .map(|pattern| Regex::new(pattern).expect("the pattern is valid"));
    let pairs = option.captures_iter(entry).map(|found| found.extract());
    pairs.map(|(_, [name, value])| (name.to_owned(), escape.replace_all(value, "$1").into_owned())).collect()
}
