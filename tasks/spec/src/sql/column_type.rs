//! What a column can hold, as far as it matters to a copy.

use super::dialect::Dialect;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ColumnType {
    Boolean,
    /// A signed integer of this many bits.
    Integer(u32),
    /// An unsigned 64-bit integer.
    Unsigned,
    Float,
    Double,
    /// With its precision and scale, if they are known.
    Decimal(Option<(usize, usize)>),
    /// SQLite's NUMERIC, which turns what looks like a number into an integer or a double.
    Number,
    /// With the maximum length in characters, if any.
    Text(Option<usize>),
    Bytes,
    Json,
    Date,
    /// These three hold the number of fractional-second digits.
    Time(usize),
    DateTime(usize),
    Instant(usize),
    /// From CSV or JSON, where text may stand for a value of any type, and for bytes in base64.
    Untyped,
    /// A store-specific type, or a SQLite column that can hold any type.
    #[default]
    Any,
}

impl ColumnType {
    /// Reads a type as SQL declares it, such as `decimal(38,10)` or `bigint unsigned`.
    pub fn declared(declared: &str, dialect: Dialect) -> Self {
        let declared = declared.trim().to_ascii_lowercase();
        if dialect == Dialect::Sqlite {
            return Self::affinity(&declared);
        }
        if dialect == Dialect::ClickHouse {
            return Self::of_clickhouse(&declared);
        }
        let word = declared.split(['(', ' ', '<']).next().unwrap_or_default();
        let inside = declared.split(['(', ')']).nth(1).unwrap_or_default();
        let mut sizes = inside.split(',').map(|size| size.trim().parse::<usize>().ok());
        let (size, scale) = (sizes.next().flatten(), sizes.next());
        let is_mysql = dialect == Dialect::MySql;
        let digits = size.unwrap_or(if is_mysql { 0 } else { 6 });
        let integer = |bits: u32| match declared.contains("unsigned") {
            true if bits == 64 => Self::Unsigned,
            is_unsigned => Self::Integer(bits + u32::from(is_unsigned)),
        };
        match word {
            _ if declared.ends_with("[]") => Self::Any,
            // MySQL's BOOLEAN is a TINYINT.
            "boolean" if is_mysql => Self::Integer(9),
            "boolean" | "bool" => Self::Boolean,
            "tinyint" => integer(8),
            "smallint" | "int2" | "year" => integer(16),
            "mediumint" => integer(24),
            "int" | "integer" | "int4" => integer(32),
            "bigint" | "int8" => integer(64),
            "bit" if is_mysql => Self::Unsigned,
            "float" | "real" | "float4" => Self::Float,
            "double" | "float8" => Self::Double,
            "decimal" | "numeric" => {
                let sizes = size.zip(scale.unwrap_or(Some(0)));
                Self::Decimal(sizes.filter(|(precision, scale)| scale <= precision))
            }
            "char" | "bpchar" | "varchar" | "character" => Self::Text(size),
            "string" | "text" | "tinytext" | "mediumtext" | "longtext" | "enum" | "set" => {
                Self::Text(None)
            }
            "binary" | "varbinary" | "bytea" | "blob" | "tinyblob" | "mediumblob" | "longblob" => {
                Self::Bytes
            }
            _ if is_mysql && (word == "vector" || Self::geometry_code(word).is_some()) => {
                Self::Bytes
            }
            "json" | "jsonb" => Self::Json,
            "date" => Self::Date,
            "time" if !declared.ends_with(" with time zone") => Self::Time(digits),
            "timestamptz" => Self::Instant(digits),
            "timestamp" if is_mysql || declared.contains(" with ") => Self::Instant(digits),
            "timestamp" | "timestamp_ntz" | "datetime" => Self::DateTime(digits),
            _ => Self::Any,
        }
    }

    fn of_clickhouse(declared: &str) -> Self {
        let (word, inside) = declared.split_once('(').unwrap_or((declared, ""));
        let inside = inside.strip_suffix(')').unwrap_or(inside);
        let mut sizes = inside.split(',').map(|size| size.trim().parse::<usize>().ok());
        let (size, scale) = (sizes.next().flatten(), sizes.next().flatten());
        let bits = word.strip_prefix('u').unwrap_or(word).strip_prefix("int");
        match (word, bits.and_then(|bits| bits.parse::<u32>().ok())) {
            ("nullable" | "lowcardinality", _) => Self::of_clickhouse(inside),
            ("simpleaggregatefunction", _) => {
                Self::of_clickhouse(inside.split_once(", ").unwrap_or_default().1)
            }
            ("uint64", _) => Self::Unsigned,
            (_, Some(bits @ ..=64)) => Self::Integer(bits + u32::from(word.starts_with('u'))),
            (_, Some(bits)) => Self::Decimal(Some((if bits == 128 { 39 } else { 78 }, 0))),
            ("bool", _) => Self::Boolean,
            ("float32", _) => Self::Float,
            ("float64", _) => Self::Double,
            ("decimal", _) => Self::Decimal(size.zip(scale)),
            ("string" | "fixedstring" | "enum8" | "enum16", _) => Self::Text(None),
            ("date" | "date32", _) => Self::Date,
            ("datetime" | "datetime64", _) => Self::Instant(size.unwrap_or(0)),
            _ => Self::Any,
        }
    }

    fn affinity(declared: &str) -> Self {
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        match () {
            () if has(&["int"]) => Self::Integer(64),
            () if has(&["char", "clob", "text"]) => Self::Text(None),
            () if has(&["blob"]) => Self::Bytes,
            () if has(&["real", "floa", "doub"]) => Self::Double,
            () if has(&["bool"]) => Self::Boolean,
            () if has(&["num", "dec"]) => Self::Number,
            () => Self::Any,
        }
    }

    /// Returns the date or time type that a SQLite column declares. SQLite does not enforce it.
    pub fn of_sqlite_date(declared: &str) -> Option<Self> {
        let word = declared.split(['(', ' ']).next().unwrap_or_default();
        let known = [
            ("date", Self::Date),
            ("time", Self::Time(9)),
            ("datetime", Self::DateTime(9)),
            ("timestamp", Self::DateTime(9)),
            ("timestamptz", Self::DateTime(9)),
        ];
        known.into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|(_, kind)| kind)
    }

    /// Returns the WKB code of a MySQL geometry type. 0 means any geometry.
    pub fn geometry_code(type_name: &str) -> Option<u8> {
        Some(match type_name {
            "geometry" => 0,
            "point" => 1,
            "linestring" => 2,
            "polygon" => 3,
            "multipoint" => 4,
            "multilinestring" => 5,
            "multipolygon" => 6,
            "geometrycollection" | "geomcollection" => 7,
            _ => return None,
        })
    }

    pub fn is_number(self) -> bool {
        use ColumnType::{Decimal, Double, Float, Integer, Number, Unsigned};
        matches!(self, Integer(_) | Unsigned | Float | Double | Decimal(_) | Number)
    }
}
