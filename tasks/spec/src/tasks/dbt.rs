//! The `dbt` task. The project's loader makes one task of each dbt node, and those of a run share
//! one `dbt build` process.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sync::FULL_REFRESH;
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::validation::{Validator, path_in_project};
use crate::{Env, EnvValue, ProcessSpec, SharedProcess};

/// Stands for secrets and upstream outputs while a project is parsed. It also passes as a port.
const PLACEHOLDER: &str = "0";
/// The artifact in which [`DbtStep::Parse`] returns the project's nodes.
pub const GRAPH_ARTIFACT: &str = "graph.json";

/// Builds a dbt project. Each model, seed, snapshot and test becomes a task of the workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DbtTask {
    /// The folder with `dbt_project.yml`, relative to the project's folder.
    project: String,
    /// The nodes to build, as for `dbt build --select`: all by default.
    #[serde(default)]
    select: Texts,
    /// The nodes to leave out, as for `--exclude`.
    #[serde(default)]
    exclude: Texts,
    /// A selector in `selectors.yml`, in place of `select` and `exclude`.
    selector: Option<String>,
    /// The target in `profiles.yml`: by default the profile's own.
    target: Option<String>,
    /// The target that test runs use. Without it they are refused.
    test_target: Option<String>,
    /// Values for dbt's `var()`. Text may be a template.
    #[serde(default)]
    vars: BTreeMap<String, Value>,
    /// How many nodes run at once: by default the target's `threads`.
    #[schemars(range(min = 1))]
    threads: Option<u16>,
    /// The dbt program, such as a virtual environment's: `dbt` by default.
    program: Option<String>,
    /// Set by the loader.
    #[serde(default)]
    #[schemars(skip)]
    pub part: DbtPart,
}

/// Which part of a `dbt` task one of its tasks is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DbtPart {
    /// The name of the `dbt` task in its workflow file.
    pub task: String,
    /// The release's file that lists the nodes.
    pub graph: String,
    pub step: DbtStep,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DbtStep {
    /// Lists the nodes, and connects to no database.
    #[default]
    Parse,
    /// The `checksum` of the node's file makes an edit count as a new version of the task.
    Node { id: String, name: String, checksum: String },
    /// Runs the `on-run-end` hooks, also after a node has failed.
    RunEndHooks,
    /// Ends dbt, and keeps the artifacts of the whole build.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub enum DbtJob {
    Parse(DbtCommand),
    /// Runs dbt for the attempts that send it a [`DbtRequest`].
    Serve(DbtCommand),
    Request(DbtRequest),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DbtCommand {
    pub program: String,
    pub project: String,
    pub arguments: Vec<String>,
    pub selector: Option<String>,
    /// The file with the nodes that the run has instances of. `None` if they need not match dbt's.
    pub graph: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum DbtRequest {
    Node {
        id: String,
        attempt: u32,
        full_refresh: bool,
    },
    /// Ends the run's dbt processes. With `must_start`, starts one first if none is running.
    Finish {
        must_start: bool,
    },
}

impl DbtTask {
    /// Returns the dbt project's path in the release, which is empty for the release's root.
    pub fn folder(&self) -> Option<String> {
        path_in_project(&self.project).ok()
    }

    /// Returns the task and environment that parse the project. Neither holds a secret.
    pub fn for_parsing(&self, env: &Env) -> (Self, Env) {
        let known = |text: &str| match reads_outputs(text) {
            true => PLACEHOLDER.to_owned(),
            false => text.to_owned(),
        };
        let env = env.iter().map(|(name, value)| match value {
            EnvValue::Text(text) => (name.clone(), EnvValue::Text(known(text))),
            EnvValue::Secret(_) => (name.clone(), EnvValue::Text(PLACEHOLDER.to_owned())),
        });
        let mut task = Self { part: DbtPart::default(), ..self.clone() };
        task.vars.values_mut().flat_map(texts).for_each(|value| {
            *value = known(value.as_str().unwrap_or_default()).into();
        });
        (task, env.collect())
    }

    /// Whether a template reads `outputs`, so that every node needs the tasks behind them.
    pub fn reads_outputs(&self, env: &Env) -> bool {
        self.vars.values().any(|value| reads_outputs(&value.to_string()))
            || env
                .values()
                .any(|value| matches!(value, EnvValue::Text(text) if reads_outputs(text)))
    }

    /// Whether `program` is a file of the release, such as a script that starts dbt.
    pub fn has_own_program(&self) -> bool {
        self.program().contains('/') && !self.program().starts_with('/')
    }

    fn program(&self) -> &str {
        self.program.as_deref().unwrap_or("dbt")
    }

    fn command(&self, preparation: &Preparation<'_>) -> Result<DbtCommand, String> {
        let target = match (preparation.test_run, &self.test_target) {
            (false, _) => &self.target,
            (true, Some(_)) => &self.test_target,
            (true, None) => {
                Err("a test would build the real tables; give the task a `test_target`")?
            }
        };
        let mut vars = self.vars.clone();
        for value in vars.values_mut().flat_map(texts) {
            *value = typed(preparation.text("`vars`", value.as_str().unwrap_or_default())?);
        }
        let vars = (!vars.is_empty()).then(|| Value::from_iter(vars).to_string());
        let joined = |texts: &Texts| (!texts.is_empty()).then(|| texts.join(" "));
        let options = [
            ("--select", joined(&self.select)),
            ("--exclude", joined(&self.exclude)),
            ("--target", target.clone()),
            ("--threads", self.threads.map(|threads| threads.to_string())),
            ("--vars", vars),
        ];
        let given = options.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?]));
        Ok(DbtCommand {
            program: self.program().to_owned(),
            project: path_in_project(&self.project)?,
            arguments: given.flatten().collect(),
            selector: self.selector.clone(),
            graph: Some(self.part.graph.clone())
                .filter(|graph| !graph.is_empty() && !preparation.test_run),
        })
    }
}

