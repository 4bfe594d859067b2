//! Compiles the protos with protox, so that this crate needs no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// Nothing prints the messages in these files, so they get no JSON code.
const WITHOUT_JSON: [&str; 3] =
    ["usher/v1/agent.proto", "usher/v1/blob.proto", "usher/v1/work.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=usher");
    let mut paths = Vec::new();
    for entry in fs::read_dir("usher/v1")? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));
    paths.sort();

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true).open_files(paths)?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    fs::write(out.join("descriptor.bin"), compiler.encode_file_descriptor_set())?;

    let mut json = pbjson_build::Builder::new();
    for file in compiler.file_descriptor_set().file {
        if !WITHOUT_JSON.contains(&file.name()) {
            json.register_file_descriptor(file);
        }
    }
    json.btree_map(["."]).emit_fields().build(&[".usher"])?;

    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Codec")
        .btree_map(".")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .skip_debug([".usher.v1.Context", ".usher.v1.HelmChart", ".usher.v1.TemplateInputs"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
