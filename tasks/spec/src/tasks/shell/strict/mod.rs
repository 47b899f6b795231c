//! Rewrites a script so that `sh -e` stops at every failure that the script does not handle.
//!
//! `-e` alone misses failures in a pipe, in a substitution used as an argument, before `&&`, in a
//! background job, and in a function or subshell whose status is tested. `pipefail` does not help:
//! not every `sh` has it, and it treats a pipe closed by `head` as a failure, even in an `if`.
//!
//! Template values are not part of the text, so nothing here can make one run.

mod syntax;
mod tree;
mod words;

use self::tree::{Block, Command, Document, Item, List, Part, Pipeline};

const SUPPORT: &str = include_str!("support.sh");
/// The fallback for non-POSIX syntax. Shells that support such syntax have `pipefail`.
const PIPEFAIL: &str = "(set -o pipefail) 2>/dev/null && set -o pipefail; ";
/// Commands whose non-zero status is a test result, not a failure.
const TEST_COMMANDS: [&str; 11] =
    ["[", "test", "true", "false", "command", "type", "which", "hash", "kill", "id", "getent"];
/// Commands whose status 1 means "no match", and whose higher statuses are failures.
const SEARCH_COMMANDS: [&str; 7] = ["grep", "egrep", "fgrep", "zgrep", "pgrep", "cmp", "diff"];

pub fn rewrite(source: &str) -> String {
    if !source.contains(['|', '&', '`', '('])
        && !source.contains("$?")
        && !source.contains("pipefail")
    {
        return source.to_owned();
    }
    let is_used = |number: &u8| {
        [format!("{number}>"), format!("{number}<"), format!("&{number}")]
            .iter()
            .any(|mention| source.contains(mention))
    };
    let mut free = [7, 6, 5, 8, 4, 3, 9].into_iter().filter(|number| !is_used(number));
    let (Some(script), Some(report_fd), Some(stdout_fd)) =
        (syntax::parse(source), free.next(), free.next())
    else {
        return format!("{PIPEFAIL}{source}");
    };
    let mut writer = Rewriter {
        documents: &script.documents,
        bodies: vec![None; script.documents.len()],
        report_fd,
        stdout_fd,
        // A script that waits for or kills a specific job manages its jobs itself.
        watches_jobs: source.contains("wait") && !source.contains("kill") && !script.waits_by_id,
        variables: 0,
        stop: None,
    };
    let text = writer.items(&script.items, false);
    if text == source {
        return text;
    }
    let lines = SUPPORT.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let support = lines.collect::<Vec<_>>().join(" ");
    let support = support.replace("REPORT_FD", &report_fd.to_string());
    format!("{} {text}", support.replace("STDOUT_FD", &stdout_fd.to_string()))
}

struct Rewriter<'a> {
    documents: &'a [Document],
    /// The here-documents, each rewritten along with the command that reads it.
    bodies: Vec<Option<String>>,
    report_fd: u8,
    stdout_fd: u8,
    watches_jobs: bool,
    variables: usize,
    /// The command that leaves the function or subshell being written.
    stop: Option<&'static str>,
}

