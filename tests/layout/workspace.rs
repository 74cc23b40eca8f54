//! The workspace's crates and their dependencies, as Cargo sees them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Workspace {
    workspace_root: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    dependencies: Vec<Dependency>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// `dev` or `build`, and `None` for a normal dependency.
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: PathBuf,
}

impl Workspace {
    pub(crate) fn read() -> Self {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["metadata", "--no-deps", "--offline", "--format-version", "1"]);
        let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().expect("cannot run cargo");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.workspace_root
    }

    /// The `lib.rs` or `main.rs` of each library and program under `crates/`.
    pub(crate) fn crate_roots(&self) -> Vec<&Path> {
        let targets = self.packages.iter().flat_map(|package| &package.targets);
        let shipped = targets.filter(|target| target.kind == ["lib"] || target.kind == ["bin"]);
        let roots = shipped.map(|target| &*target.src_path);
        let roots = Vec::from_iter(roots.filter(|root| root.starts_with(self.workspace_root.join("crates"))));
        assert!(!roots.is_empty(), "no crate was found");
        roots
    }

    /// Whether `name` is a crate of the workspace, or a dependency of one.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.packages.iter().any(|package| short(&package.name) == name || package.uses().any(|used| used == name))
    }

    /// The crates by which `from` depends on `to`, if it does.
    ///
    /// One of our crates is known however many others lie between. A third party's is known only to those that name
    /// it, since to keep such a crate from its users is a job that ours have.
    pub(crate) fn dependency_chain<'a>(&'a self, from: &'a str, to: &'a str) -> Option<Vec<&'a str>> {
        let package = self.package(from)?;
        if package.uses().any(|used| used == to) {
            return Some(vec![from, to]);
        }
        self.package(to)?;
        let rest = package.uses().find_map(|used| self.dependency_chain(used, to))?;
        Some([vec![from], rest].concat())
    }

    fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| short(&package.name) == name)
    }
}

impl Package {
    fn uses(&self) -> impl Iterator<Item = &str> {
        self.dependencies.iter().filter(|one| one.kind.is_none()).map(|one| short(&one.name))
    }
}

fn short(name: &str) -> &str {
    name.strip_prefix("raftsman-").unwrap_or(name)
}

#[test]
fn our_crates_are_known_through_others_and_tests_know_what_they_like() {
    let package = |name: &str, uses: &[(&str, Option<&str>)]| {
        let dependencies =
            uses.iter().map(|(name, kind)| Dependency { name: (*name).into(), kind: kind.map(Into::into) });
        Package { name: name.into(), dependencies: dependencies.collect(), targets: Vec::new() }
    };
    let packages = vec![
        package("raftsman-top", &[("raftsman-middle", None), ("rand", Some("dev"))]),
        package("raftsman-middle", &[("raftsman-bottom", None), ("tokio", None)]),
        package("raftsman-bottom", &[]),
    ];
    let workspace = Workspace { workspace_root: PathBuf::new(), packages };
    assert_eq!(workspace.dependency_chain("top", "bottom"), Some(vec!["top", "middle", "bottom"]));
    assert_eq!(workspace.dependency_chain("middle", "tokio"), Some(vec!["middle", "tokio"]));
    for (from, to) in [("top", "tokio"), ("top", "rand"), ("bottom", "top")] {
        assert_eq!(workspace.dependency_chain(from, to), None, "{from} and {to}");
    }
}
