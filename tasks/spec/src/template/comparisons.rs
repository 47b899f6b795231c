//! Rewrites the comparisons in a condition, because Jinja orders any text after all numbers.

use std::iter::Peekable;
use std::mem::take;
use std::str::Chars;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

use super::error::invalid;

/// The name under which the engine knows [`compare`].
pub(super) const COMPARE: &str = "__compare";
const KEYWORDS: [&str; 5] = ["and", "or", "not", "if", "else"];

/// Turns each `a < b` of a valid expression into a call of [`compare`].
pub(super) fn with_checked_comparisons(expression: &str) -> String {
    rewrite_group(&mut expression.chars().peekable())
}

/// Text that spells a number counts as that number beside one. Other text has no order there.
pub(super) fn compare(left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    if left.is_undefined() || right.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let beside = |own: &Value, other: &Value| match own.as_str() {
        Some(text) if other.kind() == ValueKind::Number => match number(text.trim()) {
            Some(number) => Ok(number),
            None if matches!(operator, "==" | "!=") => Ok(own.clone()),
            None => {
                let start = String::from_iter(text.chars().take(60));
                Err(invalid(format!("`{start}` is compared with {other}, and is not a number")))
            }
        },
        _ => Ok(own.clone()),
    };
    let (left, right) = (beside(left, right)?, beside(right, left)?);
    Ok(match operator {
        "==" => left == right,
        "!=" => left != right,
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        _ => left >= right,
    })
}

pub(crate) fn number(text: &str) -> Option<Value> {
    let real = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
    text.parse::<i64>().ok().map(Value::from).or_else(real)
}

/// Rewrites up to and including the bracket that closes the group, or to the end.
fn rewrite_group(rest: &mut Peekable<Chars<'_>>) -> String {
    // The operands so far of one chain such as `1 < a <= 5`, each with the operator after it.
    let (mut done, mut operand, mut chain) = (String::new(), String::new(), Vec::new());
    while let Some(next) = rest.next() {
        let mut token = String::from(next);
        match next {
            '"' | '\'' => {
                while let Some(inner) = rest.next() {
                    token.push(inner);
                    token.extend((inner == '\\').then(|| rest.next()).flatten());
                    if inner == next {
                        break;
                    }
                }
            }
            '(' | '[' | '{' => token += &rewrite_group(rest),
            '<' | '>' | '=' | '!' => token.extend(rest.next_if_eq(&'=')),
            _ if is_word(&next) => token.extend(std::iter::from_fn(|| rest.next_if(is_word))),
            _ => {}
        }
        match &*token {
            "==" | "!=" | "<" | "<=" | ">" | ">=" => chain.push((take(&mut operand), token)),
            ")" | "]" | "}" => return done + &calls(chain, operand) + &token,
            _ if matches!(&*token, "," | ":" | "=") || KEYWORDS.contains(&&*token) => {
                done += &(calls(take(&mut chain), take(&mut operand)) + &token);
            }
            _ => operand += &token,
        }
    }
    done + &calls(chain, operand)
}

/// A name includes its attributes, so that one called `not` is no keyword.
fn is_word(character: &char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.')
}

fn calls(chain: Vec<(String, String)>, last: String) -> String {
    if chain.is_empty() {
        return last;
    }
    let rights = chain.iter().skip(1).map(|(operand, _)| operand).chain([&last]);
    let calls = chain
        .iter()
        .zip(rights)
        .map(|((left, operator), right)| format!("{COMPARE}({left}, '{operator}', {right})"));
    format!(" ({}) ", Vec::from_iter(calls).join(" and "))
}
