//! Fills in Hive's `${…}` variables, and marks the values that are not known before a run.

use std::borrow::Cow;
use std::collections::HashMap;

/// Stands for an unknown value. It is valid as a name, or as a part of one, in every dialect.
pub(crate) const UNRESOLVED: &str = "landfall0unresolved";
/// Stands for a part of a name that changes from run to run, such as a date.
pub(crate) const VARYING: &str = "landfall0varying";

/// Variables may refer to each other, so a short script could otherwise fill the memory.
const MAX_FILLED_BYTES: usize = 1 << 20;

/// The variables that a script has set, as `hivevar:NAME` or `hiveconf:NAME`.
#[derive(Default)]
pub(super) struct Variables {
    values: HashMap<String, String>,
    filled_bytes: usize,
}

impl Variables {
    /// Records the variable that a `SET name=value` statement defines.
    pub fn define(&mut self, statement: &str) {
        let assignment = statement.trim().get("SET".len()..).and_then(|rest| rest.split_once('='));
        let Some((name, value)) = assignment else { return };
        let name = name.trim();
        let name = if name.contains(':') { name.to_owned() } else { format!("hiveconf:{name}") };
        self.values.insert(name, value.trim().to_owned());
    }

    pub fn fill<'a>(&mut self, statement: &'a str) -> Cow<'a, str> {
        replace(statement, ("${", "}"), |name| {
            if name.contains(['\'', '\n']) {
                return None;
            }
            let keys = ["", "hivevar:", "hiveconf:"].map(|prefix| format!("{prefix}{name}"));
            let value = keys.iter().find_map(|key| self.values.get(key));
            self.filled_bytes += value.map_or(0, String::len);
            let value = value.filter(|_| self.filled_bytes <= MAX_FILLED_BYTES);
            Some(value.map_or(UNRESOLVED, String::as_str).to_owned())
        })
    }
}

/// Marks each `{{ }}` as unknown, and removes the templates' comments.
pub(super) fn without_templates(script: &str) -> String {
    let script = replace(script, ("{##", "##}"), |inside| Some(line_breaks(inside)));
    replace(&script, ("{{", "}}"), |inside| (!inside.contains('\n')).then(|| UNRESOLVED.to_owned()))
        .into_owned()
}

fn line_breaks(text: &str) -> String {
    text.matches('\n').collect()
}

/// Replaces what stands between two delimiters, and the delimiters, unless `value` declines.
fn replace<'a>(
    text: &'a str,
    (open, close): (&str, &str),
    mut value: impl FnMut(&str) -> Option<String>,
) -> Cow<'a, str> {
    let mut parts = text.split(open);
    let first = parts.next().unwrap_or_default();
    if first.len() == text.len() {
        return Cow::Borrowed(text);
    }
    let mut replaced = first.to_owned();
    for part in parts {
        match part.split_once(close).and_then(|(inside, rest)| Some((value(inside)?, rest))) {
            Some((value, rest)) => replaced.extend([&value, rest]),
            None => replaced.extend([open, part]),
        }
    }
    Cow::Owned(replaced)
}
