//! Decodes binary log values to match what a query would return.

use encoding_rs::Encoding;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mysql_async::Value;
use mysql_async::binlog::events::{OptionalMetadataField, TableMapEvent};
use mysql_async::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};
use mysql_async::binlog::value::BinlogValue;

use crate::row::digits::Digits;
use crate::row::times;
use crate::{Cell, Column, ColumnType, Result};

/// Decodes one column. Built from the catalogue, because the log may lack column metadata.
pub struct Decoder {
    column: Column,
    encoding: &'static Encoding,
}

/// Each column's labels from the log, if present. The catalogue turns emoji into `?`.
pub struct EnumLabels(Vec<Vec<Vec<u8>>>);

impl EnumLabels {
    pub fn of(map: &TableMapEvent<'_>, columns: &[Column]) -> Self {
        let mut all = vec![Vec::new(); columns.len()];
        let mut assign = |kind: &str, lists: &mut dyn Iterator<Item = Vec<Vec<u8>>>| {
            let positions = (0..columns.len()).filter(|&at| columns[at].type_name == kind);
            positions.zip(lists).for_each(|(position, labels)| all[position] = labels);
        };
        // The driver has a type for each kind of list, and no trait for both.
        macro_rules! labels {
            ($lists:ident) => {
                &mut $lists.iter_values().flatten().map(|list| {
                    list.values().iter().map(|label| label.value_raw().to_vec()).collect::<Vec<_>>()
                })
            };
        }
        for field in map.iter_optional_meta().flatten() {
            match field {
                OptionalMetadataField::EnumStrValue(lists) => assign("enum", labels!(lists)),
                OptionalMetadataField::SetStrValue(lists) => assign("set", labels!(lists)),
                _ => {}
            }
        }
        Self(all)
    }

    pub fn at(&self, position: usize) -> &[Vec<u8>] {
        &self.0[position]
    }
}

impl Decoder {
    pub fn new(column: &Column, charset: &str) -> Result<Self> {
        let Column { name, declared, type_name, .. } = column;
        let advice = "leave it out of `columns`";
        let has_old_fraction = declared.contains("mariadb-5.3") && column.length().is_some();
        // The driver turns a negative TIME with one or two decimals into another time.
        if type_name == "vector"
            || has_old_fraction
            || matches!(column.kind, ColumnType::Any | ColumnType::Time(1 | 2))
        {
            return Err(format!(
                "column `{name}` ({declared}) cannot be read from the log: {advice}"
            ));
        }
        let encoding = match charset {
            "" | "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => Some(encoding_rs::UTF_8),
            "latin1" | "latin2" | "gbk" | "gb2312" | "gb18030" | "big5" | "cp1250" | "cp1251" => {
                Encoding::for_label(charset.as_bytes())
            }
            _ => None,
        };
        let encoding = encoding
            .ok_or(format!("column `{name}` is in {charset}, which is not read: {advice}"))?;
        Ok(Self { column: column.clone(), encoding })
    }

