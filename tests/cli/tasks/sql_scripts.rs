//! Valid SQL scripts must run, and a template must behave like the equivalent literal.

use std::process::Command;

use serde_json::json;

use super::sql::{AWKWARD, Databases, on_each_database, variable};

on_each_database!(
    a_value_stays_one_value_in_every_kind_of_statement,
    a_script_that_forgets_to_commit_fails,
    a_parameter_is_a_number_where_only_a_number_makes_sense
);

const MYSQL_ROUTINES: &str = "
    CREATE TABLE spans (id INT PRIMARY KEY, begin INT, end INT, note VARCHAR(99) COMMENT 'a;b');
    CREATE TABLE log (what VARCHAR(99));
    CREATE TRIGGER fill BEFORE INSERT ON spans FOR EACH ROW
        SET NEW.note = CASE WHEN NEW.end > NEW.begin THEN 'fine' ELSE 'empty' END;
    CREATE TRIGGER note AFTER INSERT ON spans FOR EACH ROW
        IF NEW.end > 5 THEN INSERT INTO log VALUES ('long; */'); END IF;
    CREATE PROCEDURE add_spans(n INT) main: BEGIN
        DECLARE i INT DEFAULT 0; -- it's a counter;
        DECLARE CONTINUE HANDLER FOR SQLSTATE '23000' BEGIN END;
        again: LOOP
            SET i = i + 1;
            CASE WHEN i > n THEN LEAVE again; ELSE BEGIN END; END CASE;
            INSERT INTO spans (id, begin, end) SELECT i, 3, IF(i = 1, 3, i * 3);
        END LOOP again;
        UPDATE spans SET end = end + 1 ORDER BY end;
        REPEAT SET i = i - 1; UNTIL i = 0 END REPEAT /* done */;
    END main;
    CREATE VIEW lengths AS SELECT id, end - begin AS length, note FROM spans;
delimiter $$
    CREATE FUNCTION twice(x INT) RETURNS INT DETERMINISTIC BEGIN SET x = x * {{ 2 }}; RETURN x; END$$
    CREATE EVENT tidy ON SCHEDULE EVERY 1 YEAR DISABLE DO BEGIN DELETE FROM log; END; $$
DELIMITER ;
    /*!50003 SET @answer = 42 */;
    INSERT INTO log VALUES (@answer);";

/// Runs a file of the project as a task.
async fn run_file(databases: &mut Databases, kind: &str, text: &[u8]) {
    databases.worker.sandbox.write("dump.sql", text);
    databases.expect_success(&json!({"sql": {"connection": kind, "file": "dump.sql"}})).await;
}

