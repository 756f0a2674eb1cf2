//! CSV and TSV, as spreadsheets and people write them.

use serde_json::{Value, json};

use crate::rig::{EVENTS, read, savings};

const CLEAN: &str = "ts,name,n,price\n2024-03-01,\"Zoë, \"\"Z\"\"\",1200,1234.5\n2024-03-02,007,,-0.25\n";
const RECORDS: [&str; 2] = [
    r#"{"ts":"2024-03-01","name":"Zoë, \"Z\"","n":1200,"price":1234.5}"#,
    r#"{"ts":"2024-03-02","name":"007","n":null,"price":-0.25}"#,
];

fn values(records: &[impl AsRef<str>]) -> Vec<Value> {
    records.iter().map(|record| serde_json::from_str(record.as_ref()).unwrap()).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_records_with_or_without_an_extension() {
    let windows = encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned();
    for (way, bytes) in savings(CLEAN).into_iter().chain([("Windows-1252", windows.clone())]) {
        for name in ["a.CSV", "a.csv.gz", ""] {
            assert_eq!(read(name, EVENTS, &bytes).all(), RECORDS, "{way} in {name:?}");
        }
    }
    read("a.csv", EVENTS, windows).assert_told(2, &["Windows-1252"]);
    assert!(read("a.csv", EVENTS, CLEAN).notes.is_empty());
}

#[test]
fn every_layout_gives_the_same_records() {
    let zoe = "\"Zoë, \"\"Z\"\"\"";
    for text in [
        format!("Name,Sales\nMarch,,,\n,,,\n{CLEAN},,,\n"),
        format!("sep=;\nts;name;n;price\n2024-03-01;{zoe};1.200;1.234,5\n2024-03-02;007;;-0,25\n"),
        format!("ts;name;n;price\n2024-03-01;{zoe};1\u{a0}200;1 234,5\n2024-03-02;007;;−,25\n"),
        "ts\tname\tn\tprice\n2024-03-01\tZoë, \"Z\"\t1200\t1234.5\n2024-03-02\t007\t\t-0.25\n".into(),
        format!(" PRICE |N|Name| Ts\n1234.5|1200|{zoe}|2024-03-01\n-0.25||007|2024-03-02\n"),
        format!("ts, name, n, price,\n2024-03-01, {zoe} , \"1,200\", \"1,234.5\",\n2024-03-02, 007 , , -.25\n"),
        format!("\"ts\",\"name\",\"n\",\"price\"\n2024-03-01,{zoe},\"+1200\",1234.5\n2024-03-02,\"007\",\"\",-00.25\n"),
        CLEAN.replace("\n2024-03-02", "\n\u{feff}TS,name,n,price\n2024-03-02"),
    ] {
        assert_eq!(values(read("a.csv", EVENTS, &text).all()), values(&RECORDS), "{text}");
    }
    read("a.csv", EVENTS, format!("Sales\n\n{CLEAN}")).assert_told(3, &["header", "passed over"]);
}

#[test]
fn each_type_is_read_and_no_cell_is_lost() {
    let settings = r#"nulls = ["NA"]
columns = { order_id = "text", paid = "bool", tags = "json", n = "int" }"#;
    let text = "Order ID,paid,tags,n,note,,note\n\" a\r\nb\",TRUE,\"[1, 2]\",NA,\"Ha\" he said,x,1\nNA,no,red,2,,,\n";
    let expected = [
        json!({ "order_id": " a\nb", "paid": true, "tags": [1, 2], "n": null, "note": "\"Ha\" he said",
                "column_6": "x", "note_7": "1" }),
        json!({ "order_id": null, "paid": false, "tags": "red", "n": 2, "note": null, "column_6": null, "note_7": null }),
    ];
    assert_eq!(values(read("a.csv", settings, text).all()), expected);
}

#[test]
fn a_number_that_can_be_read_two_ways_needs_evidence_or_the_setting() {
    let prices = |settings: &str, rows: &str| {
        let outcome = read("a.csv", &format!("{settings}\ncolumns = {{ a = \"text\", price = \"float\" }}"), rows);
        values(outcome.all()).iter().map(|record| record["price"].as_f64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(prices("", "a,price\nx,1.234\n"), [1.234]);
    assert_eq!(prices("", "a;price\nx;1,234\n"), [1.234]);
    assert_eq!(prices("", "a;price\nx;1.234\nx;0,5\n"), [1234.0, 0.5]);
    assert_eq!(prices("", "a;price\nx;1.234\nx;0.5\n"), [1.234, 0.5]);
    assert_eq!(prices("decimal = ','", "a,price\nx,1.234\nx,\"1,234\"\n"), [1234.0, 1.234]);
    for rows in ["a;price\nx;1\nx;1.234\n", "a,price\nx,1\nx,\"1,234\"\n"] {
        let outcome = read("a.csv", r#"columns = { price = "float" }"#, rows);
        outcome.assert_stopped(true, 3, &["`price`", "234`", "decimal = \",\""]);
        assert_eq!(outcome.records, [r#"{"a":"x","price":1}"#]);
    }
}

#[test]
fn a_time_that_can_be_read_two_ways_is_refused_until_a_setting_decides() {
    for (time, words) in [
        ("01/02/2024 10:00", &["format = \"%d/%m/%Y %H:%M\"", "format = \"%m/%d/%Y %H:%M\""][..]),
        ("31/01/2024", &["format = \"%d/%m/%Y\""]),
        ("20240301", &["format = \"%Y%m%d\"", "`unit`"]),
        ("45352.5", &["spreadsheet", "`unit`"]),
    ] {
        let outcome = read("a.csv", EVENTS, format!("ts,name,n,price\n\n{time},a,1,1\n"));
        outcome.assert_stopped(true, 3, &[&["`ts`", time], words].concat());
        assert!(outcome.records.is_empty());
    }
    let decided = r#"columns = { ts = { type = "timestamp", format = "%d/%m/%Y" } }"#;
    assert_eq!(read("a.csv", decided, "ts\n01/02/2024\n").all(), [r#"{"ts":"01/02/2024"}"#]);
}

#[test]
fn a_column_that_the_header_lacks_is_reported() {
    read("a.csv", EVENTS, "ts,name,n,prize\n").assert_stopped(true, 1, &["`price`", "nearest name is `prize`"]);
    read("a.csv", EVENTS, "when,name,n,price\n").assert_stopped(true, 1, &["`ts`", "`when`"]);
    read("a.csv", EVENTS, "2024-03-01,a,1,1\n").assert_stopped(true, 1, &["needs a header"]);
    read("a.csv", EVENTS, "ts,Name,NAME,n,price\n").assert_stopped(true, 1, &["2 and 3", "`name`"]);
    read("a.csv", EVENTS, format!("{CLEAN}ts,name,price,n\n")).assert_stopped(true, 4, &["second header"]);

    let outcome = read("a.csv", EVENTS, "ts,name,n\n2024-03-01,a,1\n");
    outcome.assert_told(1, &["no column `price`", "null"]);
    assert_eq!(outcome.all().len(), 1);
}

#[test]
fn a_bad_row_is_handed_on_as_it_came_and_harms_no_other() {
    for (row, why) in
        [("2024-03-01,a,1", "has 3"), ("2024-03-01,a,1,2,50", "has 5"), ("2024-03-01,\"a,b\"c,1,2", "quote")]
    {
        let outcome = read("a.csv", EVENTS, CLEAN.replace("2024-03-02", &format!("{row}\n2024-03-02")));
        assert_eq!(outcome.all(), [RECORDS[0], row, RECORDS[1]]);
        outcome.assert_told(3, &[why]);
    }
    let outcome = read("a.csv", EVENTS, format!("{CLEAN}2024-03-03,a,n/a,1.2.3\n"));
    assert_eq!(outcome.all()[2], r#"{"ts":"2024-03-03","name":"a","n":"n/a","price":"1.2.3"}"#);
    outcome.assert_told(4, &["`n`", "`n/a`", "`nulls`"]);
}

#[test]
fn a_number_may_be_negative_as_accounts_write_it() {
    let outcome = read("a.csv", r#"columns = { n = "float" }"#, "n;x\n(1.200,5);\n4-;\n(-4);\n");
    assert_eq!(outcome.all(), [r#"{"n":-1200.5,"x":null}"#, r#"{"n":-4,"x":null}"#, r#"{"n":"(-4)","x":null}"#]);
}