impl Rewriter<'_> {
    /// With `ignores_test_status`, a final `[ -f x ] && …` does not fail on a false test.
    fn items(&mut self, items: &[Item], ignores_test_status: bool) -> String {
        let mut text = String::new();
        for (index, item) in items.iter().enumerate() {
            let list = match item {
                Item::Layout(parts) => {
                    text += &self.parts(parts, None);
                    continue;
                }
                Item::List(list) => list,
            };
            let next = items[index + 1..].iter().find_map(Item::as_list);
            let is_handled = next.is_some_and(List::examines_status) && !list.in_background;
            let written = self.list(list, is_handled);
            text += &match list.in_background {
                true if self.watches_jobs => format!("{{ {written} & _landfall_started; }}"),
                true => format!("{written} &"),
                false if is_handled => format!("{written} && :"),
                false if ignores_test_status && next.is_none() && list.is_conditional() => {
                    format!("{{ {written}; :; }}")
                }
                false => match self.stop.filter(|_| list.fails_by_status()) {
                    Some(stop) => {
                        format!("{{ {written}; {}; }}", STOP_ON_FAILURE.replace("STOP", stop))
                    }
                    None => written,
                },
            };
            let ends_line = matches!(items.get(index + 1), Some(Item::Layout(parts)) if words::ends_line(parts));
            if list.in_background && self.watches_jobs && !ends_line {
                text += "; ";
            }
        }
        text
    }

    fn block(&mut self, items: &[Item], block: Block, ignores_test_status: bool) -> String {
        let outer = self.stop;
        self.stop = match block {
            Block::Condition => None,
            Block::Branch | Block::Loop => outer,
            Block::Subshell => Some("exit"),
            Block::Function => Some("return"),
        };
        let text = self.items(items, ignores_test_status);
        self.stop = outer;
        text
    }

    /// `a && b` becomes `{ a; _landfall_status $? && b; }`, in which `-e` applies to `a`.
    fn list(&mut self, list: &List, is_handled: bool) -> String {
        let is_sequence = !is_handled && !list.has_alternative && !list.ends_in_decision();
        let (mut text, mut groups) = (String::new(), 0);
        for (index, pipeline) in list.pipelines.iter().enumerate() {
            text += &self.parts(&pipeline.lead, None);
            let written = self.pipeline(pipeline);
            if is_sequence && index + 1 < list.pipelines.len() && !pipeline.is_test() {
                text += &format!("{{ {written}; _landfall_status $? ");
                groups += 1;
            } else {
                text += &written;
            }
        }
        text + &"; }".repeat(groups)
    }

    /// Wraps the pipeline in a function, because a here-document cannot continue past `$( )`.
    fn pipeline(&mut self, pipeline: &Pipeline) -> String {
        let negation = if pipeline.is_negated { "! " } else { "" };
        if let [command] = &pipeline.commands[..] {
            return format!("{negation}{}", self.command(command));
        }
        let (report_fd, stdout_fd) = (self.report_fd, self.stdout_fd);
        let (mut body, mut reads_status) = (String::new(), false);
        for (index, command) in pipeline.commands.iter().enumerate() {
            let later = &pipeline.commands[index + 1..];
            let (role, output) = match later {
                [] => ("last", format!(">&{stdout_fd} ")),
                _ if command.is_search() => ("search", String::new()),
                _ if later.iter().any(Command::stops_early) => ("cut", String::new()),
                _ => ("inner", String::new()),
            };
            let close =
                if index > 0 && command.stops_early() { "; _landfall_close $?" } else { "" };
            let restore = if command.reads_status { RESTORE_STATUS } else { "" };
            reads_status |= command.reads_status;
            body += &self.parts(&command.lead, None);
            body += &format!(
                "( trap '_landfall_report $? {role}' EXIT; ( {restore}{} ) {output}{report_fd}>&- \
                 {stdout_fd}>&-{close} )",
                self.command(command)
            );
        }
        let save = if reads_status { SAVE_STATUS } else { "" };
        format!(
            "{negation}{{ {save}_landfall_pipeline() {{ {body}; }}; \
             _landfall_pipe _landfall_pipeline \"$@\"; }}"
        )
    }

    /// Moves the command's substitutions into assignments, whose failure `-e` detects.
    fn command(&mut self, command: &Command) -> String {
        if self.watches_jobs && command.words == ["wait"] && command.redirections.is_empty() {
            return "_landfall_wait".to_owned();
        }
        // Pipes are already checked, and not every `sh` has this option.
        if let [set, flags, option] = &command.words[..]
            && set == "set"
            && option == "pipefail"
            && let Some(flags) = flags.strip_suffix('o')
        {
            return if flags.len() > 1 { format!("set {flags}") } else { ":".to_owned() };
        }
        let after = |assignments: String, text: String| match command.reads_status {
            _ if assignments.is_empty() => text,
            true => {
                let assignments = assignments.replace(ASSIGNMENT_START, RESTORE_STATUS);
                format!("{{ {SAVE_STATUS}{assignments}{RESTORE_STATUS}{text}; }}")
            }
            false => format!("{{ {}{text}; }}", assignments.replace(ASSIGNMENT_START, "")),
        };
        let mut assignments = String::new();
        let is_test = matches!(command.name(), "[" | "test");
        let text = self.parts(&command.parts, (!is_test).then_some(&mut assignments));
        let mut text = after(assignments, text);
        let mut assignments = String::new();
        text += &self.parts(&command.redirections, Some(&mut assignments));
        after(assignments, text)
    }

    /// With `assignments`, moves substitutions there and leaves variables in their place.
    fn parts(&mut self, parts: &[Part], mut assignments: Option<&mut String>) -> String {
        let mut text = String::new();
        for part in parts {
            match (part, assignments.as_deref_mut()) {
                (Part::Text(plain), _) => text += plain,
                (Part::Commands { items, block }, _) => {
                    text += &self.block(items, *block, *block == Block::Loop)
                }
                (Part::InPlace(parts), _) => text += &self.parts(parts, None),
                (Part::Substitution(items), None) => {
                    text += &format!("$( {})", self.block(items, Block::Subshell, false));
                }
                (Part::Substitution(items), Some(assignments)) => {
                    self.variables += 1;
                    let name = format!("_landfall_{}", self.variables);
                    let last = items.iter().rev().find_map(Item::as_list);
                    let no_match =
                        if last.is_some_and(List::is_search) { " || [ $? = 1 ]" } else { "" };
                    let commands = self.block(items, Block::Subshell, true);
                    *assignments += &format!("{ASSIGNMENT_START}{name}=$( {commands}){no_match}; ");
                    text += &format!("${{{name}}}");
                }
                (Part::DocumentStart(index), assignments) => {
                    let documents = self.documents;
                    self.bodies[*index] = Some(self.parts(&documents[*index].body, assignments));
                }
                (Part::DocumentBody(index), _) => {
                    text += &self.bodies[*index].take().unwrap_or_default();
                }
            }
        }
        text
    }
}