fn password(databases: &Databases, kind: &str) -> String {
    std::fs::read_to_string(databases.worker.sandbox.path(kind)).unwrap()
}

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn routines_and_their_dump_run_on_mysql_and_mariadb() {
    let mysqldump = variable("MYSQL_CLIENT") + "dump";
    for (kind, program, option) in
        [("mysql", &*mysqldump, "--set-gtid-purged=OFF"), ("mariadb", "mariadb-dump", "--comments")]
    {
        let mut databases = Databases::open(&[kind]).await;
        let created = databases
            .expect_success(&json!({"sql": {"connection": kind, "query": MYSQL_ROUTINES}}))
            .await;
        assert_eq!(created.rows, Some(1));
        let url = reqwest::Url::parse(&databases.connections[kind].url).unwrap();
        let dump = output(
            Command::new(program)
                .args(["--no-defaults", "-h", "127.0.0.1", "-u", url.username(), option])
                .args(["--routines", "--events", "--no-autocommit"])
                .args(["-P", &url.port().unwrap().to_string(), &url.path()[1..]])
                .env("MYSQL_PWD", password(&databases, kind)),
        );
        let mut restored = Databases::open(&[kind]).await;
        run_file(&mut restored, kind, &dump).await;
        for databases in [&mut databases, &mut restored] {
            let query =
                "CALL add_spans(2); SELECT id, twice(length), note FROM lengths ORDER BY id";
            assert_eq!(databases.rows(kind, query).await, ["1|2|empty", "2|8|fine"]);
            assert_eq!(databases.rows(kind, "SELECT * FROM log").await, ["42", "long; */"]);
        }
        let broken = "SELECT 1;\nCREATE PROCEDURE p() BEGIN DO 1; SELEC 2; END; DELETE FROM log";
        let broken = json!({"sql": {"connection": kind, "query": broken}});
        databases.expect_failure(&broken, "the statement on line 2 failed").await;
        if kind == "mariadb" {
            let blocks = "BEGIN NOT ATOMIC DECLARE n INT DEFAULT 1; SET @a = n; END;
                IF @a = 1 THEN SET @a = 2; END IF; FOR i IN 1..3 DO SET @a = @a + i; END FOR;
                SELECT @a, count(*) FROM log";
            assert_eq!(databases.rows(kind, blocks).await, ["8|2"]);
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn routines_and_their_dump_run_on_postgres() {
    let mut databases = Databases::open(&["postgres"]).await;
    let script = r#"
        CREATE TABLE spans (id serial, begin int, "end" int, note text);
        CREATE TABLE log (what text);
        CREATE FUNCTION kind(begin int) RETURNS text LANGUAGE sql
            RETURN CASE WHEN begin > 0 THEN 'late' END;
        CREATE PROCEDURE nothing() LANGUAGE sql BEGIN ATOMIC END;
        CREATE FUNCTION longest() RETURNS int LANGUAGE sql BEGIN ATOMIC
            SELECT s.end AS end, s.begin, 1 AS case FROM spans s;
            SELECT max(CASE WHEN s.end > 0 THEN s.end END) FROM spans s;
        END;
        CREATE FUNCTION fill() RETURNS trigger AS $$
            BEGIN NEW.note := {{ params.name }} || '{{ "$$ $landfall$" }}'; RETURN NEW; END $$ LANGUAGE plpgsql;
        CREATE TRIGGER fill BEFORE INSERT ON spans FOR EACH ROW EXECUTE FUNCTION fill();
        CREATE RULE twice AS ON DELETE TO spans DO ALSO (INSERT INTO log VALUES ('a'); INSERT INTO log VALUES ('b'));
        INSERT INTO spans (begin, "end") VALUES (1, 7)"#;
    databases.rows("postgres", script).await;
    let dump = output(
        Command::new(variable("POSTGRES_PROGRAMS") + "/pg_dump")
            .arg(&databases.connections["postgres"].url)
            .env("PGPASSWORD", password(&databases, "postgres")),
    );
    let mut restored = Databases::open(&["postgres"]).await;
    run_file(&mut restored, "postgres", &dump).await;
    for databases in [&mut databases, &mut restored] {
        let query = "CALL nothing(); SELECT longest(), kind(begin), note FROM spans";
        assert_eq!(
            databases.rows("postgres", query).await,
            [format!("7|late|{AWKWARD}$$ $landfall$")]
        );
        let query = "DELETE FROM spans; SELECT * FROM log";
        assert_eq!(databases.rows("postgres", query).await, ["a", "b"]);
    }
}

#[tokio::test]
async fn triggers_run_on_sqlite() {
    let mut databases = Databases::open(&["sqlite"]).await;
    let script = "CREATE TABLE spans (begin, end); CREATE TABLE trigger (what);
        CREATE TEMP TRIGGER note AFTER INSERT ON spans WHEN CASE WHEN new.end THEN 1 END BEGIN
            UPDATE spans SET end = end + 1 WHERE begin < end;
            INSERT INTO trigger SELECT CASE WHEN end > 2 THEN {{ params.name }} END FROM spans ORDER BY end;
        END;
        BEGIN; INSERT INTO spans VALUES (1, 2); END;
        SELECT end, what FROM spans, trigger";
    assert_eq!(databases.rows("sqlite", script).await, [format!("3|{AWKWARD}")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_template_behaves_as_its_value_typed_on_postgres() {
    let mut databases = Databases::open(&["postgres"]).await;
    for (query, expected) in [
        ("SELECT concat('day ', '{{ ds }}', {{ ds }})", "day 2026-03-282026-03-28"),
        (
            "SELECT interval '{{ params.most }}' day, interval {{ params.most }} hour",
            "5 days|05:00:00",
        ),
        (
            "SELECT timestamp with time zone '{{ period_end }}' AT TIME ZONE {{ 'UTC' }}",
            "2026-03-29 00:00:00",
        ),
        (
            "SELECT json_build_object({{ 'a' }}, {{ 1.0 }}), {{ ds }} IS NULL",
            r#"{"a" : 1.0}|false"#,
        ),
        (
            "SELECT n % {{ 2 }} FROM generate_series(1, 1) n GROUP BY n % {{ 2 }} ORDER BY {{ 1 }}",
            "1",
        ),
        ("SELECT numeric(3, 1) '{{ 1.25 }}', '{{ 'abc' }}'::char({{ 2 }})", "1.3|ab"),
        (r"SELECT E'\t\'{{ params.name }}', $a$'{{ params.name }}$a$", "\t'V|'V"),
        (r"SELECT 'a\', '\{{ params.name }}'", r"a\|\V"),
        (r"SET standard_conforming_strings = off; SELECT 'a\';', {{ params.name }}", "a';|V"),
        // Only the server sees this setting change, but the value must still not be executed.
        (
            r"SELECT set_config('standard_conforming_strings', 'off', false);
            SELECT 'a\', {{ params.name }}",
            r"a\|V",
        ),
        ("DO $$ BEGIN EXECUTE 'SET my.day = ''{{ ds }}'''; END $$; SHOW my.day", "2026-03-28"),
        ("DO $$ BEGIN EXECUTE format('SET my.a = %L', {{ params.name }}); END $$; SHOW my.a", "V"),
    ] {
        assert_eq!(
            databases.rows("postgres", query).await,
            [expected.replace('V', AWKWARD)],
            "{query}"
        );
    }
    for query in [
        "DO $$ BEGIN EXECUTE 'SELECT ''{{ params.name }}'''; END $$",
        "DO 'BEGIN PERFORM {{ params.name }}; END'",
        "DO LANGUAGE plperl $$ print '{{ params.name }}' $$",
    ] {
        databases
            .expect_failure(
                &json!({"sql": {"connection": "postgres", "query": query}}),
                "run as code",
            )
            .await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_template_behaves_as_its_value_typed_on_mysql_and_mariadb() {
    for kind in ["mysql", "mariadb"] {
        let mut databases = Databases::open(&[kind]).await;
        for (query, expected) in [
            (
                "SELECT DATE '{{ ds }}' + INTERVAL {{ params.most }} DAY, TIME '{{ '1:02' }}'",
                "2026-04-02|01:02:00",
            ),
            (
                "SELECT group_concat(a SEPARATOR {{ params.name }}) FROM (SELECT 1 a UNION SELECT 2) t",
                "1V2",
            ),
            ("SELECT CAST(1.25 AS DECIMAL({{ 3 }}, {{ 1 }})), {{ 0.1 }} + {{ 0.2 }}", "1.3|0.3"),
            (
                r#"SELECT 'it\'s\t{{ params.name }}', "\"'{{ params.name }}", _utf8mb4'{{ ds }}'"#,
                "it's\tV|\"'V|2026-03-28",
            ),
            ("SELECT 1 /*!50003 + {{ 2 }} */ LIMIT {{ '0' }}, {{ params.most }}", "3"),
            (r"SET sql_mode = 'NO_BACKSLASH_ESCAPES'; SELECT 'C:\', {{ params.name }}", r"C:\|V"),
            // Only the server sees this setting change, but the value must still not be executed.
            (
                r"SET sql_mode = concat('NO_BACKSLASH', '_ESCAPES'); SELECT 'a\'', {{ params.name }}",
                "a'|V",
            ),
        ] {
            assert_eq!(
                databases.rows(kind, query).await,
                [expected.replace('V', AWKWARD)],
                "{query}"
            );
        }
        for (query, expected_text) in [
            ("PREPARE s FROM 'SELECT {{ params.name }}'", "run as code"),
            ("SELECT 1 /*!99999 , {{ '*/ , 2' }} */", "may not hold"),
            ("SET NAMES gbk; SELECT {{ params.name }}", "cannot be quoted safely"),
        ] {
            databases
                .expect_failure(
                    &json!({"sql": {"connection": kind, "query": query}}),
                    expected_text,
                )
                .await;
        }
    }
}

async fn a_value_stays_one_value_in_every_kind_of_statement(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let script = "CREATE TABLE t (id INT, name VARCHAR(99) DEFAULT {{ params.name }});
        CREATE TABLE copied (id INT, name VARCHAR(99));
        CREATE VIEW v AS SELECT * FROM t WHERE name = '{{ params.name }}';
        INSERT INTO t (id) VALUES (1); INSERT INTO t VALUES (2, 'other');
        SELECT * FROM v WHERE id NOT IN ({{ [] }}) AND NOT id IN ({{ [] }}) LIMIT {{ params.most }}";
    let row = format!("1|{AWKWARD}");
    assert_eq!(databases.rows(kind, script).await, [&*row]);

    let condition = match kind {
        "sqlite" => "name = {{ params.name }}",
        _ => {
            "concat('{{ ds }}', name) = concat({{ ds }}, {{ params.name }})
            AND DATE '{{ ds }}' + INTERVAL '{{ params.most }}' DAY > {{ ds }}"
        }
    };
    let query = format!("SELECT * FROM t WHERE {condition}");
    for from in [
        json!({"connection": kind, "query": query}),
        json!({"connection": kind, "table": "t", "where": condition}),
    ] {
        let to =
            json!({"connection": kind, "table": "copied", "mode": "replace", "where": condition});
        databases.expect_success(&json!({"sync": {"from": from, "to": to}})).await;
        assert_eq!(databases.rows(kind, "SELECT * FROM copied").await, [&*row]);
    }
    let waited =
        databases.expect_success(&json!({"wait": {"connection": kind, "query": query}})).await;
    assert_eq!(waited.wait.unwrap().again_at, None);
}

async fn a_parameter_is_a_number_where_only_a_number_makes_sense(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    let query = "SELECT {{ params.most }} + {{ params.most }}, min(code) FROM (SELECT '5' AS code) codes
        WHERE code = {{ params.most }} HAVING count(*) <= {{ params.most }} AND sum(10) > {{ params.most }}";
    assert_eq!(databases.rows(kind, query).await, ["10|5"]);
    if kind != "sqlite" {
        assert_eq!(databases.rows(kind, "SELECT greatest(10, {{ params.most }})").await, ["10"]);
    }
}

async fn a_script_that_forgets_to_commit_fails(kind: &str) {
    let mut databases = Databases::open(&[kind]).await;
    databases.rows(kind, "CREATE TABLE t (a INT)").await;
    let task = |query: &str| json!({"sql": {"connection": kind, "query": query}});
    databases
        .expect_failure(
            &task("BEGIN;\nINSERT INTO t VALUES (1); SELECT 1"),
            "line 2 is rolled back",
        )
        .await;
    for query in [
        "BEGIN; INSERT INTO t VALUES (2); COMMIT",
        "BEGIN; DELETE FROM t; ROLLBACK",
        "BEGIN; SELECT 1",
    ] {
        databases.expect_success(&task(query)).await;
    }
    assert_eq!(databases.rows(kind, "SELECT * FROM t").await, ["2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn a_probe_cannot_change_anything() {
    let mut databases = Databases::open(&["postgres", "mysql"]).await;
    for (kind, function, query) in [
        ("postgres", "LANGUAGE sql AS 'DELETE FROM t RETURNING 1'", "SELECT tidy()"),
        (
            "postgres",
            "RETURN 1",
            "WITH gone AS (DELETE FROM t RETURNING a) SELECT count(*) FROM gone",
        ),
        ("mysql", "DETERMINISTIC BEGIN DELETE FROM t; RETURN 1; END", "SELECT tidy()"),
    ] {
        let setup = "DROP TABLE IF EXISTS t; DROP FUNCTION IF EXISTS tidy; CREATE TABLE t (a INT);
            INSERT INTO t VALUES (1); CREATE FUNCTION tidy() RETURNS INT";
        databases.rows(kind, &format!("{setup} {function}")).await;
        let probe = json!({"sql": {"connection": kind, "query": query}});
        let probe: landfall_spec::Probe = serde_json::from_value(probe).unwrap();
        let attempt = probe.probe_attempt(databases.task(&json!({"shell": "true"})));
        let reason = databases.worker.fail(attempt, "transaction").await.ended.reason;
        assert_eq!(databases.rows(kind, "SELECT * FROM t").await, ["1"], "{reason}");
    }
}
