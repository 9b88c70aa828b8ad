//! A crate's modules, the paths that each mentions, and where those lead.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result};
use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{
    Attribute, Expr, ExprLit, Item, ItemMod, Lit, Meta, UseTree,
    visit::{self, Visit},
};

/// From the crate's root, which is the empty path.
pub(super) type ModulePath = Vec<String>;
/// A path as the source has it.
type Segments = Vec<String>;

#[derive(Default)]
pub(super) struct Modules(BTreeMap<ModulePath, Module>);

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// What `use` brings in, by the name that it has here.
    imported: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    references: BTreeSet<Segments>,
}

impl Modules {
    pub(super) fn read(root: &Path) -> Result<Self> {
        let mut modules = Self::default();
        modules.add_file(Vec::new(), root, root.parent().context("a crate has no directory")?)?;
        Ok(modules)
    }

    /// `directory` has the files of its children.
    fn add_file(&mut self, path: ModulePath, file: &Path, directory: &Path) -> Result<()> {
        let parse = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?);
        let source = parse().with_context(|| format!("cannot read {}", file.display()))?;
        self.add(path, &source.items, file, directory)
    }

    fn add(
        &mut self,
        path: ModulePath,
        items: &[Item],
        file: &Path,
        directory: &Path,
    ) -> Result<()> {
        let mut module = Module::default();
        for item in items.iter().filter(|item| !is_for_tests(item)) {
            let Item::Mod(child @ ItemMod { ident, content, .. }) = item else {
                module.defined.extend(header(item).1.map(ToString::to_string));
                module.visit_item(item);
                continue;
            };
            let child_path = [&path[..], &[ident.to_string()]].concat();
            let inner = directory.join(ident.to_string());
            if let Some((_, items)) = content {
                self.add(child_path, items, file, &inner)?;
            } else if let Some(named) = path_attribute(child) {
                let named = file.with_file_name(named);
                self.add_file(child_path, &named, &named.with_file_name(""))?;
            } else {
                let flat = inner.with_extension("rs");
                let file = if flat.exists() { flat } else { inner.join("mod.rs") };
                self.add_file(child_path, &file, &inner)?;
            }
        }
        self.0.insert(path, module);
        Ok(())
    }

    /// Each module, with each path that it mentions.
    pub(super) fn references(&self) -> impl Iterator<Item = (&ModulePath, &Segments)> {
        self.0.iter().flat_map(|(path, module)| module.references.iter().map(move |it| (path, it)))
    }

    /// The modules that `path` leads to from `start`: each that re-exports it, and its own.
    pub(super) fn resolve(&self, start: &ModulePath, path: &[String]) -> Vec<ModulePath> {
        self.follow(start, path, &mut BTreeSet::new()).unwrap_or_default()
    }

    /// `None` for what is not of this crate. `seen` stops imports that lead back to themselves.
    fn follow(
        &self,
        at: &ModulePath,
        path: &[String],
        seen: &mut BTreeSet<(ModulePath, String)>,
    ) -> Option<Vec<ModulePath>> {
        let Some((name, rest)) = path.split_first() else { return Some(vec![at.clone()]) };
        let next = match name.as_str() {
            "crate" => Vec::new(),
            "self" => at.clone(),
            "super" => at.split_last()?.1.to_vec(),
            _ => [at, &path[..1]].concat(),
        };
        if self.0.contains_key(&next) {
            return self.follow(&next, rest, seen);
        }
        let module = self.0.get(at)?;
        if module.defined.contains(name) {
            return Some(vec![at.clone()]);
        }
        if !seen.insert((at.clone(), name.clone())) {
            return None;
        }
        let imported = module.imported.get(name).map(|source| [source, rest].concat());
        let through_globs = module.globs.iter().map(|glob| [glob, path].concat());
        let sources = imported.map_or_else(|| through_globs.collect(), |source| vec![source]);
        let mut found = sources.iter().find_map(|source| self.follow(at, source, seen))?;
        found.push(at.clone());
        Some(found)
    }
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, prefix: &[String]) {
        let (ident, alias) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&path.tree, &[prefix, &[path.ident.to_string()]].concat());
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(tree, prefix));
            }
            UseTree::Glob(_) => {
                self.references.insert(prefix.to_vec());
                return self.globs.push(prefix.to_vec());
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        let mut path = prefix.to_vec();
        path.extend((ident != "self").then(|| ident.to_string()));
        self.imported
            .extend(alias.or_else(|| path.last().cloned()).map(|name| (name, path.clone())));
        self.references.insert(path);
    }

    /// A lone word in lower case is far more often a variable than a module or a function.
    fn add_reference(&mut self, path: Segments) {
        if path.len() > 1 || path.iter().any(|name| name.starts_with(char::is_uppercase)) {
            self.references.insert(path);
        }
    }

    /// The arguments of a macro have no syntax tree, so this takes any words joined by `::`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(punct)
                    if punct.as_char() == ':'
                        && (colons == 1 || punct.spacing() == Spacing::Joint) =>
                {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) if colons == 2 => path.push(ident.to_string()),
                token => {
                    self.add_reference(std::mem::take(&mut path));
                    match token {
                        TokenTree::Ident(ident) => path.push(ident.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
            colons = 0;
        }
        self.add_reference(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, &[]);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_reference(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    /// `pub(in crate::a)` uses nothing of `a`.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// An item's attributes, and the name that it defines.
fn header(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Mod(item) => (&item.attrs, None),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(item: &Item) -> bool {
    header(item).0.iter().any(|attribute| {
        matches!(&attribute.meta, Meta::List(list) if list.path.is_ident("cfg") && list.tokens.to_string() == "test")
    })
}

fn path_attribute(module: &ItemMod) -> Option<String> {
    let attribute = module.attrs.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta {
        Meta::NameValue(pair) => match &pair.value {
            Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
            _ => None,
        },
        _ => None,
    }
}