/// Emulates `-e`, which the shell ignores inside a command whose status is tested.
const STOP_ON_FAILURE: &str = "_landfall_code=$?; case $_landfall_code:$- in 0:*) ;; \
    *e*) STOP $_landfall_code;; *) _landfall_status $_landfall_code;; esac";
/// Preserves `$?` across code that is inserted before a command.
const SAVE_STATUS: &str = "_landfall_before=$?; ";
const RESTORE_STATUS: &str = "_landfall_status \"$_landfall_before\" && :; ";
/// A marker that cannot occur in a script.
const ASSIGNMENT_START: &str = "\0";

impl List {
    /// Whether the list starts like `if [ $? -ne 0 ]` or `status=$?`.
    fn examines_status(&self) -> bool {
        let first = &self.pipelines[0].commands[0];
        let opening = first.parts.iter().find_map(|part| match part {
            Part::Commands { items, .. } => items.iter().find_map(Item::as_list),
            _ => None,
        });
        match first.name() {
            "if" => opening.is_some_and(Self::examines_status),
            "case" | "[" | "test" | "" | "local" => {
                first.words.iter().any(|word| word.contains("$?"))
            }
            _ => false,
        }
    }

    /// Whether the list ends like `try && break` or `try && found=1`.
    fn ends_in_decision(&self) -> bool {
        let last = &self.pipelines[self.pipelines.len() - 1].commands[0];
        let is_constant = !last.words.iter().any(|word| word.contains(['$', '`']));
        matches!(last.name(), "break" | "continue" | "return" | "exit")
            || last.name().is_empty() && is_constant
    }

    /// Whether any non-zero status is a failure. A compound command may end with a test.
    fn fails_by_status(&self) -> bool {
        match &self.pipelines[..] {
            [Pipeline { is_negated, commands, .. }] => {
                let is_compound = |command: &Command| {
                    matches!(command.name(), "{" | "if" | "while" | "until" | "for" | "case" | "()")
                };
                !is_negated && !matches!(&commands[..], [command] if is_compound(command))
            }
            all => !self.ends_in_decision() && !all.iter().any(Pipeline::is_test),
        }
    }

    fn is_conditional(&self) -> bool {
        self.pipelines.len() > 1 && self.pipelines[0].is_test()
    }

    fn is_search(&self) -> bool {
        matches!(&self.pipelines[..], [Pipeline { commands, .. }] if commands.len() == 1 && commands[0].is_search())
    }
}

impl Pipeline {
    fn is_test(&self) -> bool {
        let last = &self.commands[self.commands.len() - 1];
        // As in `$DRY_RUN && …`, where the variable is `true` or `false`.
        let is_flag = last.words.len() == 1
            && last.name().trim_start_matches('"').starts_with('$')
            && !last.name().contains('/');
        self.is_negated || is_flag || last.is_search() || TEST_COMMANDS.contains(&last.name())
    }
}

impl Command {
    fn is_search(&self) -> bool {
        SEARCH_COMMANDS.contains(&self.name())
    }

    fn stops_early(&self) -> bool {
        let stops = |word: &String| word.starts_with('-') && word.contains(['q', 'm']);
        self.name().rsplit('/').next() == Some("head")
            || self.is_search() && self.words.iter().any(stops)
    }
}
