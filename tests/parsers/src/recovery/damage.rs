//! What a disk, a crash or an operator can do to a partition's files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::input::Input;

/// Paths in order, each with its contents.
pub(super) type Files = Vec<(PathBuf, Vec<u8>)>;

/// The most precious kind of file that was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    /// Files that can be rebuilt from the segments.
    Hints,
    /// The topic id or the log start.
    Bounds,
    Segments,
}

/// The most changes to files. More would seldom leave anything to recover.
const MAX_CHANGES: u8 = 4;

pub(super) fn inflict(directory: &Path, stale: &Files, input: &mut Input<'_>) -> Harm {
    let (mut files, mut harm) = (files(directory), Harm::Hints);
    for _ in 0..=input.byte() % MAX_CHANGES {
        let victim = input.up_to(files.len() - 1);
        let (path, mut bytes) = files[victim].clone();
        let at = input.up_to(bytes.len());
        harm = harm.max(Harm::to(&path));
        match input.byte() % 8 {
            0 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << (input.byte() % 8)),
            1 => overwrite(&mut bytes, at, input.bytes()),
            2 => overwrite(&mut bytes, at, &vec![input.pick(&[0, 0xff]); input.byte().into()]),
            3 => bytes.truncate(at),
            4 => bytes.extend(input.bytes()),
            5 => {
                // A write that went to the wrong place.
                let (_, source) = &files[input.up_to(files.len() - 1)];
                let source = &source[input.up_to(source.len())..];
                overwrite(&mut bytes, at, &source[..input.up_to(source.len())]);
            }
            6 => {
                // Later writes that never reached the disk.
                bytes = stale.iter().find(|(old, _)| *old == path).map(|(_, old)| old.clone()).unwrap_or_default();
            }
            _ => {
                // An earlier change may have removed it.
                _ = fs::remove_file(&path);
                continue;
            }
        }
        fs::write(&path, &bytes).unwrap();
        files[victim].1 = bytes;
    }
    harm
}

impl Harm {
    pub(super) fn to(path: &Path) -> Self {
        if path.extension().is_some_and(|extension| extension == "log") {
            Self::Segments
        } else if path.ends_with("partition.metadata") || path.ends_with("log-start-offset") {
            Self::Bounds
        } else {
            Self::Hints
        }
    }
}

pub(super) fn files(directory: &Path) -> Files {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Files = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    files.sort();
    files
}

fn overwrite(bytes: &mut Vec<u8>, at: usize, new: &[u8]) {
    bytes.splice(at..bytes.len().min(at + new.len()), new.iter().copied());
}
