//! Reads JSON Lines: one object on each line.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use super::records::{MAX_RECORD_BYTES, Records};
use crate::row::json::Members;
use crate::{BadRow, Cell, Column, ColumnType, Result};

/// How many lines and bytes are sampled to infer the columns.
const SCHEMA_SAMPLE_LIMITS: (usize, usize) = (1000, 8 << 20);

/// Opens a JSON Lines file. If `user_columns` is not empty, other keys are ignored.
pub fn open(
    mut input: Box<dyn BufRead>,
    wanted: &[String],
    user_columns: &[String],
) -> Result<Records> {
    let mut lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        match (&mut input).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(MAX_RECORD_BYTES) => Some(Err("a line is longer than 64 MiB".to_owned())),
            read => Some(read.map(|_| line).map_err(|error| error.to_string())),
        }
    });
    let mut positions: HashMap<String, usize> = wanted.iter().cloned().zip(0..).collect();
    let (mut names, mut sample, mut size) = (wanted.to_vec(), Vec::new(), 0);
    while wanted.is_empty()
        && sample.len() < SCHEMA_SAMPLE_LIMITS.0
        && size < SCHEMA_SAMPLE_LIMITS.1
    {
        let Some(line) = lines.next().transpose()? else { break };
        for (name, _) in serde_json::from_slice(&line).map_or(Vec::new(), |Members(all)| all) {
            if !positions.contains_key(&name) {
                positions.insert(name.clone(), names.len());
                names.push(name);
            }
        }
        size += line.len();
        sample.push(Ok(line));
    }
    if names.is_empty() {
        return Err("no line at its start is a JSON object, so name its `columns`".to_owned());
    }
    let columns = names.iter().map(|name| Column::new(name, ColumnType::Untyped)).collect();
    let (width, takes_all) = (names.len(), user_columns.is_empty());
    let row = move |line: &[u8]| {
        let Members(members) = serde_json::from_slice(line).map_err(|error| {
            format!("is not a JSON object: {}", error.to_string().replace("line 1 ", ""))
        })?;
        let mut row = vec![Cell::Null; width];
        for (name, cell) in members {
            match positions.get(&name) {
                Some(&position) => row[position] = cell,
                None if takes_all => {
                    return Err(format!(
                        "has `{name}`, and the first lines do not: name the `columns`"
                    ));
                }
                None => {
                    let alike = names.iter().position(|known| known.eq_ignore_ascii_case(&name));
                    if let Some(position) = alike.filter(|&position| row[position] == Cell::Null) {
                        row[position] = cell;
                    }
                }
            }
        }
        Ok(row)
    };
    let lines = sample.into_iter().chain(lines).zip(1_u64..);
    let items =
        lines.filter(|(line, _)| !line.as_ref().is_ok_and(|bytes| bytes.trim_ascii().is_empty()));
    let items = items.map(move |(line, number)| {
        let line = line?;
        Ok(row(&line).map_err(|problem: String| BadRow {
            reason: format!("line {number} {problem}"),
            row: String::from_utf8_lossy(line.trim_ascii()).into_owned(),
        }))
    });
    Ok(Records { columns, items: Box::new(items) })
}
