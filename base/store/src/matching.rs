//! Conditions that the two databases write differently: a text within a name, and a long list.

use crate::Store;

impl Store {
    /// Returns SQL for whether `expression` holds `text` in any case, and the value for its `?`.
    ///
    /// The pattern lists both cases of each letter, because SQLite's `lower` knows only ASCII.
    pub(crate) fn contains(&self, expression: &str, text: &str) -> (String, String) {
        let mut pattern = String::new();
        for character in text.chars() {
            let [lower, upper] = [only(character.to_lowercase()), only(character.to_uppercase())]
                .map(|case| case.unwrap_or(character));
            match character {
                _ if lower != upper => pattern.extend(['[', lower, upper, ']']),
                '*' | '?' | '[' if self.embedded => pattern.extend(['[', character, ']']),
                _ if !self.embedded && character.is_ascii_punctuation() => {
                    pattern.extend(['\\', character]);
                }
                _ => pattern.push(character),
            }
        }
        match self.embedded {
            true => (format!("({expression}) GLOB ?"), format!("*{pattern}*")),
            false => (format!("({expression}) ~ ?"), pattern),
        }
    }

    /// Returns a subquery whose column `value` has the texts of the list that is bound to its `?`.
    /// One statement then serves lists of any length.
    pub(crate) fn listed(&self) -> &'static str {
        match self.embedded {
            true => "(SELECT value FROM json_each(?))",
            false => "(SELECT value FROM json_array_elements_text(CAST(? AS JSON)))",
        }
    }

    /// Like [`Self::listed`], for the ids from [`id_list`].
    pub(crate) fn listed_ids(&self) -> String {
        format!("(SELECT CAST(value AS BIGINT) FROM {} ids)", self.listed())
    }
}

pub(crate) fn id_list(ids: &[impl ToString]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}

fn only(mut characters: impl ExactSizeIterator<Item = char>) -> Option<char> {
    characters.next().filter(|_| characters.len() == 0)
}
