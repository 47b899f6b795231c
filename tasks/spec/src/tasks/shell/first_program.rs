//! Finds the first program that a command runs. Later ones may depend on earlier commands.

use crate::validation::Validator;

/// Commands that do not affect what can be run after them.
const NEUTRAL_COMMANDS: [&str; 9] =
    [":", "[", "date", "echo", "printf", "set", "sleep", "test", "true"];
/// Builtins and keywords, after which nothing can be known without running the script.
const SHELL_BUILTINS: &str = ". alias builtin case cd command declare eval exit export false for \
    function getopts hash if kill let local mapfile pushd pwd read readonly return select shift \
    shopt source time trap type typeset ulimit umask unset until wait while";
/// Programs whose first argument is a script.
const INTERPRETERS: [&str; 8] =
    ["Rscript", "bash", "node", "perl", "python", "python3", "ruby", "sh"];

pub fn record_uses(command: &str, validator: &mut Validator<'_>) {
    let Some((program, script)) = first_program(command) else { return };
    if program.contains('/') && !program.starts_with('/') {
        validator.script(program);
    } else {
        validator.program(program, &[]);
    }
    match script {
        Some(path) if path.starts_with('/') => validator.uses.files.push(path.to_owned()),
        Some(path) => validator.script(path),
        None => {}
    }
}

fn first_program(command: &str) -> Option<(&str, Option<&str>)> {
    let is_plain = |word: &&str| {
        word.chars().all(|character| character.is_alphanumeric() || "_-./+".contains(character))
    };
    let lines = command.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    for line in lines {
        // A fallback, a function, a here-document or a template condition.
        if ["||", "()", "<<", "{%"].iter().any(|mark| line.contains(mark)) {
            return None;
        }
        for part in line.split(';').flat_map(|command| command.split("&&")) {
            let mut words = part.split_whitespace().skip_while(|&word| word == "exec");
            let Some(first) = words.next() else { continue };
            if NEUTRAL_COMMANDS.contains(&first) {
                // An open quote may hide the next separator, and `>` may write the script.
                let is_open =
                    ['"', '\'', '`'].iter().any(|&quote| part.matches(quote).count() % 2 == 1);
                if is_open || part.contains(['\\', '(', '>', '#']) {
                    return None;
                }
                continue;
            }
            let is_program =
                is_plain(&first) && SHELL_BUILTINS.split(' ').all(|builtin| builtin != first);
            let script = words.next().filter(is_plain).filter(|word| !word.starts_with('-'));
            return is_program.then(|| (first, script.filter(|_| INTERPRETERS.contains(&first))));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::first_program;

    #[test]
    fn only_a_program_that_surely_runs_first_is_named() {
        assert_eq!(first_program("./report.sh \"$LANDFALL_DS\""), Some(("./report.sh", None)));
        let script = "#!/bin/bash\nset -e\necho 'go'; exec python3 jobs/a.py {{ ds }} && ./b";
        assert_eq!(first_program(script), Some(("python3", Some("jobs/a.py"))));
        assert_eq!(first_program("sh -c x"), Some(("sh", None)));
        for command in [
            "cd jobs && ./a",
            "a || b",
            "X=1 a",
            "echo 'a; b'",
            "echo x > a; sh a",
            "$TOOL",
            "{{ params.tool }}",
            "f() { true; }; f",
            "exit 3",
            "true",
        ] {
            assert_eq!(first_program(command), None, "{command}");
        }
    }
}
