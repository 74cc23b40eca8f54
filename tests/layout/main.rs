//! The rules of the code map in `docs/architecture.md`, as tests. Code that only tests compile is exempt.

mod cycles;
mod imports;
mod workspace;

use self::workspace::Workspace;

/// Each crate, and those that it must not know. The names of our own leave out `raftsman-`.
const MUST_NOT_KNOW: &[(&str, &[&str])] = &[
    ("admin", &["broker", "bucket", "kafka", "mirror"]),
    ("archive", &["kafka", "mirror"]),
    ("broker", &["archive", "kafka", "openraft"]),
    ("bucket", &["broker", "log", "peer"]),
    ("controller", &["log", "wire"]),
    ("coordinator", &["tokio"]),
    ("decisions", &["openraft", "tokio"]),
    ("kafka", &["openraft"]),
    ("log", &["tokio"]),
    ("metadata", &["rpc", "tokio"]),
    ("mirror", &["kafka"]),
    ("node", &["clap"]),
    ("peer", &["broker", "controller", "kafka-protocol"]),
    ("replication", &["tokio"]),
];

#[test]
fn no_crate_has_a_cycle_between_its_top_level_modules() {
    let workspace = Workspace::read();
    let mut report = String::new();
    for root in workspace.crate_roots() {
        for cycle in cycles::find(&imports::between_modules(root)) {
            report += &format!("\n{cycle}");
        }
    }
    assert!(
        report.is_empty(),
        "{}\nGive each module only what it uses, or move the shared type down.",
        report.replace(&format!("{}/", workspace.directory().display()), "")
    );
}

#[test]
fn no_crate_depends_on_one_that_it_must_not_know() {
    let workspace = Workspace::read();
    let mut report = String::new();
    for (name, strangers) in MUST_NOT_KNOW {
        // A rule must not lapse because a crate was renamed.
        for unknown in strangers.iter().chain([name]).filter(|name| !workspace.mentions(name)) {
            report += &format!("\na rule names {unknown}, and the workspace has no such crate");
        }
        for stranger in *strangers {
            if let Some(chain) = workspace.dependency_chain(name, stranger) {
                report += &format!("\n{name} must not know {stranger}: {}", chain.join(" -> "));
            }
        }
    }
    assert!(report.is_empty(), "{report}");
}
