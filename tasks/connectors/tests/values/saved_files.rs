//! Untidy CSV exports give the same rows as a clean file.

use landfall_spec::transfer::{FileDateOrder, FileDecimalMark, Mode};

use crate::database::{Database, run, transfer};

const CLEAN: [&str; 2] = ["1|2026-03-01|1500|01.03.2026", "2|2026-12-31|12.5|1,5"];

async fn open() -> Database {
    let mut database = Database::open("sqlite").await;
    database
        .rows("CREATE TABLE t (id INTEGER PRIMARY KEY, day DATE, amount NUMERIC, note TEXT)")
        .await;
    database
}

#[tokio::test]
async fn other_spellings_and_layouts_give_the_same_rows() {
    let mut database = open().await;
    for file in [
        "id,day,amount,note\n1,2026-03-01,1500,01.03.2026\n2,2026-12-31,12.5,\"1,5\"\n",
        "id;day;amount;note\n1;01.03.2026;1.500;01.03.2026\n2;31.12.2026;12,5;1,5\n",
        "id,day,amount,note\n1,3/1/2026,\"1,500\",01.03.2026\n2,12/31/2026,12.5,\"1,5\"\n",
        "id,day,amount,note\n1,2026/3/1,1.500,01.03.2026\n2,31 Dec 2026,\"12,5\",\"1,5\"\n",
        "Orders, 2026\n\nID; Day; Amount; Note\n1; 1 Mar 2026; 1 500; 01.03.2026\n2; 2026-12-31; 12,5; 1,5\n",
        "Orders;;;\nid;day;amount;note\n---;---;---;---\n1;2026-03-01;1500;01.03.2026\n;;;\n2;2026-12-31;12.5;1,5\n;;;\n",
        "id;checked;day;amount;note;\n1;yes;2026-03-01;1500;01.03.2026;\n2;no;2026-12-31;12.5;1,5\n",
    ] {
        let copied = run(&transfer(database.csv(file), database.sink("t", Mode::Replace))).await;
        assert_eq!(copied.err(), None, "{file}");
        assert_eq!(database.rows("SELECT * FROM t").await, CLEAN, "{file}");
    }
}

#[tokio::test]
async fn ambiguous_values_need_an_explicit_convention() {
    let mut database = open().await;
    for (file, message) in [
        (
            "id,day\n1,01/03/2026\n2,02/03/2026\n",
            "line 2 has \"01/03/2026\" in column `day`, which is ambiguous",
        ),
        ("id,day\n1,31/12/2026\n2,1/2/2026\n3,12/31/2026\n", "line 3 has \"1/2/2026\""),
        ("id;amount\n1;1.500\n2;7\n", "whether it is 1.500 or 1500, so set `decimal_mark`"),
        ("id,amount\n1,\"1,500\"\n", "is ambiguous"),
        ("id,day,amout,note\n1,2026-03-01,1,a\n", "no column `amout`; did you mean `amount`?"),
    ] {
        let copied = run(&transfer(database.csv(file), database.sink("t", Mode::Replace))).await;
        let reason = copied.err().expect(file);
        assert!(reason.contains(message), "{reason}");
    }
    let mut source = database.csv("id;day;amount\n1;01/03/2026;1.500\n");
    source.layout.date_order = Some(FileDateOrder::DayFirst);
    source.layout.decimal_mark = Some(FileDecimalMark::Comma);
    let copy = transfer(source, database.sink("t", Mode::Replace));
    run(&copy).await.unwrap();
    assert_eq!(database.rows("SELECT day, amount FROM t").await, ["2026-03-01|1500"]);
    database.csv("id;day\n1;12/31/2026\n");
    assert!(run(&copy).await.err().unwrap().contains("is not written as `date_order` says"));
}
