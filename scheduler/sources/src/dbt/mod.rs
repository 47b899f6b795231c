//! Reads a folder of dbt's `manifest.json` and `run_results.json` files as past runs.

mod file;
mod graph;
mod manifest;
mod results;
mod runs;
mod targets;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use landfall_model::time::Moment;

pub use self::file::ArtifactError;
use self::graph::Graph;
use self::manifest::Manifest;
pub use self::results::Attempt;
use self::results::Invocation;
use self::runs::DbtProject;
pub use self::runs::{Instance, Run};
use self::targets::Targets;

#[derive(Default)]
pub struct Artifacts {
    projects: BTreeMap<String, DbtProject>,
    /// What was left out or assumed, for the user.
    pub notes: BTreeSet<String>,
}

impl Artifacts {
    /// Reads the runs of one dbt target: `target`, or else each project's likeliest production.
    pub fn read(folder: &Path, target: Option<&str>) -> Result<Self, ArtifactError> {
        let (mut artifacts, files) = (Self::default(), file::find(folder)?);
        let manifests = artifacts.read_manifests(&files.manifests)?;
        let (mut invocations, mut others) = (BTreeMap::new(), BTreeSet::new());
        for path in &files.results {
            let invocation = Invocation::read(path)?;
            match invocation.reason_to_ignore() {
                Some(reason) => drop(others.insert(reason)),
                // Copies of one file count once.
                None => {
                    let key =
                        (invocation.started_at, invocation.id.clone(), invocation.command.clone());
                    invocations.entry(key).or_insert((invocation, path));
                }
            }
        }
        if !others.is_empty() {
            let others = Vec::from_iter(others).join(", ");
            artifacts.notes.insert(format!("left out the results that built nothing: {others}"));
        }
        let mut by_project = BTreeMap::<String, (Targets, Vec<_>)>::new();
        for (invocation, path) in invocations.into_values() {
            let manifest = manifest_of(&invocation, path, &manifests);
            if manifest.is_none() {
                let note = "some results have no manifest, so their nodes have no dependencies";
                artifacts.notes.insert(note.to_owned());
            }
            let name =
                manifest.map_or_else(|| invocation.main_package(), |own| own.project.clone());
            let graph = manifest.map(|manifest| Arc::clone(&manifest.graph)).unwrap_or_default();
            let (targets, own) = by_project.entry(name).or_default();
            own.push((targets.add(&invocation), invocation, graph));
        }
        let (mut left_out, mut known) = (HashSet::new(), BTreeSet::new());
        for (project, (targets, own)) in by_project {
            let (chosen, mut others) = (targets.choose(target), targets.names());
            known.extend(others.clone());
            let name = chosen.map(|position| others.remove(position));
            if !others.is_empty() {
                artifacts.notes.insert(format!(
                    "of `{project}`, read the target `{}` and left out `{}`; --dbt-target picks another",
                    name.as_deref().or(target).unwrap_or_default(),
                    others.join("`, `")
                ));
            }
            for (position, invocation, graph) in own {
                match Some(position) == chosen {
                    true => artifacts
                        .projects
                        .entry(project.clone())
                        .or_default()
                        .add(invocation, graph),
                    false => drop(left_out.insert(invocation.id)),
                }
            }
        }
        if let Some(target) = target.filter(|&name| !known.is_empty() && !known.contains(name)) {
            let known = Vec::from_iter(known).join("`, `");
            let cause = format!("no results have the target `{target}`; there are `{known}`");
            return Err(ArtifactError::new(folder, cause));
        }
        // A developer's manifest may have models that production does not.
        for (_, Manifest { project, generated_at, graph, invocation_id, .. }) in manifests {
            if invocation_id.is_none_or(|id| !left_out.contains(&id)) {
                artifacts
                    .projects
                    .entry(project)
                    .or_default()
                    .manifests
                    .push((generated_at, graph));
            }
        }
        Ok(artifacts)
    }

    /// The recorded runs, by project and then by time.
    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.projects.iter().flat_map(|(name, project)| project.runs(name))
    }

    /// For each project, the run that would start at `at`.
    pub fn next_runs(&self, at: Moment) -> impl Iterator<Item = Run<'_>> {
        self.projects.iter().map(move |(name, project)| project.next_run(name, at))
    }

    /// Returns the manifests, oldest first. Most are alike, and those share one graph.
    fn read_manifests<'a>(
        &mut self,
        paths: &'a [PathBuf],
    ) -> Result<Vec<(&'a Path, Manifest)>, ArtifactError> {
        let (mut manifests, mut graphs) = (Vec::new(), Vec::<Arc<Graph>>::new());
        for path in paths {
            let mut manifest = Manifest::read(path, &mut self.notes)?;
            match graphs.iter().rev().find(|&graph| *graph == manifest.graph) {
                Some(graph) => manifest.graph = Arc::clone(graph),
                None => graphs.push(Arc::clone(&manifest.graph)),
            }
            manifests.push((path.as_path(), manifest));
        }
        manifests.sort_by_key(|(_, manifest)| manifest.generated_at);
        // Only newer manifests state the project's name, but all have its id.
        let names = manifests
            .iter()
            .filter_map(|(_, own)| Some((own.project_id.clone()?, own.project.clone())));
        let names: HashMap<_, _> = names.collect();
        for (_, manifest) in manifests.iter_mut().filter(|(_, own)| !own.is_named) {
            if let Some(name) = manifest.project_id.as_ref().and_then(|id| names.get(id)) {
                manifest.project.clone_from(name);
            }
        }
        Ok(manifests)
    }
}

/// Returns the manifest of the same invocation or folder, else the last before it, else the first.
fn manifest_of<'a>(
    invocation: &Invocation,
    path: &Path,
    manifests: &'a [(&Path, Manifest)],
) -> Option<&'a Manifest> {
    let related = manifests.iter().filter(|(_, manifest)| {
        invocation.results.keys().any(|id| manifest.graph.position(id).is_some())
    });
    let best = related.enumerate().max_by_key(|(position, (own_path, manifest))| {
        let is_before = manifest.generated_at <= Some(invocation.ended_at);
        (
            manifest.invocation_id.as_ref() == Some(&invocation.id),
            own_path.parent() == path.parent(),
            if is_before { *position as i64 } else { -1 - *position as i64 },
        )
    });
    best.map(|(_, (_, manifest))| manifest)
}
