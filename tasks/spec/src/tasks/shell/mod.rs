//! The `shell` task: a command line or a short script.

mod evaluation;
mod first_program;
mod quoting;
mod strict;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::template::Piece;
use crate::validation::Validator;
use crate::{MAX_ARGUMENT_BYTES, ProcessSpec};

const FROM_INPUT: &str = r#"eval "$(cat)""#;

/// A command for the shell, run in the project's folder. It may hold templates such as `{{ ds }}`.
/// It stops at the first failure that it does not handle, unless a `#!` line names its shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ShellTask {
    pub command: String,
}

impl TaskType for ShellTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        first_program::record_uses(&self.command, validator);
        if self.command.trim().is_empty() {
            let hint = "for a task that does nothing, write `shell: \"true\"`";
            validator.report_with_hint(&[], "the command is empty", hint);
        } else if let Some(pieces) = validator.template(&[], &self.command)
            && let Err(message) = interpreter(&pieces).and_then(|_| script(&pieces))
        {
            validator.report(&[], message);
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        process(&preparation.render("the command", &self.command)?)
    }

    fn hides_tables(&self) -> bool {
        true
    }
}

fn process(pieces: &[Piece]) -> Result<ProcessSpec, String> {
    let (mut words, mut script) = (interpreter(pieces)?, script(pieces)?);
    if words.is_empty() {
        words = vec!["/bin/sh", "-e"];
        script.text = strict::rewrite(&script.text);
    }
    words.extend(["-c", "--"]);
    let mut process =
        ProcessSpec { program: words[0].into(), env: script.variables, ..ProcessSpec::default() };
    if script.text.len() > MAX_ARGUMENT_BYTES {
        // The rewritten script is too long for one argument.
        process.input = std::mem::replace(&mut script.text, FROM_INPUT.to_owned()).into_bytes();
    }
    process.arguments = words[1..].iter().map(Into::into).chain([script.text.into()]).collect();
    Ok(process)
}

fn script(pieces: &[Piece]) -> Result<quoting::Script, String> {
    let script = quoting::script(pieces)?;
    if script.text.len() > MAX_ARGUMENT_BYTES {
        return Err("the command is larger than 120 KiB: put it in a file of its own".to_owned());
    }
    Ok(script)
}

/// Returns the words of a shebang line such as `#!/bin/bash -e`.
fn interpreter(pieces: &[Piece]) -> Result<Vec<&str>, String> {
    let Some(Piece::Code(code)) = pieces.first() else { return Ok(Vec::new()) };
    let Some(line) = code.strip_prefix("#!").and_then(|rest| rest.lines().next()) else {
        return Ok(Vec::new());
    };
    let words: Vec<_> = line.split_whitespace().collect();
    if !words.iter().any(|word| evaluation::is_shell(word)) {
        return Err(format!("`#!{line}` names no shell: put the script in a file, and run that"));
    }
    Ok(words)
}
