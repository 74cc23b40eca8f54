//! Compiles every file under `proto/`, with no `protoc`.

#![allow(clippy::disallowed_methods, reason = "a build script is no part of the server")]

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorSet;
use protox::prost_reflect::{DescriptorPool, Kind};
use tonic_prost_build::Builder;

const PROTO_ROOT: &str = "../../proto";
const ADMIN: &str = "raftsman.admin.v1";
const INTERNAL: &str = "raftsman.internal.v2";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO_ROOT}");
    let mut compiler = protox::Compiler::new([PROTO_ROOT])?;
    compiler.include_source_info(true).include_imports(true).open_files(proto_files(Path::new(PROTO_ROOT))?)?;
    let descriptors = compiler.file_descriptor_set();

    let (internal, public) = descriptors.file.iter().cloned().partition(|file| file.package() == INTERNAL);
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("admin_descriptors.bin"), FileDescriptorSet { file: public }.encode_to_vec())?;
    fs::write(out_dir.join("internal_descriptors.bin"), FileDescriptorSet { file: internal }.encode_to_vec())?;

    let builder = tonic_prost_build::configure().bytes(format!(".{INTERNAL}")).btree_map(".");
    serialize_admin_types(builder, &compiler.descriptor_pool()).compile_fds(descriptors)?;
    Ok(())
}

fn proto_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(proto_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Derives `Serialize`. prost keeps an enum field as a number, so each one is told which enum names it.
fn serialize_admin_types(builder: Builder, pool: &DescriptorPool) -> Builder {
    let mut builder = builder
        .type_attribute(format!(".{ADMIN}"), "#[derive(serde::Serialize)]")
        .enum_attribute(format!(".{ADMIN}"), r#"#[serde(rename_all = "SCREAMING_SNAKE_CASE")]"#);
    for message in pool.all_messages().filter(|message| message.package_name() == ADMIN) {
        for field in message.fields() {
            if let Kind::Enum(named_by) = field.kind() {
                let function = if field.is_list() { "list" } else { "one" };
                let path = format!("crate::enum_names::{function}::<crate::admin::{}, _>", named_by.name());
                builder = builder
                    .field_attribute(format!(".{}", field.full_name()), format!("#[serde(serialize_with = {path:?})]"));
            }
        }
    }
    builder
}
