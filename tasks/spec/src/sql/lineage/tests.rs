//! Each case is a line: a script, `=>`, the tables read, `>`, the tables written, and `?` if unknown.

use super::ScriptDialect::{self, *};
use super::find_tables;

fn summary(sql: &str, dialect: ScriptDialect) -> String {
    let lineage = find_tables(sql, dialect).lineage;
    let [reads, writes] =
        [lineage.reads, lineage.writes].map(|tables| tables.into_iter().map(|table| table.name));
    let unknown = lineage.is_unknown.then(|| "?".to_owned());
    reads.chain([">".to_owned()]).chain(writes).chain(unknown).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(dialects: &[ScriptDialect], cases: &str) {
    let mut wrong = Vec::new();
    for (sql, expected) in cases.trim().lines().map(|line| line.rsplit_once(" => ").unwrap()) {
        for &dialect in dialects {
            let found = summary(sql, dialect);
            let is_right = if expected == "?" { found.ends_with('?') } else { found == expected };
            wrong.extend((!is_right).then(|| format!("{dialect:?}: {} => {found}", sql.trim())));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

const ALL: [ScriptDialect; 8] = [Generic, Hive, Spark, MySql, Postgres, Sqlite, ClickHouse, Trino];

#[test]
fn queries_read_tables_at_any_depth() {
    let cases = "
    SELECT a, 'from x' FROM Shop.Orders o /* join y */ JOIN users u ON o.id = u.id => shop.orders users >
    SELECT (SELECT max(a) FROM b), coalesce((SELECT 1 FROM c), 0) FROM a => a b c >
    SELECT 1 FROM a WHERE NOT EXISTS (SELECT 1 FROM b) AND x NOT IN (SELECT y FROM c) => a b c >
    SELECT x FROM a GROUP BY x HAVING count(*) > (SELECT 1 FROM b) ORDER BY 1 DESC LIMIT 3 => a b >
    SELECT * FROM (a JOIN (b LEFT JOIN c ON true) ON true), (d) => a b c d >
    SELECT * FROM ((SELECT * FROM a) x FULL OUTER JOIN (SELECT * FROM b) y USING (id)) => a b >
    ((SELECT 1 FROM a) UNION ALL (SELECT 2 FROM b)) EXCEPT SELECT 3 FROM c ORDER BY 1 => a b c >
    SELECT * FROM a JOIN b ON a.x IN (SELECT x FROM c) AND (a.y = 1 OR b.y = 2) NATURAL JOIN d => a b c d >
    SELECT extract(year FROM day), trim(FROM s), substring(s FROM 2), x IS DISTINCT FROM y FROM a => a >
    SELECT sum(x) FILTER (WHERE y) OVER (PARTITION BY z), rank() OVER w FROM a WINDOW w AS (ORDER BY x) => a >
    SELECT top, offset, key, value, t.from, format, window, date + 1, 1 AS end FROM user t WHERE start = 1 => user >
    SELECT CASE (x) WHEN 1 THEN (2) ELSE left(y, 1) END z, day - INTERVAL '1' DAY, count(*) * replace(a, b, c) FROM a => a >
    SELECT * FROM generate_series(1, (SELECT max(n) FROM a)) g, s.f(1) AS t (x), unnest(y) WITH ORDINALITY u => a >
    SELECT * FROM a, LATERAL (SELECT * FROM b) x CROSS JOIN (VALUES (1), (2)) v (n) => a b >
    SELECT * FROM a TABLESAMPLE BERNOULLI (5) REPEATABLE (1) FOR UPDATE => a >
    SELECT TOP 5 x view, y offset, x MOD 2, mod(x, 2), 1 mod FROM a start JOIN b sample ON true => a b >
    SELECT 1 WHERE 2 IN (SELECT 2 FROM a) => a >
    SELECT * FROM t_{{ ds_nodash | identifier }} => > ?
    SELECT * FROM a WHERE day = '{{ ds | strftime('%Y') }}' AND id IN ({{ params.ids }}) => a >";
    check(&ALL, cases);
}

#[test]
fn a_common_table_expression_hides_a_table_only_in_its_scope() {
    let cases = "
    WITH x AS (SELECT * FROM a), y (n) AS (SELECT * FROM X) SELECT * FROM y, s.x => a s.x >
    WITH RECURSIVE x AS (SELECT 1 FROM a UNION ALL SELECT 1 FROM x) SELECT * FROM x => a >
    SELECT * FROM (WITH x AS (SELECT * FROM a) SELECT * FROM x) y JOIN x ON true => a x >
    WITH x AS (WITH y AS (SELECT * FROM a) SELECT * FROM y) SELECT * FROM x UNION SELECT * FROM y => a y >
    WITH x AS (SELECT * FROM a) INSERT INTO x SELECT * FROM x => a > x
    INSERT INTO t (n) WITH x AS (SELECT * FROM a) SELECT * FROM x => a > t
    INSERT INTO t (WITH x AS (SELECT * FROM a) SELECT * FROM x) => a > t
    CREATE TABLE t AS WITH x (n) AS (SELECT * FROM a) SELECT * FROM x => a > t";
    check(&ALL, cases);
    let shadowing = "WITH a AS (SELECT * FROM a), b AS (SELECT * FROM c), c AS (SELECT 1) TABLE b";
    assert_eq!([Hive, Sqlite].map(|dialect| summary(shadowing, dialect)), ["a c >", ">"]);
}

#[test]
fn changes_write_their_target_and_removals_write_nothing() {
    let cases = "
    INSERT INTO t (x, y) (SELECT 1, 2 FROM a) UNION (SELECT 1, 2 FROM b) => a b > t
    INSERT INTO t (x) VALUES (1), ((SELECT 2 FROM a)) => a > t
    UPDATE t SET x = (SELECT max(x) FROM a), y = 2 WHERE id IN (SELECT id FROM b) => a b > t
    UPDATE t AS u SET x = a.x FROM a JOIN b ON true WHERE a.id = u.id => a b > t
    UPDATE u SET x = 1 FROM t u JOIN a ON true => a > t
    MERGE INTO t u USING (SELECT * FROM a) s ON u.id = s.id WHEN MATCHED THEN UPDATE SET x = (SELECT 1 FROM b) WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id) => a b > t
    WITH s AS (SELECT * FROM a) MERGE INTO t USING s ON (t.id = s.id) WHEN MATCHED THEN DELETE => a > t
    DELETE FROM t WHERE id IN (SELECT id FROM a); TRUNCATE TABLE u; TRUNCATE v => a >
    CREATE OR REPLACE VIEW v (x) AS (SELECT 1 FROM a); ALTER VIEW w AS SELECT 1 FROM b => a b > v w
    CREATE TABLE t CLONE a; CREATE TABLE u (LIKE b); CREATE MATERIALIZED VIEW v AS TABLE c => a b c > t u v
    BEGIN; CREATE UNIQUE INDEX i ON t (x); ALTER TABLE t ADD COLUMN y int; GRANT SELECT ON t TO u; COMMIT => >
    ALTER TABLE t RENAME COLUMN a TO b; EXPLAIN SELECT * FROM a; COMMENT ON TABLE t IS 'x' => >";
    check(&ALL, cases);
}

#[test]
fn a_scripts_own_tables_are_left_out() {
    let cases = "
    CREATE TEMPORARY TABLE x AS SELECT * FROM a; INSERT INTO x SELECT * FROM b; INSERT INTO t SELECT * FROM x => a b > t
    CREATE TEMPORARY VIEW a AS SELECT * FROM a; DROP VIEW a; INSERT INTO a VALUES (1) => a > a
    CREATE TABLE x AS SELECT * FROM a; INSERT INTO t SELECT * FROM x; DROP TABLE x => a > t
    CREATE TABLE x AS SELECT * FROM a; CREATE TABLE t AS SELECT * FROM x => a > t x
    CREATE TABLE IF NOT EXISTS x (n int); INSERT INTO t SELECT * FROM x => x > t x
    CREATE TABLE n AS SELECT * FROM t; ALTER TABLE t RENAME TO o; ALTER TABLE n RENAME TO t; DROP TABLE o => t > t
    SELECT * FROM a; USE Ods; INSERT INTO t SELECT * FROM b, dim.c => a dim.c ods.b > ods.t
    CREATE TABLE x_${day} AS SELECT * FROM a; INSERT INTO t SELECT * FROM x_${day}; DROP TABLE x_${day} => a > t";
    check(&ALL, cases);
}

#[test]
fn what_is_not_understood_is_unknown() {
    let cases = "
    SELEC * FROM a => > ?
    SELECT * FORM a => > ?
    SELECT a, FROM t => ?
    SELECT * FROM => > ?
    SELECT * FROM WHERE x = 1 => > ?
    SELECT * FROM select => > ?
    SELECT * FROM a WHERE => ?
    SELECT * FROM a JOIN b JOIN c ON true ON true => > ?
    SELECT * FROM a b c => > ?
    SELECT * FROM (SELECT * FROM a => > ?
    SELECT 'open FROM a => > ?
    SELECT * FROM a WHERE x IN b => ?
    SELECT * FROM a GROUP BY x INSERT INTO t VALUES (1) => ?
    INSERT INTO t SELECT * FROM a LIMIT 1 SELECT * FROM b => ?
    DROP TABLE a CREATE TABLE b (x int) => ?
    INSERT INTO t => > ?
    CREATE TABLE t AS SELEC 1 => ?
    CREATE VIEW v => > ?
    INSERT INTO t SELECT * FROM a; CALL refresh() => a > t ?
    EXECUTE IMMEDIATE 'DELETE FROM t' => > ?
    EXPLAIN ANALYZE INSERT INTO t VALUES (1) => > ?
    SELECT * FROM dblink('x', 'SELECT 1') t => > ?
    SELECT * FROM TABLE(f(TABLE(a))) => > ?
    INSERT INTO t SELECT * FROM ${source} => > t ?
    SELECT * FROM a ${joins} => > ?
    SELECT * FROM a {% if x %} JOIN b {% endif %} => ?";
    check(&ALL, cases);
}

#[test]
fn hive_and_spark_statements() {
    let cases = r#"
    FROM a x JOIN b y ON x.id = y.id INSERT OVERWRITE TABLE t PARTITION (ds = '1', h) IF NOT EXISTS SELECT x.n WHERE x.n > 0 INSERT INTO u SELECT count(*) GROUP BY y.k => a b > t u
    WITH x AS (SELECT * FROM a) FROM (FROM x SELECT n) y INSERT INTO TABLE t SELECT n LATERAL VIEW explode(n) e AS m INSERT OVERWRITE LOCAL DIRECTORY '/o' SELECT n => a > t
    FROM (FROM a MAP x, y USING 'm.py' AS k, v CLUSTER BY k) m INSERT OVERWRITE TABLE t REDUCE k, v USING 'r.py' AS n => a > t
    SELECT TRANSFORM (x, y) ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' USING 'python a.py' AS (n int) FROM a DISTRIBUTE BY x SORT BY y DESC => a >
    SELECT * FROM a LATERAL VIEW OUTER posexplode(split(s, ';')) e AS i, n LATERAL VIEW json_tuple(j, 'k') f AS k LEFT JOIN b ON k = b.k WHERE n != "" => a b >
    SELECT /*+ MAPJOIN(b) */ m['k'], s.f[0].g, split(x, '\\.')[0], 10L, 1.5BD, x DIV 2, x % 2, !y, x <=> y, 'it\'s; from z' FROM a LEFT ANTI JOIN b ON x == y AND x NOT RLIKE "^\"" => a b >
    SELECT x, grouping__id FROM a GROUP BY x, y GROUPING SETS ((x, y), ()) UNION ALL SELECT x, 1 FROM b GROUP BY x WITH ROLLUP => a b >
    SELECT `(ds|hr)?+.+`, 7d_sales, stack(2, 1, 2) AS (k, v), first_value(x) IGNORE NULLS OVER (ORDER BY y), day + interval 1 days FROM `ods`.`Orders` TABLESAMPLE (BUCKET 1 OUT OF 4 ON rand()) s, `dim.shop`, ods.2026_a => dim.shop ods.2026_a ods.orders >
    INSERT OVERWRITE DIRECTORY '/out' ROW FORMAT DELIMITED NULL DEFINED AS '' STORED AS TEXTFILE SELECT * FROM a => a >
    LOAD DATA LOCAL INPATH '/in' OVERWRITE INTO TABLE t PARTITION (ds = '1'); MSCK REPAIR TABLE u; ANALYZE TABLE u COMPUTE STATISTICS => > t
    ALTER TABLE t EXCHANGE PARTITION (ds = '1') WITH TABLE a; ALTER TABLE u DROP IF EXISTS PARTITION (ds < '1'); ALTER TABLE u ADD PARTITION (ds = '1') LOCATION '/x'; ALTER TABLE u REPLACE COLUMNS (x int) => a > t
    CREATE EXTERNAL TABLE IF NOT EXISTS t (m map<string, array<struct<a:int>>> COMMENT '说明; from x') PARTITIONED BY (ds string) CLUSTERED BY (m) INTO 4 BUCKETS STORED AS INPUTFORMAT 'i' OUTPUTFORMAT 'o' TBLPROPERTIES ('a' = 'b') => > t
    CREATE TABLE t USING parquet OPTIONS (a 'b') AS SELECT * FROM a; CREATE TABLE u STORED AS ORC AS SELECT * FROM b; CREATE TABLE v LIKE c STORED AS ORC => a b c > t u v
    SET name=a's; INSERT INTO t SELECT * FROM a; SET other=b's; SELECT 1 => ?
    SET hive.exec.parallel=true; set mapred.job.name=a(b; ADD JAR hdfs:///lib/u-1.0.jar; CREATE TEMPORARY FUNCTION f AS 'F'; DELETE JAR /a.jar; DROP TEMPORARY MACRO m; RESET => >
    SET hivevar:db=ods; SET t = ${db}.orders; INSERT OVERWRITE TABLE ${hivevar:db}.t PARTITION (ds = ${day}) SELECT * FROM ${hiveconf:t} WHERE ds = '${day}' AND x IN ${list} LIMIT ${n} => ods.orders > ods.t
    USE ${db}; SELECT * FROM a, ods.b => ods.b > ?
    USE tmp; CREATE TEMPORARY TABLE x AS SELECT * FROM a; INSERT INTO t SELECT * FROM x => tmp.a > tmp.t
    INSERT OVERWRITE TABLE x SELECT * FROM a; INSERT OVERWRITE TABLE y PARTITION (ds) SELECT * FROM x; SELECT * FROM y => a y > x y"#;
    check(&[Hive, Spark], cases);
    let cases = "
    CACHE TABLE x AS SELECT * FROM a; CACHE LAZY TABLE y SELECT * FROM b; CACHE TABLE c; INSERT INTO t TABLE x; UNCACHE TABLE x => a > t
    CREATE GLOBAL TEMP VIEW x AS SELECT * FROM a; CREATE TEMPORARY VIEW j USING jdbc OPTIONS (url 'u'); SELECT * FROM global_temp.x, j, parquet.`/in/x`, json.b => a json.b >
    SELECT * EXCEPT (x), transform(y, z -> z + 1) FROM a VERSION AS OF 3 PIVOT (sum(x) FOR y IN (1, 2)) QUALIFY rank() OVER (ORDER BY x) = 1 => a >
    INSERT INTO t SELECT * FROM VALUES (1, 2), (3, 4) AS v (x, y) MINUS SELECT * FROM range(5) => > t
    MERGE INTO t USING a ON t.id = a.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED BY SOURCE THEN DELETE => a > t
    INSERT INTO t REPLACE WHERE ds = 1 SELECT * FROM a => a > t
    INSERT INTO t FROM a SELECT x; REPLACE TABLE u AS SELECT * FROM b => a b > t u";
    check(&[Spark], cases);
    let saved = "\u{feff}-- 订单; it's\r\nuse ods;\r\n--说明\r\nINSERT INTO t -- 名称\r\nSELECT 1 AS `金额`\r\nFROM a;;\r\n";
    assert_eq!(summary(saved, Hive), "ods.a > ods.t");
    assert_eq!(summary(&saved.replace('\n', ""), Hive), "ods.a > ods.t");
}

#[test]
fn statements_of_single_databases() {
    let cases = "
    UPDATE t x JOIN a ON x.id = a.id, u SET x.n = a.n, u.n = 1 ORDER BY 1, 2 => a > t u
    UPDATE t JOIN a USING (id) SET n = 1 => ?
    DELETE x FROM t x LEFT JOIN a USING (id) WHERE a.id IS NULL; DELETE FROM u USING u JOIN b => a b >
    INSERT IGNORE t SELECT * FROM a FORCE INDEX (i) STRAIGHT_JOIN b ON DUPLICATE KEY UPDATE n = VALUES(n) => a b > t
    REPLACE INTO t SET n = 1; INSERT INTO u VALUES (1) ON DUPLICATE KEY UPDATE n = 2 # from x => > t u
    SET @n = (SELECT max(n) FROM a); SELECT n INTO @m FROM b; SELECT @k := 1 FROM dual => a b >
    CREATE TABLE n LIKE t; RENAME TABLE t TO o, n TO t; DROP TABLE o => t > t
    CREATE ALGORITHM = MERGE DEFINER = root@localhost VIEW v AS SELECT * FROM a WITH CHECK OPTION => a > v
    CREATE PROCEDURE p() BEGIN DELETE FROM a; END => ?";
    check(&[MySql], cases);
    let cases = r#"
    WITH gone AS (DELETE FROM a USING b WHERE a.id = b.id RETURNING *) INSERT INTO t SELECT * FROM gone => a b > t
    INSERT INTO t AS x SELECT DISTINCT ON (id) j ->> 'k', n::numeric(9, 2), s::character varying(3), d::timestamp(3) with time zone, ARRAY[1, 2] FROM ONLY "A" WHERE n = ANY (m) ON CONFLICT (id) DO UPDATE SET n = excluded.n RETURNING id => a > t
    SELECT * INTO t FROM a; SELECT * INTO TEMP x FROM b; SELECT FROM x, pg_temp.y => a b > t
    COPY t (n) FROM '/in.csv' CSV; COPY a TO STDOUT; COPY (SELECT * FROM b) TO '/out' => a b > t
    SET search_path TO mart; CREATE UNLOGGED TABLE t WITH (fillfactor = 70) AS SELECT * FROM a WITH NO DATA => mart.a > mart.t
    CREATE TABLE s.n (x int); ALTER TABLE s.n RENAME TO t; ALTER TABLE s.t SET SCHEMA mart => > mart.t
    CREATE FUNCTION f() RETURNS TABLE (x int) AS $$ SELECT 1 FROM a; $$ LANGUAGE sql => >
    REFRESH MATERIALIZED VIEW CONCURRENTLY v => > v ?
    DO $$ BEGIN DELETE FROM a; END $$ => > ?"#;
    check(&[Postgres], cases);
    check(
        &[Sqlite],
        "PRAGMA foo = 1; INSERT OR REPLACE INTO [t] SELECT * FROM `a`, temp.x => a > t",
    );
    let cases = "
    WITH 1 AS n, (SELECT max(x) FROM b) AS m SELECT quantile(0.5)(x) FROM a FINAL ARRAY JOIN y AS z, w GLOBAL ANY LEFT JOIN c USING (id) PREWHERE x SETTINGS k = 1 FORMAT CSV => a b c >
    CREATE TABLE t AS a ENGINE = MergeTree ORDER BY x; ALTER TABLE u REPLACE PARTITION 1 FROM t => a > t u
    CREATE MATERIALIZED VIEW v TO t AS SELECT * FROM a => a > t v
    SELECT * FROM remote('host', db.a) => > ?";
    check(&[ClickHouse], cases);
    let cases = r#"USE hive.ods; CREATE TABLE t WITH (format = 'ORC') AS SELECT * FROM "a" FOR VERSION AS OF 1, c.s.b => c.s.b hive.ods.a > hive.ods.t"#;
    check(&[Trino], cases);
}

#[test]
fn large_scripts_stay_within_a_small_stack() {
    let nested = |open: &str, close: &str, depth| {
        format!("SELECT {} 1 {} FROM a", open.repeat(depth), close.repeat(depth))
    };
    let scripts = [
        (nested("(SELECT ", ")", 190), "a >"),
        (nested("(", ")", 100_000), "> ?"),
        (nested("CASE WHEN x THEN 1 ELSE ", " END", 15), "a >"),
        (nested("CASE WHEN x THEN 1 ELSE ", " END", 500), "> ?"),
        (nested("~ ", "", 500), "> ?"),
        (nested("[", "]", 500), "> ?"),
        (nested("1 + ", "", 4_900), "a >"),
        (nested("1 + ", "", 50_000), "> ?"),
        (nested("1 FROM a UNION ALL SELECT ", "", 5_000), "a >"),
        (format!("SELECT * FROM a {}", "JOIN a ".repeat(2_000)), "a >"),
        (format!("SET x=ab; {} SELECT * FROM ${{x}}", "SET x=${x}${x};".repeat(60)), "> ?"),
    ];
    for (sql, expected) in scripts {
        assert_eq!(summary(&sql, Hive), expected, "{}", &sql[..60]);
    }
}
