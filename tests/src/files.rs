//! Whole directories, as an operator copies them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The contents of each file, by its path below `root`.
pub fn files_below(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(root).unwrap().map(Result::unwrap);
    let below = |entry: fs::DirEntry| match entry.path() {
        path if path.is_dir() => Vec::from_iter(
            files_below(&path).into_iter().map(|(name, bytes)| (Path::new(&entry.file_name()).join(name), bytes)),
        ),
        path => vec![(entry.file_name().into(), fs::read(path).unwrap())],
    };
    entries.flat_map(below).collect()
}

pub fn copy_directory(from: &Path, to: &Path) {
    // The ballast is megabytes of nothing, and a node makes it again.
    for (name, bytes) in
        files_below(from).into_iter().filter(|(name, _)| !name.to_string_lossy().contains("raft/ballast"))
    {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::write(to.join(name), bytes).unwrap();
    }
}
