//! Rewrites Quartz forms that croner does not support, and finds an expression's invalid field.

use croner::parser::CronParser;

/// Quartz fields and their allowed values. Crontab has no second or year.
const FIELDS: [(&str, &str); 7] = [
    ("second", "0 to 59"),
    ("minute", "0 to 59"),
    ("hour", "0 to 23"),
    ("day", "1 to 31, or forms such as L and 15W"),
    ("month", "1 to 12, or jan to dec"),
    ("weekday", "1 (Sunday) to 7, sun to sat, or forms such as 6L and 6#3"),
    ("year", "such as 2026"),
];
const CRONTAB_WEEKDAYS: &str = "0 (Sunday) to 7, or sun to sat";
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Returns the fields in croner's syntax, and the offset of a day like `L-2` (replaced by `*`).
pub(super) fn normalize(raw_fields: &[&str]) -> (Vec<String>, Option<i8>) {
    let mut fields: Vec<String> = raw_fields.iter().map(|&field| field.to_owned()).collect();
    if fields.len() < 6 {
        return (fields, None);
    }
    for (index, first, last) in [(0, 0, 59), (1, 0, 59), (2, 0, 23), (3, 1, 31), (4, 1, 12)] {
        let names = if index == 4 { &MONTHS[..] } else { &[] };
        let number = |text: &str| {
            let named = names.iter().position(|name| name.eq_ignore_ascii_case(text));
            named.map(|position| position + 1).or_else(|| text.parse().ok())
        };
        let unwrapped = |part: &str| {
            let (from, to) = part.split_once('-')?;
            let (from, to) = (number(from)?, number(to)?);
            (to < from).then(|| format!("{from}-{last},{first}-{to}"))
        };
        let parts =
            raw_fields[index].split(',').map(|part| unwrapped(part).unwrap_or(part.to_owned()));
        fields[index] = parts.collect::<Vec<_>>().join(",");
    }
    if raw_fields[5].eq_ignore_ascii_case("L") {
        fields[5] = "SAT".to_owned();
    }
    let days = raw_fields[3].strip_prefix(['L', 'l']).and_then(|rest| rest.strip_prefix('-'));
    let days = days.and_then(|days| days.parse().ok()).filter(|days| (1..=30).contains(days));
    if days.is_some() {
        fields[3] = "*".to_owned();
    }
    (fields, days)
}

/// Names the first field that `parser` refuses on its own.
pub(super) fn describe_invalid_field(parser: &CronParser, expression: &str) -> Option<String> {
    let raw_fields: Vec<&str> = expression.split_whitespace().collect();
    let index = (0..raw_fields.len()).find(|&index| {
        let mut alone = vec!["*"; raw_fields.len()];
        alone[index] = raw_fields[index];
        parser.parse(&normalize(&alone).0.join(" ")).is_err()
    })?;
    let is_crontab = raw_fields.len() == 5;
    let (name, values) = FIELDS[index + usize::from(is_crontab)];
    let values = if is_crontab && name == "weekday" { CRONTAB_WEEKDAYS } else { values };
    let field = raw_fields[index];
    let order = if field.contains('-') { ", and a range goes from low to high" } else { "" };
    Some(format!("the {name} cannot be `{field}`: its values are {values}{order}"))
}
