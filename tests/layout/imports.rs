//! Reads a crate's source, to find which of its top-level modules use which.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, ItemMod, ItemUse, Macro, UseTree, VisRestricted};

/// One top-level module's use of another.
pub(crate) struct Import {
    pub(crate) from: String,
    pub(crate) to: String,
    /// The file and line of the first such use.
    pub(crate) place: String,
}

/// Finds the imports of the crate whose `lib.rs` or `main.rs` is `root`.
///
/// A name that the root re-exports counts for the module that it comes from. One that the root defines is no module's.
pub(crate) fn between_modules(root: &Path) -> Vec<Import> {
    let mut reader = Reader { file: root.into(), directory: root.with_file_name(""), ..Reader::default() };
    reader.read_file();
    let mut edges = BTreeMap::new();
    for Mention { module, name, place } in &reader.mentions {
        for home in reader.homes_of(name).into_iter().filter(|home| *home != module) {
            edges.entry((module, home)).or_insert(place);
        }
    }
    edges
        .into_iter()
        .map(|((from, to), place)| Import { from: from.clone(), to: to.clone(), place: place.clone() })
        .collect()
}

const GLOB: &str = "*";

/// A path, somewhere in a top-level module, that leads through a name in the crate's root.
struct Mention {
    module: String,
    name: String,
    place: String,
}

/// Walks a crate's modules, from file to file.
#[derive(Default)]
struct Reader {
    /// The file that is being read.
    file: PathBuf,
    /// Where the files of the current module's children are.
    directory: PathBuf,
    /// The path from the crate's root to the current module.
    module: Vec<String>,
    /// Each top-level module, and the names that it defines or imports.
    modules: BTreeMap<String, Vec<String>>,
    /// Each name that the root imports, which may be a glob, and the first segment of its path.
    root_imports: Vec<(String, String)>,
    mentions: Vec<Mention>,
}

impl Reader {
    fn read_file(&mut self) {
        let text = fs::read_to_string(&self.file).unwrap_or_else(|error| panic!("{}: {error}", self.file.display()));
        self.visit_file(&syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", self.file.display())));
    }

    /// The top-level modules that a name in the crate's root stands for.
    fn homes_of(&self, name: &str) -> Vec<&String> {
        let is_home = |(module, names): &(&String, &Vec<String>)| {
            let is_exported = |as_name: &str| self.root_imports.contains(&(as_name.into(), (*module).clone()));
            name == GLOB || name == *module || is_exported(name) || is_exported(GLOB) && names.contains(&name.into())
        };
        self.modules.iter().filter(is_home).map(|(module, _)| module).collect()
    }

    fn note_name(&mut self, name: String) {
        if let [module] = &self.module[..] {
            self.modules.entry(module.clone()).or_default().push(name);
        }
    }

    /// Notes a path that climbs to the crate's root, by `crate` or by `super`. No other can leave its module.
    fn note_path(&mut self, path: &[String], line: usize) {
        let path = path.strip_prefix(&["self".to_owned()]).unwrap_or(path);
        let climbs = path.iter().take_while(|segment| *segment == "super" || *segment == "crate").count();
        let reaches_root = climbs > 0 && (path[0] == "crate" || climbs == self.module.len());
        if let (true, Some(module), Some(name)) = (reaches_root, self.module.first(), path.get(climbs)) {
            let place = format!("{}:{line}", self.file.display());
            self.mentions.push(Mention { module: module.clone(), name: name.clone(), place });
        }
    }

    fn note_use(&mut self, prefix: &[String], tree: &UseTree, line: usize) {
        let (last, name) = match tree {
            UseTree::Path(path) => {
                return self.note_use(&[prefix, &[path.ident.to_string()]].concat(), &path.tree, line);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.note_use(prefix, tree, line)),
            UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
            UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
            UseTree::Glob(_) => (GLOB.into(), GLOB.into()),
        };
        let path = [prefix, &[last]].concat();
        self.note_path(&path, line);
        if self.module.is_empty() {
            let first = path.into_iter().find(|segment| segment != "self" && segment != "crate");
            self.root_imports.push((name, first.unwrap_or_default()));
        } else {
            self.note_name(name);
        }
    }

    /// Notes the paths in a macro's tokens, which have no syntax tree.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let (mut paths, mut colons): (Vec<Vec<Ident>>, _) = (Vec::new(), 0);
        for token in tokens {
            match (&token, paths.last_mut()) {
                (TokenTree::Ident(ident), Some(path)) if colons == 2 => path.push(ident.clone()),
                (TokenTree::Ident(ident), _) => paths.push(vec![ident.clone()]),
                (TokenTree::Group(group), _) => self.note_tokens(group.stream()),
                _ => {}
            }
            colons = if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') { colons + 1 } else { 0 };
        }
        for path in paths {
            self.note_path(&Vec::from_iter(path.iter().map(Ident::to_string)), path[0].span().start().line);
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(item) {
            name_of(item).into_iter().for_each(|name| self.note_name(name.to_string()));
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !is_test_only(item) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        let name = module.ident.to_string();
        self.directory.push(&name);
        self.module.push(name);
        self.modules.entry(self.module[0].clone()).or_default();
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else {
            let beside = self.directory.with_extension("rs");
            let file = if beside.exists() { beside } else { self.directory.join("mod.rs") };
            let parent = std::mem::replace(&mut self.file, file);
            self.read_file();
            self.file = parent;
        }
        self.module.pop();
        self.directory.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.note_use(&[], &item.tree, item.use_token.span.start().line);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string()));
        self.note_path(&segments, path.segments[0].ident.span().start().line);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.note_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    /// The path in `pub(in path)` uses nothing.
    fn visit_vis_restricted(&mut self, _: &VisRestricted) {}
}

fn name_of(item: &Item) -> Option<&Ident> {
    Some(match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Mod(item) => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    })
}

/// Whether an item has `#[cfg(test)]`. Its attributes are parsed again, since each kind of item keeps its own.
fn is_test_only(item: &impl ToTokens) -> bool {
    let attributes = |input: ParseStream| Ok((Attribute::parse_outer(input)?, input.parse::<TokenStream>()?));
    let (attributes, _) = attributes.parse2(item.to_token_stream()).expect("the item has been parsed before");
    let is_test = |condition: Ident| condition == "test";
    attributes.iter().any(|attribute| attribute.path().is_ident("cfg") && attribute.parse_args().is_ok_and(is_test))
}
