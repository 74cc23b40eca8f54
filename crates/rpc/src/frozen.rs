//! Holds format 2 still: no call, field or enum value of `raftsman.internal.v2` may change its number or its type.

use std::collections::BTreeSet;
use std::fs;

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{DescriptorProto, FileDescriptorSet};

const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../proto/raftsman/internal/v2/frozen.txt");

/// A line for each call, field and enum value.
fn schema() -> BTreeSet<String> {
    let files =
        FileDescriptorSet::decode(&tonic::include_file_descriptor_set!("internal_descriptors")[..]).unwrap().file;
    let mut lines = BTreeSet::new();
    for file in &files {
        file.message_type.iter().for_each(|message| add_fields("", message, &mut lines));
        for (owner, value) in file.enum_type.iter().flat_map(|one| one.value.iter().map(move |value| (one, value))) {
            lines.insert(format!("{} {} {}", owner.name(), value.number(), value.name()));
        }
        for (owner, call) in file.service.iter().flat_map(|one| one.method.iter().map(move |call| (one, call))) {
            lines.insert(format!(
                "{} {} {} {}",
                owner.name(),
                call.name(),
                short(call.input_type()),
                short(call.output_type())
            ));
        }
    }
    lines
}

fn add_fields(outer: &str, message: &DescriptorProto, lines: &mut BTreeSet<String>) {
    let name = format!("{outer}{}", message.name());
    for field in &message.field {
        let label = match field.label() {
            Label::Repeated => "repeated ",
            _ if field.proto3_optional() => "optional ",
            _ => "",
        };
        let scalar = field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase();
        let kind = field.type_name.as_deref().map_or(&*scalar, short);
        lines.insert(format!("{name} {} {label}{kind} {}", field.number(), field.name()));
    }
    message.nested_type.iter().for_each(|nested| add_fields(&format!("{name}."), nested, lines));
}

fn short(name: &str) -> &str {
    name.trim_start_matches(".raftsman.internal.v2.")
}

/// `FREEZE=1` adds new lines to the list. Nothing removes one.
#[test]
fn the_schema_only_grows() {
    let (schema, text) = (schema(), fs::read_to_string(LIST).unwrap());
    let frozen: BTreeSet<String> = text.lines().map(String::from).collect();
    let lost = Vec::from_iter(frozen.difference(&schema));
    assert!(lost.is_empty(), "stored data or older nodes rely on these, which are gone or changed: {lost:#?}");
    if std::env::var_os("FREEZE").is_some() {
        return fs::write(LIST, Vec::from_iter(schema).join("\n") + "\n").unwrap();
    }
    let new = Vec::from_iter(schema.difference(&frozen));
    assert!(new.is_empty(), "these are new; put them behind a metadata level, and rerun with FREEZE=1: {new:#?}");
}
