//! Checks and suggestions for the names that users write.

/// Whether the name has only letters, digits and `_`, and does not start with a digit.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

pub fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let scored = known.map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
    let (_, nearest) =
        scored.filter(|(score, _)| *score > 0.8).max_by(|one, other| one.0.total_cmp(&other.0))?;
    Some(format!("did you mean `{nearest}`?"))
}
