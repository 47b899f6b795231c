//! The `python` task: a script, a module or a few lines of code.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::validation::Validator;
use crate::{MAX_ARGUMENT_BYTES, ProcessSpec};

/// Runs Python directly, without a shell. Give one of `file`, `module` and `code`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PythonTask {
    /// A script, relative to the project's folder.
    file: Option<String>,
    /// A module, as for `python -m`.
    module: Option<String>,
    /// Inline code. It is not a template, so read values from `sys.argv` or `os.environ`.
    code: Option<String>,
    /// Arguments, each of which may be a template.
    #[serde(default)]
    args: Texts,
    /// The interpreter, such as a virtual environment's: `python3` by default.
    interpreter: Option<String>,
}

impl PythonTask {
    fn interpreter(&self) -> &str {
        self.interpreter.as_deref().unwrap_or("python3")
    }
}

impl TaskType for PythonTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        if self.interpreter().starts_with('/') || !self.interpreter().contains('/') {
            validator.program(self.interpreter(), &[]);
        }
        match (&self.file, &self.module, &self.code) {
            (Some(path), None, None) => validator.runnable(&["file"], path),
            (None, Some(_), None) => {}
            (None, None, Some(code)) if code.len() > MAX_ARGUMENT_BYTES => {
                validator.report(&["code"], "the code is larger than 120 KiB: put it in a `file`");
            }
            (None, None, Some(code))
                if ["{{ ds", "{{ params.", "{{ outputs."]
                    .iter()
                    .any(|template| code.contains(template)) =>
            {
                let hint = "put the template under `args`, and read it from `sys.argv`";
                validator.report_with_hint(&["code"], "code is not a template", hint);
            }
            (None, None, Some(_)) => {}
            _ => validator.report(&[], "give one of `file`, `module` and `code`"),
        }
        validator.templates(&["args"], &self.args);
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let (option, what) = match (&self.file, &self.module, &self.code) {
            (Some(path), ..) => ("--", preparation.path("`file`", path)?),
            (_, Some(module), _) => ("-m", module.clone()),
            (.., code) => ("-c", code.clone().unwrap_or_default()),
        };
        // `-u` keeps the log live, and `-B` avoids writing bytecode into the release.
        let mut arguments = vec!["-uB".into(), option.into(), what.into()];
        for argument in self.args.iter() {
            arguments.push(preparation.text("an argument", argument)?.into());
        }
        Ok(ProcessSpec { program: self.interpreter().into(), arguments, ..ProcessSpec::default() })
    }

    fn hides_tables(&self) -> bool {
        true
    }
}
