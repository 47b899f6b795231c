//! Sink tables that a copy creates, and the columns that it adds to them.

use landfall_spec::transfer::{IncrementalSettings, Mode, Sink, Source, Transfer};

use crate::column_types;
use crate::database::{Database, copy_all_but_bad, run, transfer};
use crate::matrix::canonical_bytes;

async fn refusal(copy: &Transfer, expected: &str) {
    let reason = run(copy).await.err().unwrap_or_else(|| panic!("no refusal with {expected:?}"));
    assert!(reason.contains(expected), "no {expected:?} in {reason:?}");
}

/// Copies a value of every type into a new table and back. `refused` lists the values that the sink
/// has no type for.
async fn every_type_keeps_its_values(from: &str, to: &str, refused: &[&str]) {
    let (mut source, sink) = (Database::open(from).await, Database::open(to).await);
    let types = column_types::of(from);
    let columns = types.iter().enumerate().map(|(at, (declared, _))| format!("c{at} {declared}"));
    let columns = format!("(id int PRIMARY KEY, {})", columns.collect::<Vec<_>>().join(", "));
    let value = |id: usize| types[id / 2].1[id % 2];
    let mut sql = format!("CREATE TABLE sent {columns}; CREATE TABLE returned {columns}; BEGIN;");
    for id in 0..2 * types.len() {
        sql += &format!("INSERT INTO sent (id, c{}) VALUES ({id}, {});", id / 2, value(id));
    }
    source.rows(&(sql + "COMMIT")).await;

    let bad = copy_all_but_bad(source.source("sent"), sink.sink("created", Mode::Upsert)).await;
    assert_eq!(bad.keys().map(|&id| value(id)).collect::<Vec<_>>(), refused, "{to}: {bad:#?}");
    assert!(bad.iter().all(|(id, reason)| reason.contains(&format!("`c{}`", id / 2))), "{bad:#?}");
    let back =
        copy_all_but_bad(sink.source("created"), source.sink("returned", Mode::Upsert)).await;
    assert!(back.is_empty(), "{to}: {back:#?}");
    let (sent, returned) = (source.values("sent").await, source.values("returned").await);
    for (id, cell) in sent.iter().filter(|(id, _)| !bad.contains_key(id)) {
        let [before, after] = [cell, &returned[id]].map(|cell| canonical_bytes(cell, "numeric"));
        assert_eq!(before, after, "{} through {to}: {:?}", value(*id), returned[id]);
    }
}

