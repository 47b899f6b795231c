//! Finds the files of a crate that import each other in a circle.
//!
//! A file imports another if it names an item that the other defines, directly or through
//! re-exports. Declaring a module or re-exporting an item is not an import. Test code is left out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility};

type ItemPath = Vec<String>;
type Modules = BTreeMap<ItemPath, Module>;

/// One source file.
#[derive(Default)]
struct Module {
    file: PathBuf,
    children: Vec<String>,
    /// What each name from a `use` stands for.
    aliases: BTreeMap<String, ItemPath>,
    references: Vec<ItemPath>,
}

/// Describes each circle by the imports in it.
pub fn circles(root_file: &Path) -> Vec<String> {
    let (mut modules, folder) = (Modules::new(), root_file.parent().unwrap());
    load(&mut modules, Vec::new(), root_file.to_owned(), folder);
    let mut graph = DiGraph::new();
    let nodes: BTreeMap<_, _> = modules.keys().map(|path| (path, graph.add_node(path))).collect();
    for (path, module) in &modules {
        for reference in &module.references {
            let target = resolve(&modules, path, reference).filter(|target| target != path);
            if let Some(target) = target {
                graph.update_edge(nodes[path], nodes[&target], reference.join("::"));
            }
        }
    }
    let name = |node| modules[graph[node]].file.strip_prefix(folder).unwrap().display();
    let describe = |circle: Vec<_>| {
        let mut text = format!("a circle in {}:", folder.display());
        for edge in graph.raw_edges() {
            let (from, to) = (edge.source(), edge.target());
            if circle.contains(&from) && circle.contains(&to) {
                text += &format!("\n  {} -> {} ({})", name(from), name(to), edge.weight);
            }
        }
        text
    };
    tarjan_scc(&graph).into_iter().filter(|circle| circle.len() > 1).map(describe).collect()
}

fn load(modules: &mut Modules, path: ItemPath, file: PathBuf, folder: &Path) {
    let syntax = syn::parse_file(&std::fs::read_to_string(&file).unwrap()).unwrap();
    let mut module = Module { file, ..Module::default() };
    module.visit_file(&syntax);
    for child in &module.children {
        let folder = folder.join(child);
        let files = [folder.with_extension("rs"), folder.join("mod.rs")];
        let file = files.into_iter().find(|file| file.exists()).unwrap();
        load(modules, [&path[..], std::slice::from_ref(child)].concat(), file, &folder);
    }
    modules.insert(path, module);
}

/// Returns the module that defines the item, if it is an item of this crate.
fn resolve(modules: &Modules, from: &ItemPath, reference: &[String]) -> Option<ItemPath> {
    let mut current = from.clone();
    for (index, segment) in reference.iter().enumerate() {
        let (module, rest) = (&modules[&current], &reference[index + 1..]);
        match (segment.as_str(), module.aliases.get(segment)) {
            ("crate", _) => current.clear(),
            ("super", _) => drop(current.pop()),
            ("self", _) => {}
            _ if module.children.contains(segment) && !rest.is_empty() => {
                current.push(segment.clone());
            }
            (_, Some(alias)) if alias[0] != *segment || module.children.contains(segment) => {
                return resolve(modules, &current, &[alias, rest].concat());
            }
            (_, None) if index > 0 && !module.children.contains(segment) => return Some(current),
            _ => return None,
        }
    }
    None
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
    })
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, mut path: ItemPath, is_import: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(&step.tree, path, is_import);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(tree, path.clone(), is_import));
            }
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(rename) => (rename.ident.to_string(), Some(rename.rename.to_string())),
            UseTree::Glob(_) => ("*".to_owned(), None),
        };
        path.extend((name != "self").then_some(name));
        self.references.extend(is_import.then(|| path.clone()));
        self.aliases.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.content.is_none() && !is_test_only(&item.attrs) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_test_only(&item.attrs) {
            self.add_use(&item.tree, Vec::new(), matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.references.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}
