//! Finds the cycles in a crate's imports.

use std::collections::BTreeSet;
use std::fmt;

use crate::imports::Import;

/// Modules that each depend on all the others, and the imports among them.
pub(crate) struct Cycle<'a> {
    modules: BTreeSet<&'a str>,
    imports: Vec<&'a Import>,
}

pub(crate) fn find(imports: &[Import]) -> Vec<Cycle<'_>> {
    let cycle_through = |module| {
        let leads_back = |other: &&str| reachable(imports, other).contains(module);
        BTreeSet::from_iter(reachable(imports, module).into_iter().filter(leads_back))
    };
    let cycles = BTreeSet::from_iter(imports.iter().map(|import| cycle_through(&*import.from)));
    let with_imports = |modules| {
        let cycle = Cycle { modules, imports: Vec::new() };
        let is_inside = |import: &&Import| cycle.modules.contains(&*import.from) && cycle.modules.contains(&*import.to);
        Cycle { imports: imports.iter().filter(is_inside).collect(), ..cycle }
    };
    cycles.into_iter().filter(|modules| !modules.is_empty()).map(with_imports).collect()
}

/// The modules that `start` depends on. It is among them only if it lies on a cycle.
fn reachable<'a>(imports: &'a [Import], start: &'a str) -> BTreeSet<&'a str> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(module) = pending.pop() {
        let next = imports.iter().filter(|import| import.from == module).map(|import| &*import.to);
        pending.extend(next.filter(|next| found.insert(*next)));
    }
    found
}

impl fmt::Display for Cycle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "These modules form a cycle: {}", Vec::from_iter(self.modules.iter().copied()).join(", "))?;
        self.imports.iter().try_for_each(|Import { from, to, place }| writeln!(f, "  {from} -> {to}, at {place}"))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::imports::between_modules;

    /// The cycles of a crate with these files, as a failure prints them.
    fn report(files: &[(&str, &str)]) -> String {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let imports = between_modules(&directory.path().join("lib.rs"));
        let report: String = find(&imports).iter().map(Cycle::to_string).collect();
        report.replace(&format!("{}/", directory.path().display()), "")
    }

    #[test]
    fn a_cycle_is_reported_with_its_edges_and_no_others() {
        let files = [
            ("lib.rs", "mod a; mod b; mod c; mod leaf; mod user; pub use c::{Inner as Exported};"),
            ("a.rs", "use crate::{leaf, b::B};"),
            ("b/mod.rs", "mod child;"),
            ("b/child.rs", "\nfn f(_: super::super::Exported) {}"),
            ("c.rs", "mod child;"),
            ("c/child.rs", "fn f() { assert!(crate::a::holds()); }"),
            ("leaf.rs", ""),
            ("user.rs", "use crate::a;"),
        ];
        let expected = "\
These modules form a cycle: a, b, c
  a -> b, at a.rs:1
  b -> c, at b/child.rs:2
  c -> a, at c/child.rs:1
";
        assert_eq!(report(&files), expected);
    }

    #[test]
    fn only_shipped_code_that_names_another_module_closes_a_cycle() {
        for (text, closes) in [
            ("use crate::a::A;", true),
            ("use super::{a as other};", true),
            ("use crate::*;", true),
            ("use crate::FromGlob;", true),
            ("mod inner { impl super::super::a::A {} }", true),
            ("macro_rules! m { () => { vec![$crate::a::A] } }", true),
            ("#[cfg(not(test))] use crate::a::A;", true),
            ("#[cfg(test)] use crate::a::A;", false),
            ("#[cfg(test)] mod tests;", false),
            ("impl B { #[cfg(test)] fn f(_: crate::a::A) {} }", false),
            ("mod a {} mod inner { use super::a; }", false),
            ("/// Unlike [`crate::a::A`].\npub(crate) struct B(crate::OfTheRoot);", false),
        ] {
            let root = "mod a; mod b; pub use self::a::*; struct OfTheRoot;";
            let report = report(&[("lib.rs", root), ("a.rs", "use crate::b::B; pub struct FromGlob;"), ("b.rs", text)]);
            assert_eq!(!report.is_empty(), closes, "{text}\n{report}");
        }
    }
}