#[tokio::test]
async fn values_of_sqlite_arrive_in_a_new_table_of_sqlite() {
    every_type_keeps_its_values("sqlite", "sqlite", &[]).await;
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
async fn values_of_sqlite_arrive_in_new_tables() {
    every_type_keeps_its_values("sqlite", "postgres", &["'a' || char(10, 0) || '🦀 '"]).await;
    every_type_keeps_its_values("sqlite", "mysql", &[]).await;
    every_type_keeps_its_values("sqlite", "mariadb", &[]).await;
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
async fn values_of_postgres_arrive_in_new_tables() {
    every_type_keeps_its_values("postgres", "postgres", &[]).await;
    let unbounded = ["'NaN'", "'-Infinity'", "'infinity'", "'0044-03-15 12:00:00 BC'"];
    every_type_keeps_its_values("postgres", "mysql", &unbounded).await;
    every_type_keeps_its_values("postgres", "mariadb", &unbounded).await;
    every_type_keeps_its_values("postgres", "sqlite", &unbounded[1..]).await;
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
async fn values_of_mysql_arrive_in_new_tables() {
    for from in ["mysql", "mariadb"] {
        let refused = ["'0000-00-00'", "'2026-02-00 10:00:00'", r"'a\0b'"];
        every_type_keeps_its_values(from, "postgres", &refused).await;
        for to in ["mysql", "mariadb", "sqlite"] {
            every_type_keeps_its_values(from, to, &[]).await;
        }
    }
}

async fn a_table_follows_its_source(kind: &str) {
    let (mut source, mut sink) = (Database::open("sqlite").await, Database::open(kind).await);
    let fill = "CREATE TABLE t (code TEXT PRIMARY KEY, n INT);
        INSERT INTO t VALUES ('a', 1), ('A', 2), ('a ', 3), ('á', 4)";
    source.rows(fill).await;
    let to = Sink { has_default_mode: true, ..sink.sink("copy", Mode::Append) };
    let mut copy = transfer(source.source("t"), to);
    copy.memory.latest = run(&copy).await.unwrap().checkpoint;

    source.rows("ALTER TABLE t ADD note TEXT; UPDATE t SET note = 'new' WHERE n = 2").await;
    copy.memory.latest = run(&copy).await.unwrap().checkpoint;
    let all = "SELECT * FROM copy ORDER BY n";
    let expected = ["a|1|NULL", "A|2|new", "a |3|NULL", "á|4|NULL"];
    assert_eq!(sink.rows(all).await, expected);

    source.rows("ALTER TABLE t RENAME note TO remark").await;
    refusal(&copy, "no longer has the column `note`").await;
    let rekey = "DROP TABLE t; CREATE TABLE t (code TEXT, n INT, note TEXT, PRIMARY KEY (code, n))";
    source.rows(rekey).await;
    refusal(&copy, "column `n` is in the source's key").await;
    assert_eq!(sink.rows(all).await, expected);
}

async fn attempts_may_create_and_add_at_once(kind: &str) {
    let (mut source, mut sink) = (Database::open("sqlite").await, Database::open(kind).await);
    let copy = transfer(source.source("t"), sink.sink("copy", Mode::Upsert));
    for change in ["CREATE TABLE t (id INT PRIMARY KEY)", "ALTER TABLE t ADD n INT"] {
        source.rows(change).await;
        let results = tokio::join!(run(&copy), run(&copy), run(&copy));
        assert_eq!([results.0.err(), results.1.err(), results.2.err()], [None, None, None]);
    }
    assert_eq!(sink.rows("SELECT count(n) FROM copy").await, ["0"]);
}

#[tokio::test]
async fn tables_are_created_and_extended_in_sqlite() {
    a_table_follows_its_source("sqlite").await;
    attempts_may_create_and_add_at_once("sqlite").await;
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
async fn tables_are_created_and_extended_on_servers() {
    for kind in ["postgres", "mysql", "mariadb"] {
        a_table_follows_its_source(kind).await;
        attempts_may_create_and_add_at_once(kind).await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL and PostgreSQL"]
async fn a_type_with_no_equal_is_refused_and_a_repeated_hour_is_kept() {
    let (mut source, mut sink) = (Database::open("postgres").await, Database::open("mysql").await);
    let setup = "CREATE TABLE wide (amount numeric(70, 2));
        CREATE TABLE long (url varchar(800) PRIMARY KEY);
        CREATE TABLE times (at timestamptz PRIMARY KEY);
        INSERT INTO times VALUES ('2026-10-25 00:30+00'), ('2026-10-25 01:30+00')";
    source.rows(setup).await;
    let copy = |table| transfer(source.source(table), sink.sink(table, Mode::Replace));
    refusal(&copy("wide"), "column `amount` (numeric(70,2)) cannot be created").await;
    refusal(&copy("long"), "column `url`").await;
    run(&Transfer { zone: Some("Europe/Berlin".to_owned()), ..copy("times") }).await.unwrap();
    assert_eq!(sink.rows("SHOW TABLES").await, ["times"]);
    let apart = "SELECT floor(max(unix_timestamp(at)) - min(unix_timestamp(at))) FROM times";
    assert_eq!(sink.rows(apart).await, ["3600"]);
}

#[tokio::test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
async fn a_wide_table_fits_the_row_of_mysql() {
    let mut source = Database::open("postgres").await;
    let sinks = [Database::open("mysql").await, Database::open("mariadb").await];
    for length in [50, 255] {
        let table = format!("wide_{length}");
        let columns = Vec::from_iter((0..100).map(|at| format!("c{at} varchar({length})")));
        let values = vec![format!("repeat('🦀', {length})"); 100].join(", ");
        source.rows(&format!("CREATE TABLE {table} ({})", columns.join(", "))).await;
        source.rows(&format!("INSERT INTO {table} VALUES ({values})")).await;
        for sink in &sinks {
            let copy = transfer(source.source(&table), sink.sink(&table, Mode::Replace));
            assert_eq!(run(&copy).await.unwrap().rows, 1);
        }
    }
}

#[tokio::test]
async fn a_new_table_gets_only_a_key_that_tells_its_rows_apart() {
    let mut database = Database::open("sqlite").await;
    let setup = "CREATE TABLE t_1 (shop INT, id INT, n INT, PRIMARY KEY (shop, id));
        INSERT INTO t_1 VALUES (1, 1, 1), (2, 1, 2);
        CREATE TABLE t_2 (shop INT, id INT, n INT, PRIMARY KEY (shop, id))";
    database.rows(setup).await;
    let some = Source { columns: vec!["id".to_owned(), "n".to_owned()], ..database.source("t_1") };
    let upsert = database.sink("copy", Mode::Upsert);
    refusal(&transfer(some.clone(), upsert.clone()), "leaves out `shop`").await;
    refusal(&transfer(database.source("t_[1-2]"), upsert.clone()), "the same `shop`").await;
    refusal(&transfer(database.csv("id\n1\n"), upsert.clone()), "has no primary key").await;
    run(&transfer(some, database.sink("part", Mode::Replace))).await.unwrap();
    assert_eq!(database.rows("SELECT * FROM part ORDER BY n").await, ["1|1", "1|2"]);

    for day in ["2026-03-01", "2026-03-02"] {
        let partition = [("ds".to_owned(), day.to_owned())].into();
        run(&transfer(database.source("t_1"), Sink { partition, ..upsert.clone() })).await.unwrap();
    }
    assert_eq!(database.rows("SELECT count(*) FROM copy").await, ["4"]);
}

#[tokio::test]
async fn a_files_spare_column_is_added_only_to_a_table_that_a_copy_created() {
    let mut database = Database::open("sqlite").await;
    database.rows("CREATE TABLE by_hand (code TEXT)").await;
    for text in ["code\n007\n", "code,note\n007,new\n"] {
        for table in ["by_hand", "created"] {
            run(&transfer(database.csv(text), database.sink(table, Mode::Replace))).await.unwrap();
        }
    }
    assert_eq!(database.rows("SELECT * FROM by_hand").await, ["007"]);
    assert_eq!(database.rows("SELECT * FROM created").await, ["007|new"]);
}

#[tokio::test]
async fn a_table_made_by_hand_gets_new_columns_and_keeps_its_default_mode() {
    let mut database = Database::open("sqlite").await;
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 2);
        CREATE TABLE copy (id INT PRIMARY KEY)";
    database.rows(setup).await;
    let to = Sink { has_default_mode: true, ..database.sink("copy", Mode::Append) };
    let mut copy = transfer(database.source("t"), to);
    run(&copy).await.unwrap();
    assert_eq!(database.rows("SELECT id, n FROM copy").await, ["1|2"]);
    copy.identity.run = "next".to_owned();
    refusal(&copy, "UNIQUE").await;
    copy.sink.partition.insert("ds".to_owned(), "2026-03-01".to_owned());
    refusal(&copy, "no column `ds`, which identifies rows").await;
}

#[tokio::test]
async fn an_incremental_copy_does_not_continue_into_a_new_table() {
    let mut database = Database::open("sqlite").await;
    database.rows("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let mut copy = transfer(database.source("t"), database.sink("copy", Mode::Upsert));
    copy.incremental = Some(IncrementalSettings { column: "id".to_owned(), ..Default::default() });
    copy.memory.latest = run(&copy).await.unwrap().checkpoint;
    database.rows("DROP TABLE copy; INSERT INTO t VALUES (2)").await;
    refusal(&copy, "would lack the rows that earlier runs copied").await;

    let dated = Sink { is_dated: true, ..database.sink("copy_20260302", Mode::Upsert) };
    assert_eq!(run(&Transfer { sink: dated, ..copy.clone() }).await.unwrap().rows, 1);
    run(&Transfer { full_refresh: true, ..copy }).await.unwrap();
    assert_eq!(database.rows("SELECT id FROM copy ORDER BY id").await, ["1", "2"]);
}