    pub fn cell(&self, value: &BinlogValue<'_>, logged_labels: &[Vec<u8>]) -> Option<Cell> {
        let value = match value {
            BinlogValue::Value(value) => value,
            BinlogValue::Jsonb(json) => {
                return Some(Cell::Text(json_text(json.clone().parse().ok()?)));
            }
            BinlogValue::JsonDiff(_) => return None,
        };
        let label = |position: usize| match logged_labels.get(position) {
            Some(bytes) => self.text(bytes),
            None => self.column.labels.get(position).cloned(),
        };
        let Column { kind, type_name, declared, .. } = &self.column;
        Some(match (value, *kind, type_name.as_str()) {
            (Value::NULL, ..) => Cell::Null,
            (Value::Int(0), _, "enum") => "".into(),
            (Value::Int(number), _, "enum") => Cell::Text(label(*number as usize - 1)?),
            (Value::Bytes(bits), _, "set") => {
                let positions = (0..bits.len() * 8)
                    .filter(|position| bits[position / 8] >> (position % 8) & 1 == 1);
                Cell::Text(positions.map(label).collect::<Option<Vec<_>>>()?.join(","))
            }
            (Value::Bytes(bits), _, "bit") => {
                Cell::unsigned(bits.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
            }
            (Value::Bytes(year), _, "year") => Cell::Integer(
                str::from_utf8(year).ok()?.parse().ok().filter(|&year| year != 1900).unwrap_or(0),
            ),
            (Value::Int(seconds), ColumnType::Instant(_), _) => instant(&seconds.to_string())?,
            (Value::Bytes(seconds), ColumnType::Instant(_), _) => {
                instant(str::from_utf8(seconds).ok()?)?
            }
            (Value::Int(number), ..) => integer(*number as u64, *kind)?,
            (Value::UInt(number), ..) => integer(*number, *kind)?,
            (Value::Float(number), ..) => Cell::float(*number),
            (Value::Double(number), ..) => Cell::Real(*number),
            (&Value::Date(year, month, day, hour, minute, second, micros), ..) => {
                let [month, day, hour, minute, second] =
                    [month, day, hour, minute, second].map(u32::from);
                let mut text =
                    times::from_fields([year.into(), month, day, hour, minute, second], micros);
                text.truncate(if *kind == ColumnType::Date { 10 } else { 26 });
                Cell::Text(text)
            }
            (&Value::Time(is_negative, days, hours, minutes, seconds, micros), ..) => {
                let hours = days.checked_mul(24)?.checked_add(hours.into())?;
                let fields = [hours, minutes.into(), seconds.into()];
                Cell::Text(times::duration(is_negative, fields, micros))
            }
            (Value::Bytes(digits), ColumnType::Decimal(sizes), _) => {
                Cell::Decimal(Digits::parse(str::from_utf8(digits).ok()?)?.padded(sizes?.1))
            }
            // The log omits the zero padding.
            (Value::Bytes(bytes), _, "binary") => {
                let mut bytes = bytes.clone();
                bytes.resize(
                    declared
                        .trim_matches(|character: char| !character.is_ascii_digit())
                        .parse()
                        .ok()?,
                    0,
                );
                Cell::Bytes(bytes)
            }
            (Value::Bytes(bytes), ColumnType::Bytes, _) => Cell::Bytes(bytes.clone()),
            (Value::Bytes(bytes), ..) => Cell::Text(self.text(bytes)?),
        })
    }

    fn text(&self, bytes: &[u8]) -> Option<String> {
        self.encoding.decode_without_bom_handling_and_without_replacement(bytes).map(Into::into)
    }
}

/// Decodes from the raw bits, because the driver's sign is unreliable, notably for MEDIUMINT.
fn integer(bits: u64, kind: ColumnType) -> Option<Cell> {
    Some(match kind {
        ColumnType::Unsigned => Cell::unsigned(bits),
        ColumnType::Integer(width) if width % 8 == 1 => {
            Cell::unsigned(bits & ((1 << (width - 1)) - 1))
        }
        ColumnType::Integer(width) => Cell::Integer((bits as i64) << (64 - width) >> (64 - width)),
        _ => return None,
    })
}

/// Returns whether a MariaDB row version ends at the maximum timestamp: 2038, or 2106 from 11.5.
pub fn is_current_version(row_end: &BinlogValue<'_>) -> Option<bool> {
    let BinlogValue::Value(Value::Bytes(seconds)) = row_end else { return None };
    let end = instant(str::from_utf8(seconds).ok()?)?.text()?;
    Some(matches!(end.as_str(), "2038-01-19 03:14:07.999999" | "2106-02-07 06:28:15.999999"))
}

/// Parses Unix seconds. Zero is the zero date.
fn instant(text: &str) -> Option<Cell> {
    let (seconds, micros) = text.split_once('.').unwrap_or((text, "0"));
    // The seconds are unsigned, but the driver reads them as signed.
    let (seconds, micros) = (seconds.parse::<i64>().ok()? as u32, micros.parse::<i32>().ok()?);
    Some(Cell::Text(match Timestamp::new(seconds.into(), micros.checked_mul(1000)?).ok()? {
        _ if seconds == 0 => times::from_fields([0; 6], 0),
        instant => times::text(TimeZone::UTC.to_datetime(instant)),
    }))
}

/// Formats JSON as MySQL does: with spaces, and shorter keys first.
fn json_text(value: JsonDom) -> String {
    match value {
        JsonDom::Container(JsonContainer::Array(items)) => {
            format!("[{}]", items.into_iter().map(json_text).collect::<Vec<_>>().join(", "))
        }
        JsonDom::Container(JsonContainer::Object(members)) => {
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(name, _)| name.len());
            let member = |(name, value)| {
                format!("{}: {}", serde_json::Value::String(name), json_text(value))
            };
            format!("{{{}}}", members.into_iter().map(member).collect::<Vec<_>>().join(", "))
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => number.to_string(),
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number))) => format!("{number:?}"),
        JsonDom::Scalar(scalar) => serde_json::Value::from(scalar).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use landfall_spec::sql::Dialect;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Separated by `|`.
    const TYPES: &str = "tinyint|tinyint unsigned|mediumint|mediumint unsigned|int|bigint|\
        bigint unsigned|bit(64)|year|float|double|decimal(38,10)|date|time(6)|datetime(6)|\
        timestamp(3)|varchar(5)|binary(4)|blob|json|point|enum('a','b')|set('a','b')";

    fn decoder(declared: &str, charset: &str) -> Decoder {
        let column = Column::declared("a", declared, Dialect::MySql);
        Decoder::new(&column, charset).unwrap()
    }

    fn values() -> impl Strategy<Value = Value> {
        prop_oneof![
            any::<Vec<u8>>().prop_map(Value::Bytes),
            "-?[0-9]{0,20}(\\.[0-9]{0,10})?(e-?[0-9]{1,6})?".prop_map(Value::from),
            prop_oneof![-3..4_i64, any::<i64>()].prop_map(Value::Int),
            any::<u64>().prop_map(Value::UInt),
            any::<f32>().prop_map(Value::Float),
            any::<(u16, [u8; 5], u32)>().prop_map(
                |(year, [month, day, hour, minute, second], micros)| {
                    Value::Date(year, month, day, hour, minute, second, micros)
                }
            ),
            any::<(bool, u32, [u8; 3], u32)>().prop_map(
                |(sign, days, [hours, minutes, seconds], micros)| {
                    Value::Time(sign, days, hours, minutes, seconds, micros)
                }
            ),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_value_under_any_type_is_read_or_refused_but_never_lost(
            value in values(),
            charset in select(&["utf8mb4", "latin1", "gbk"][..]),
        ) {
            for declared in TYPES.split('|') {
                let cell = decoder(declared, charset).cell(&BinlogValue::Value(value.clone()), &[]);
                prop_assert_ne!(cell, Some(Cell::Null));
            }
        }

        #[test]
        fn a_mediumint_is_the_same_whichever_sign_the_driver_gives_it(number in -(1_i64 << 23)..1 << 23) {
            for logged in [number, number & 0xFF_FFFF] {
                let cell = decoder("mediumint", "").cell(&BinlogValue::Value(Value::Int(logged)), &[]);
                prop_assert_eq!(cell, Some(Cell::Integer(number)));
            }
        }

        #[test]
        fn labels_survive_the_catalogues_quoting(labels in prop::collection::vec("[a,'\\\\\n数() ]{0,6}", 1..5)) {
            let quote = |label: &String| label.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n");
            let quoted: Vec<_> = labels.iter().map(quote).collect();
            let declared = format!("enum('{}')", quoted.join("','"));
            prop_assert_eq!(Column::declared("a", &declared, Dialect::MySql).labels, labels);
        }
    }
}
