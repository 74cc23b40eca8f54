use std::path::Path;
use std::{env, fs};

/// Writes a target's seeds into the directory that `CORPUS` names, before libFuzzer reads it.
pub fn sow(seeds: &[Vec<u8>]) {
    let Some(corpus) = env::var_os("CORPUS") else { return };
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).expect("CORPUS is a writable directory");
    }
}
