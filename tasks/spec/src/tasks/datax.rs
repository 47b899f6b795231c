//! The `datax` task: an existing DataX job, run by the user's own DataX.
//!
//! DataX's `-p` passes through a shell and is not escaped, so Landfall substitutes values itself.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::program::{Client, ProgramJob};
use crate::names::did_you_mean;
use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::template::TemplateError;
use crate::validation::Validator;
use crate::{Env, EnvValue, Position, ProcessSpec, is_identifier};

/// The keys of a job whose text is SQL.
const SQL_KEYS: [&str; 8] =
    ["where", "querySql", "preSql", "postSql", "session", "table", "column", "splitPk"];
/// Other keys that say which data is read or written.
const DATA_KEYS: [&str; 5] = ["path", "fileName", "partition", "index", "value"];

/// A DataX job file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DataxTask {
    /// The job file's path, relative to the project's folder.
    job: String,
    /// Values for `${NAME}` and `$NAME` in the job: templates or secrets.
    #[serde(default)]
    values: Env,
    /// JVM options, such as `-Xmx4g`.
    jvm: Option<String>,
}

impl TaskType for DataxTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        let (program, homes) = Client::Datax { limits_errors: false }.program();
        validator.program(program, homes);
        self.values.iter().for_each(|(name, value)| validator.value(&["values", name], value));
        let samples = self.values.iter().map(|(name, value)| match value {
            EnvValue::Text(text) if !text.contains('{') => (name.clone(), text.clone()),
            _ => (name.clone(), "1".to_owned()),
        });
        let Some(text) = validator.file(&["job"], &self.job) else { return };
        match fill(&text, &samples.collect()) {
            Ok(job) if job.text.contains("\"content\"") => {
                if let Some(error) = job.unfilled {
                    validator.warn_in_file(&["job"], &self.job, error);
                }
            }
            Ok(_) => validator.report(&["job"], "this is not a DataX job: it has no `content`"),
            Err(error) => validator.report_in_file(&["job"], &self.job, error),
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let mut values = BTreeMap::new();
        for (name, value) in &self.values {
            values.insert(name.clone(), preparation.value(&format!("value `{name}`"), value)?);
        }
        let RenderedJob { text, unfilled } =
            fill(&preparation.file(&self.job)?, &values).map_err(|error| error.to_string())?;
        unfilled.map_or(Ok(()), |error| Err(error.to_string()))?;
        let client = Client::Datax { limits_errors: limits_errors(&text) };
        let mut job = ProgramJob::new(client, None, preparation)?;
        job.add(self.jvm.iter().map(|options| format!("--jvm={options}")));
        job.script = Some(text);
        ProcessSpec::built_in("Program", &job)
    }

    fn hides_tables(&self) -> bool {
        true
    }
}

/// Whether the job has one of the two limits that DataX enforces.
fn limits_errors(job: &str) -> bool {
    let job: serde_json::Value = serde_json::from_str(job).unwrap_or_default();
    ["record", "percentage"].iter().any(|key| {
        let limit = &job["job"]["setting"]["errorLimit"][key];
        limit.is_number() || limit.as_str().is_some_and(|text| text.parse::<f64>().is_ok())
    })
}

struct RenderedJob {
    text: String,
    /// A warning about the first `$NAME` without a value, which DataX would use literally.
    unfilled: Option<TemplateError>,
}

/// Tracks the position in the job's text, which is not valid JSON until placeholders are filled.
#[derive(Default)]
struct JsonCursor {
    /// The string that is open, as written so far.
    string: Option<String>,
    is_escaped: bool,
    last_string: String,
    key: String,
}

fn fill(job: &str, values: &BTreeMap<String, String>) -> Result<RenderedJob, TemplateError> {
    let (mut filled, mut cursor, mut unfilled) = (String::new(), JsonCursor::default(), None);
    let mut rest = job.trim_start_matches('\u{feff}');
    while let Some((before, after)) = rest.split_once('$') {
        before.chars().for_each(|character| cursor.advance(character));
        filled += before;
        let error = |message| {
            let position = Position::at(job, job.len() - after.len() - 1);
            TemplateError { message, hint: None, position }
        };
        let word = after
            .find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
            .unwrap_or(after.len());
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, later) = braced.unwrap_or(after.split_at(word));
        rest = match values.get(name) {
            Some(value) => {
                filled += &cursor
                    .escape_value(value)
                    .map_err(|rule| error(format!("the value `{name}` {rule}")))?;
                later
            }
            None if braced.is_some() => {
                let hint = did_you_mean(name, values.keys().map(String::as_str));
                return Err(error(format!(
                    "the job has `${{{name}}}`; {}",
                    hint.unwrap_or("give it under `values`".into())
                )));
            }
            None => {
                // SQL has other uses for `$`: `v$session`, `$1`, `$.key` and `$body$`.
                let is_placeholder = is_identifier(name)
                    && !filled.ends_with(|character: char| {
                        character.is_alphanumeric() || character == '$'
                    })
                    && !later.starts_with('$');
                if is_placeholder && [&SQL_KEYS[..], &DATA_KEYS].concat().contains(&&*cursor.key) {
                    unfilled.get_or_insert_with(|| error(format!(
                        "the job has `${name}`: give it under `values`, or write a plain `$` as `\\u0024`"
                    )));
                }
                filled.push('$');
                after
            }
        };
    }
    Ok(RenderedJob { text: filled + rest, unfilled })
}

impl JsonCursor {
    fn advance(&mut self, character: char) {
        match (&mut self.string, character) {
            (Some(_), '"') if !self.is_escaped => {
                self.last_string = self.string.take().unwrap_or_default()
            }
            (Some(string), _) => string.push(character),
            (None, '"') => self.string = Some(String::new()),
            (None, ':') => self.key = std::mem::take(&mut self.last_string),
            (None, _) => {}
        }
        self.is_escaped = character == '\\' && !self.is_escaped;
    }

    /// Escapes a value for the current position.
    fn escape_value(&self, value: &str) -> Result<String, &'static str> {
        let Some(string) = &self.string else {
            let is_bare = serde_json::from_str::<serde_json::Value>(value)
                .is_ok_and(|json| json.is_number() || json.is_boolean());
            return is_bare
                .then(|| value.to_owned())
                .ok_or("stands outside quotes, so it must be a number");
        };
        let is_word = |character: char| character.is_alphanumeric() || "_.:-".contains(character);
        let value = match (SQL_KEYS.contains(&&*self.key), string.matches('\'').count() % 2 == 1) {
            (false, _) => value.to_owned(),
            (true, true) if value.contains('\\') => {
                return Err("holds a backslash, and goes into SQL");
            }
            (true, true) => value.replace('\'', "''"),
            (true, false) if value.chars().all(is_word) && !value.contains("--") => {
                value.to_owned()
            }
            (true, false) => {
                return Err(
                    "goes into SQL outside `'`, so it may hold only letters, digits and `_.:-`",
                );
            }
        };
        let quoted = serde_json::Value::String(value).to_string();
        // Escape `$`, which DataX would treat as a placeholder.
        Ok(quoted[1..quoted.len() - 1].replace('$', r"\u0024"))
    }
}
