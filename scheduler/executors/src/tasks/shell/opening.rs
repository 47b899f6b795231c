//! The first program that a command runs. Later ones may be made or found by what runs before them.

use crate::validation::Review;

/// They change nothing about what can be run after them.
const HARMLESS: [&str; 9] = [":", "[", "date", "echo", "printf", "set", "sleep", "test", "true"];
/// The shell's own words, after which nothing can be told without running it.
const OF_THE_SHELL: &str = ". alias builtin case cd command declare eval exit export false for \
    function getopts hash if kill let local mapfile pushd pwd read readonly return select shift \
    shopt source time trap type typeset ulimit umask unset until wait while";
/// Their first argument is a script.
const INTERPRETERS: [&str; 8] =
    ["Rscript", "bash", "node", "perl", "python", "python3", "ruby", "sh"];

pub fn note(command: &str, review: &mut Review<'_>) {
    let Some((program, script)) = opening(command) else { return };
    if program.contains('/') && !program.starts_with('/') {
        review.script(program);
    } else {
        review.program(program, &[]);
    }
    match script {
        Some(path) if path.starts_with('/') => review.uses.files.push(path.to_owned()),
        Some(path) => review.script(path),
        None => {}
    }
}

fn opening(command: &str) -> Option<(&str, Option<&str>)> {
    let is_plain =
        |word: &&str| word.chars().all(|it| it.is_alphanumeric() || "_-./+".contains(it));
    let lines = command.lines().map(str::trim).filter(|it| !it.starts_with('#'));
    for line in lines {
        // A fallback, a function, a document or a condition of the template.
        if ["||", "()", "<<", "{%"].iter().any(|mark| line.contains(mark)) {
            return None;
        }
        for part in line.split(';').flat_map(|it| it.split("&&")) {
            let mut words = part.split_whitespace().skip_while(|&word| word == "exec");
            let Some(first) = words.next() else { continue };
            if HARMLESS.contains(&first) {
                // A quote that is open may hide the next separator, and `>` may write the script.
                let is_open = ['"', '\'', '`'].iter().any(|&it| part.matches(it).count() % 2 == 1);
                if is_open || part.contains(['\\', '(', '>', '#']) {
                    return None;
                }
                continue;
            }
            let is_program = is_plain(&first) && OF_THE_SHELL.split(' ').all(|it| it != first);
            let script = words.next().filter(is_plain).filter(|it| !it.starts_with('-'));
            return is_program.then(|| (first, script.filter(|_| INTERPRETERS.contains(&first))));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::opening;

    #[test]
    fn only_a_program_that_surely_runs_first_is_named() {
        assert_eq!(opening("./report.sh \"$LANDFALL_DS\""), Some(("./report.sh", None)));
        let script = "#!/bin/bash\nset -e\necho 'go'; exec python3 jobs/a.py {{ ds }} && ./b";
        assert_eq!(opening(script), Some(("python3", Some("jobs/a.py"))));
        assert_eq!(opening("sh -c x"), Some(("sh", None)));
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
            assert_eq!(opening(command), None, "{command}");
        }
    }
}
