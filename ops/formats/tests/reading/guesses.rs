//! Columns and settings from a sample.

use std::io::Cursor;
use std::time::Duration;

use stylus_formats::infer::{Guess, infer};

fn guess(name: &str, text: &'static str) -> Guess {
    infer(Cursor::new(text), name).unwrap()
}

fn columns(guess: &Guess) -> String {
    let format = |format: &Option<String>| format.as_ref().map(|format| format!(" {format}")).unwrap_or_default();
    let columns = guess.columns.iter().map(|it| format!("{} {}{}", it.name, it.kind, format(&it.spelling.format)));
    columns.collect::<Vec<_>>().join(", ")
}

#[test]
fn a_table_with_local_habits() {
    let guess = guess(
        "a.csv",
        "Orders;;;;;;\nDue;Order Date;Zip;Units;Price (€);Paid;Country\n\
         01/02/2024;13/01/2024 10:02;01234;1.200;0,5;TRUE;NA\n02/02/2024;13/01/2024 10:00;99999;n/a;3;false;FR\n",
    );
    let expected =
        "due text, order_date timestamp %d/%m/%Y %H:%M, zip text, units int, price float, paid bool, country text";
    assert_eq!(columns(&guess), expected);
    assert_eq!(guess.unclear, [("due".into(), vec!["%d/%m/%Y".into(), "%m/%d/%Y".into()])]);
    assert_eq!((guess.time.as_deref(), guess.disorder), (Some("order_date"), Duration::from_secs(120)));
    assert_eq!((guess.format, guess.decimal, guess.nulls), (Some("csv"), Some(b','), vec!["n/a".into()]));
}

#[test]
fn json_keeps_its_own_types_and_only_a_name_makes_a_time_of_a_number() {
    let guess = guess(
        "",
        r#"{"id":1709287200,"born":"2001-01-01","createdAt":1709287200000,"code":"12","x":1,"tags":[],"ok":true}
           {"id":1709287201,"born":"2002-01-01","createdAt":1709287201000,"code":"13","x":1.5,"later":null}"#,
    );
    let expected = "id int, born timestamp, createdAt timestamp, code text, x float, tags json, ok bool, later text";
    assert_eq!(columns(&guess), expected);
    assert_eq!((guess.format, guess.time.as_deref()), (None, Some("createdAt")));
}

#[test]
fn text_is_an_access_log_a_table_or_lines() {
    let access = "::1 - - [01/Mar/2024:10:00:30 +0000] \"GET / HTTP/1.1\" 200 1\n\
                  ::1 - - [01/Mar/2024:10:00:00 +0000] \"GET / HTTP/1.1\" 200 1\n";
    assert_eq!((guess("", access).format, guess("", access).disorder), (Some("access-log"), Duration::from_secs(30)));
    assert_eq!(guess("", "a\tb\n1\t2\n").format, Some("csv"));
    assert_eq!(guess("", "2024-03-01 10:00:00,123 up\n2024-03-01 10:00:01,456 down\n").format, Some("lines"));
    assert!(infer(Cursor::new("\n"), "").unwrap_err().message.contains("no records"));
}
