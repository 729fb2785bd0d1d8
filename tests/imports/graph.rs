//! Finds which of a crate's files each file uses. A re-export is followed to the file that has the item.

use proc_macro2::{TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, Macro, UseTree, Visibility};

/// Each file's text, by its path below `src`.
pub type Sources = BTreeMap<String, String>;
pub type Imports = BTreeMap<String, BTreeSet<String>>;

type Segments = Vec<String>;

/// What one file says, as it is written.
#[derive(Default)]
struct Module {
    file: String,
    /// Every path outside its unit tests.
    paths: Vec<Segments>,
    /// The path that each `use` gives a name to.
    names: BTreeMap<String, Segments>,
}

pub fn imports(sources: &Sources) -> Imports {
    let mut modules = BTreeMap::new();
    for (file, text) in sources {
        let mut module = Module { file: file.clone(), ..Module::default() };
        module.visit_file(&syn::parse_file(text).unwrap());
        let name = file.trim_end_matches(".rs").trim_end_matches("/mod");
        let place = name.split('/').filter(|_| name != "lib").map(str::to_owned).collect();
        modules.insert(place, module);
    }
    let mut imports = Imports::new();
    for (place, module) in &modules {
        let files = module.paths.iter().map(|path| resolve(&modules, place.clone(), path));
        let others = files.filter(|file| *file != module.file).map(str::to_owned);
        imports.insert(module.file.clone(), others.collect());
    }
    imports
}

/// The file that `path` leads to from the module at `place`. Another crate's path leads nowhere else.
fn resolve<'a>(
    modules: &'a BTreeMap<Segments, Module>,
    mut place: Segments,
    path: &[String],
) -> &'a str {
    for (index, segment) in path.iter().enumerate() {
        let child = [&place[..], std::slice::from_ref(segment)].concat();
        let is_last = index + 1 == path.len();
        match segment.as_str() {
            "crate" => place.clear(),
            "super" => drop(place.pop()),
            "self" => {}
            // A lone name is a variable or a function, even if a module has it too.
            _ if path.len() == 1 => break,
            _ if modules.contains_key(&child) => place = child,
            _ => {
                let named = modules[&place].names.get(segment).filter(|named| named[0] != *segment);
                let Some(named) = named.filter(|_| index > 0 || !is_last) else { break };
                return resolve(modules, place, &[&named[..], &path[index + 1..]].concat());
            }
        }
    }
    &modules[&place].file
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_use(&extended(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_use(prefix, item)),
            UseTree::Glob(_) => self.paths.push([prefix, &["self".to_owned()]].concat()),
            UseTree::Name(name) if name.ident == "self" => {
                self.add_name(prefix[prefix.len() - 1].clone(), prefix.to_vec())
            }
            UseTree::Name(name) => self.add_name(name.ident.to_string(), extended(&name.ident)),
            UseTree::Rename(name) => self.add_name(name.rename.to_string(), extended(&name.ident)),
        }
    }

    fn add_name(&mut self, name: String, path: Segments) {
        self.paths.push(path.clone());
        self.names.insert(name, path);
    }

    /// A macro's arguments are only tokens, in which a path is names joined by `::`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 && !path.is_empty() {
                self.paths.push(std::mem::take(&mut path));
            }
            colons = 0;
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.add_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.ident == "tests" {
            return;
        }
        let first_inner = self.paths.len();
        visit::visit_item_mod(self, module);
        // Inside a module of this file, `super` is this file.
        for path in &mut self.paths[first_inner..] {
            if path.first().is_some_and(|first| first == "super") {
                path.remove(0);
            }
        }
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