impl TaskType for DbtTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        if !self.has_own_program() {
            validator.program(self.program(), &[]);
        }
        if matches!(self.part.step, DbtStep::Parse | DbtStep::Finish) {
            let folder = self.project.trim_end_matches('/');
            validator.file(&["project"], &format!("{folder}/dbt_project.yml"));
        }
        if self.selector.is_some() {
            let keys = [("select", !self.select.is_empty()), ("exclude", !self.exclude.is_empty())];
            validator.forbid(&[], "`selector`", &keys);
        }
        for (key, selection) in [("select", &self.select), ("exclude", &self.exclude)] {
            if selection.iter().any(|text| text.contains("{{")) {
                let message = format!("`{key}` cannot be a template: it decides which tasks exist");
                validator.report(&[key], message);
            }
        }
        if self.threads == Some(0) {
            validator.report(&["threads"], "`threads` is at least 1");
        }
        for (name, mut value) in self.vars.clone() {
            for text in texts(&mut value) {
                validator.template(&["vars", &name], text.as_str().unwrap_or_default());
            }
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let (command, run) = (self.command(preparation)?, preparation.run);
        let request = match &self.part.step {
            DbtStep::Parse => return ProcessSpec::built_in("Dbt", &DbtJob::Parse(command)),
            DbtStep::Node { id, name, .. } => {
                let mut refreshed =
                    run.params.get(FULL_REFRESH).into_iter().flat_map(|tasks| tasks.split(','));
                let full_refresh = refreshed.any(|task| task == name || task == self.part.task);
                DbtRequest::Node { id: id.clone(), attempt: run.number, full_refresh }
            }
            // Only a node that succeeded has outputs.
            DbtStep::RunEndHooks => DbtRequest::Finish {
                must_start: preparation.upstream_outputs.values().any(|node| !node.is_empty()),
            },
            DbtStep::Finish => DbtRequest::Finish { must_start: false },
        };
        let shared = SharedProcess {
            key: format!("{}/{}/{}", preparation.folder.display(), run.run, self.part.task),
            process: ProcessSpec::built_in("Dbt", &DbtJob::Serve(command))?,
        };
        let process = ProcessSpec::built_in("Dbt", &DbtJob::Request(request))?;
        Ok(ProcessSpec { shared: Some(Box::new(shared)), ..process })
    }

    fn written_name(&self) -> Option<&str> {
        Some(self.part.task.as_str()).filter(|name| !name.is_empty())
    }
}

fn reads_outputs(template: &str) -> bool {
    template.contains("{{") && template.contains("outputs")
}

/// Returns the texts in a value, at any depth.
fn texts(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::String(_) => vec![value],
        Value::Array(items) => items.iter_mut().flat_map(texts).collect(),
        Value::Object(entries) => entries.values_mut().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// Makes a number or a boolean of a text that prints the same, since dbt takes `"false"` as true.
fn typed(text: String) -> Value {
    match serde_json::from_str::<Value>(&text.to_ascii_lowercase()) {
        Ok(flag @ Value::Bool(_)) => flag,
        Ok(Value::Number(number)) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_variable_keeps_its_spelling_and_is_typed_where_that_loses_nothing() {
        let values =
            ["False", "7", "0.5", "007", "1.10", "null", "[1]"].map(|text| typed(text.into()));
        assert_eq!(json!(values), json!([false, 7, 0.5, "007", "1.10", "null", "[1]"]));
    }
}
