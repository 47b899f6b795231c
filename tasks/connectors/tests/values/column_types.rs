//! Every column type of each database, with two awkward values of it as SQL.

/// What a fresh database needs before it can have those columns and values.
pub fn setup(kind: &str) -> &'static str {
    match kind {
        "postgres" => {
            "CREATE TYPE mood AS ENUM ('ok', 'it''s'); CREATE DOMAIN price AS numeric(4, 1);
             CREATE TYPE pair AS (n int, name text)"
        }
        "sqlite" | "clickhouse" | "chdb" | "trino" => "SELECT 1",
        _ => "SET sql_mode = ''",
    }
}

pub fn of(kind: &str) -> Vec<(&'static str, [&'static str; 2])> {
    let lines = include_str!("column_types.txt").lines().filter_map(|line| {
        let [kinds, declared, one, other] = line.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        kinds.split(' ').any(|listed| listed == kind).then_some((declared, [one, other]))
    });
    lines.collect()
}
