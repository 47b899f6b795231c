//! Detects commands that evaluate an argument again, as code or as arithmetic.

/// How the shell evaluates a value, which limits what the value may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evaluation {
    Data,
    /// Some shells may evaluate the value, running any code in an array subscript.
    PerhapsArithmetic,
    Code,
    Arithmetic,
}

impl Evaluation {
    /// Returns how a command evaluates its next word, or its standard input.
    pub fn after(words: &[String], is_input: bool) -> Self {
        let has = |names: &[&str]| words.iter().any(|word| names.contains(&program(word)));
        let is_option = |word: &&String| word.starts_with('-');
        let asks_for_code = (words.iter().rev().take_while(is_option)).any(|option| {
            option == "--command" || !option.starts_with("--") && option.contains('c')
        });
        let has_shell = words.iter().any(|word| is_shell(word)) || has(&["su", "runuser", "flock"]);
        if has(&["eval", "trap", "alias", "ssh"]) || has_shell && (asks_for_code || is_input) {
            Self::Code
        } else if has(&["[[", "let", "unset"])
            || has(&["declare", "typeset", "local"]) && has(&["-i"])
        {
            Self::PerhapsArithmetic
        } else {
            Self::Data
        }
    }

    pub fn check_value(self, value: &str) -> Result<(), String> {
        let is_plain =
            |character: char| character.is_alphanumeric() || "_-+.,:/@%=".contains(character);
        let rule = match self {
            Self::PerhapsArithmetic if value.contains('[') || value.contains("LANDFALL_") => {
                "the shell may evaluate it, so it may not hold `[`"
            }
            Self::Code if !value.chars().all(is_plain) => {
                "another shell reads it as code, so it may hold only letters, digits and `_-+.,:/@%=`"
            }
            Self::Arithmetic if !value.is_empty() && value.parse::<i64>().is_err() => {
                "the shell calculates with it, so it must be a whole number"
            }
            _ => return Ok(()),
        };
        let start = &value[..value.floor_char_boundary(60)];
        let shown = if start.len() < value.len() { "a long value" } else { start };
        Err(format!("a template gives `{shown}` where {rule}"))
    }
}

pub fn is_shell(word: &str) -> bool {
    matches!(program(word), "sh" | "bash" | "dash" | "ash" | "ksh" | "zsh" | "$SHELL")
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}
