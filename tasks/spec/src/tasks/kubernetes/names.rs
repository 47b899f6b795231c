//! Names, labels and quantities, as Kubernetes writes them.

/// The name of the task's container in its pod.
pub const CONTAINER: &str = "task";
/// The label that all Jobs of one task instance share.
pub const INSTANCE_LABEL: &str = "landfall/instance";
/// The label with the number of the attempt for which a Job was created.
pub const NUMBER_LABEL: &str = "landfall/attempt";

const MAX_LABEL_LENGTH: usize = 63;

/// Returns a name such as `orders-score-1f0c9a7be2d4-1`, short enough to be a label too.
pub(super) fn job_name(workflow: &str, task: &str, instance: &str, number: u32) -> String {
    let words = label_value(&format!("{workflow}-{task}")).to_lowercase().replace(['_', '.'], "-");
    let name = format!("{}-{}-{number}", &words[..words.len().min(36)], &instance[..12]);
    name.trim_start_matches('-').to_owned()
}

/// Returns as much of `text` as a label can hold.
pub(super) fn label_value(text: &str) -> String {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "_.".contains(character);
    let replaced =
        text.chars().map(|character| if is_allowed(character) { character } else { '-' });
    replaced.take(MAX_LABEL_LENGTH).collect::<String>().trim_matches(['-', '_', '.']).to_owned()
}

pub(super) fn is_dns_label(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=MAX_LABEL_LENGTH).contains(&name.len())
        && name.bytes().all(is_allowed)
        && name.trim_matches('-') == name
}

/// Reads a quantity such as `500m`, `2Gi` or `1e3`.
pub fn parse_quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let power = |units: [&str; 6], base: f64| {
        let position = units.iter().position(|unit| *unit == &text[number.len()..])?;
        Some(base.powi(position as i32 + 1))
    };
    let factor = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        _ => power(["k", "M", "G", "T", "P", "E"], 1000.0)
            .or(power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024.0))?,
    };
    Some(number.parse::<f64>().ok()? * factor).filter(|amount| *amount >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_task_gets_a_valid_name() {
        let long = "Very_Long.".repeat(20);
        for (workflow, task) in [("订单", "报表"), ("_a", "b[北京]"), (&*long, "x")] {
            let name = job_name(workflow, task, "0123456789abcdef", u32::MAX);
            assert!(is_dns_label(&name), "{name}");
        }
    }

    #[test]
    fn quantities_have_decimal_or_binary_units() {
        let read = ["500m", "2", "1e3", "1.5Ki", "2M", "2GB", "-1", "Gi"].map(parse_quantity);
        let amounts = [0.5, 2.0, 1000.0, 1536.0, 2e6].map(Some);
        assert_eq!((&read[..5], &read[5..]), (&amounts[..], &[None; 3][..]));
    }
}
