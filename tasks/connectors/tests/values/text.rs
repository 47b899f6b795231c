//! A file's text that a database would accept and turn into something else.

use landfall_spec::transfer::Mode;

use crate::database::{Database, copy_all_but_bad};

/// Each case is a column's type, a field, and what is stored, or `None` if it must be refused.
async fn check(kind: &str, cases: &[(&str, &str, Option<&str>)]) {
    let mut database = Database::open(kind).await;
    let (mut header, mut rows) = ("id".to_owned(), String::new());
    for (id, (_, field, _)) in cases.iter().enumerate() {
        header += &format!(",c{id}");
        let (before, after) = (",".repeat(id + 1), ",".repeat(cases.len() - id - 1));
        rows += &format!("{id}{before}\"{}\"{after}\n", field.replace('"', "\"\""));
    }
    database.create("t", &cases.iter().map(|case| case.0).collect::<Vec<_>>()).await;
    for mode in [Mode::Replace, Mode::Upsert] {
        let file = database.csv(&format!("{header}\n{rows}"));
        let refused = copy_all_but_bad(file, database.sink("t", mode)).await;
        for (id, &(declared, field, expected)) in cases.iter().enumerate() {
            let stored = database.rows(&format!("SELECT c{id} FROM t WHERE id = {id}")).await;
            let reason = refused.get(&id);
            assert_eq!(
                stored.first().map(String::as_str),
                expected,
                "{field} to {declared}: {reason:?}"
            );
            assert!(reason.is_none_or(|reason| reason.contains(&format!("c{id}"))), "{reason:?}");
        }
    }
}

#[tokio::test]
async fn into_sqlite() {
    let cases = [
        ("DATE", "46082", None),
        ("DATE", "2026-02-30", None),
        ("DATE", "20260301", None),
        ("DATE", "0000-00-00", None),
        ("DATE", "2026-03-01 08:00:00", None),
        ("DATE", "2026-03-01 00:00:00", Some("2026-03-01")),
        ("DATETIME", "2026-03-01 25:00:00", None),
        ("DATETIME", "2026-03-01T08:00:00", Some("2026-03-01 08:00:00")),
        ("TIMESTAMP", "2026-03-01T08:00:00+01:00", Some("2026-03-01T08:00:00+01:00")),
        ("TIME", "0.5", None),
        ("TIME", "1:05 PM", Some("13:05:00")),
        ("UUID", "00123", None),
    ];
    check("sqlite", &cases).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn into_postgres() {
    let cases = [
        ("money", "1.239", None),
        ("money", "1,5", Some("$1.50")),
        ("money", "$1,234.50", Some("$1,234.50")),
        ("price", "1.25", None),
        ("numeric(3,1)[]", "{1.25}", None),
        ("numeric(3,1)[]", "{1.50, 2}", Some("{1.5,2.0}")),
        ("real[]", "{16777217}", None),
        ("date[]", "{01/02/2026}", None),
        ("date[]", "{2026-03-01 08:00}", None),
        ("varchar(2)[]", "{abc}", None),
        ("interval(0)", "00:00:01.5", None),
        ("interval year", "1 year 2 days", None),
        ("interval", "00:00:00.0000001", None),
        ("interval", "P1DT2H", Some("1 day 02:00:00")),
        ("timetz", "08:00:00", None),
        ("time", "now", None),
        ("time", "23:59:60", None),
        ("name", &"n".repeat(64), None),
        ("\"char\"", "ab", None),
        ("oid", "-1", None),
        (
            "uuid",
            "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
            Some("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ),
        ("uuid", "none", None),
        ("jsonb", "{", None),
        ("jsonb", r#""\u0000""#, None),
    ];
    check("postgres", &cases).await;
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn into_mysql() {
    let cases = [
        ("TIME", "1230", None),
        ("TIME", "1 10:00:00", None),
        ("TIME", "-100:00", Some("-100:00:00")),
        ("YEAR", "26", None),
        ("BIT(8)", "49", Some("49")),
        ("BIT(8)", "256", None),
        ("CHAR(3)", "a ", None),
        ("BINARY(3)", "YQ==", None),
        ("ENUM('ok')", "OK", None),
        ("ENUM('ok')", "1", None),
        ("SET('a','b')", "b,a", None),
        ("SET('a','b')", "a,a", None),
        ("DATE", "2026-02-00 10:00:00", None),
        ("POINT", "YQ==", None),
        ("JSON", "{", None),
    ];
    check("mariadb", &cases).await;
    let long = [("JSON", "[1.00000000000000000001]", None), ("JSON", "[0.1]", Some("[0.1]"))];
    check("mysql", &[&cases[..], &long].concat()).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse and chdb"]
async fn into_clickhouse() {
    let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let cases = [
        ("UInt8", "256", None),
        ("UInt8", "-1", None),
        ("UInt64", "18446744073709551615", Some("18446744073709551615")),
        ("Float64", "0.30000000000000004", Some("0.30000000000000004")),
        ("Float64", "-Infinity", Some("-Infinity")),
        ("Decimal(4, 2)", "1.239", None),
        ("Decimal(20, 2)", "-1.25", Some("-1.25")),
        ("Date", "1969-12-31", None),
        ("Date", "1970-01-01", Some("1970-01-01")),
        ("Date", "2200-01-01", None),
        ("DateTime", "2026-03-01 08:00:00", Some("2026-03-01 17:00:00")),
        ("DateTime", "2026-03-01 08:00:00.5", None),
        ("DateTime", "2107-01-01 00:00:00", None),
        ("FixedString(2)", "a", None),
        ("Enum8('ok' = 1)", "1", None),
        ("UUID", id, Some(id)),
        ("UUID", "none", None),
    ];
    check("clickhouse", &cases).await;
    let newer = [
        ("Date32", "1899-12-31", None),
        ("Date32", "2299-12-31", Some("2299-12-31")),
        ("DateTime64(3, 'UTC')", "1900-01-01 00:00:00.001", Some("1900-01-01 00:00:00.001")),
        ("DateTime64(9)", "2263-01-01 00:00:00", None),
        ("Int128", "170141183460469231731687303715884105728", None),
        ("IPv4", "192.0.2.1", Some("192.0.2.1")),
        ("IPv6", "2001:db8::1", Some("2001:db8::1")),
    ];
    check("chdb", &[&cases[..], &newer].concat()).await;
}

#[tokio::test]
#[ignore = "needs Trino"]
async fn into_trino() {
    let cases = [
        ("decimal(4, 2)", "1.239", None),
        ("varchar(2)", "abc", None),
        ("char(3)", "a ", None),
        ("timestamp(0)", "2026-03-01 08:00:00.5", None),
        ("json", "[1.00000000000000000001]", None),
        ("real", "NaN", Some("NaN")),
        ("array(integer)", "[1, null]", Some("[1,null]")),
    ];
    check("trino", &cases).await;
}
