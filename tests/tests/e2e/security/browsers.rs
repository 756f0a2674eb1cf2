//! What a page from another origin can make a browser send to loopback.

use super::{Server, last_words, project, send};
use crate::support::pipeline::windowed;
use crate::support::rows::assert_mentions;

#[test]
fn a_page_from_another_origin_can_neither_read_nor_write() {
    let project = project(&windowed(1, 1), "127.0.0.1");
    let server = Server::start(&project, "127.0.0.1", "run --http-host proxy.example");
    let own = format!("Origin: http://{}", server.http);
    let post = ["--json", "{\"id\":1}", "-H", &own, "-H", "Sec-Fetch-Site: same-origin"];
    assert_eq!(server.ask("/streams/events", &post).0, 200);

    for header in
        ["Origin: https://other.example", "Origin: null", "Sec-Fetch-Site: cross-site", "Host: rebound.example"]
    {
        for path in ["/", "/metrics", "/healthz", "/readyz", "/keys/totals", "/streams/events", "/nothing"] {
            for method in [&["-X", "GET"], &["-X", "OPTIONS"], &["-d", "{\"id\":2}"]] {
                let (status, answer) = server.ask(path, &[&method[..], &["-H", header]].concat());
                assert!(status == 403 && !answer.contains("access-control"), "{header} {path}: {answer}");
            }
        }
    }
    // A page chooses the port too.
    let form = "POST /streams/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{\"id\":3}\n";
    assert_mentions(&last_words(send(&server.native, form.as_bytes())), &["another protocol"]);
    assert_eq!(last_words(send(&server.kafka, form.as_bytes())), "");

    for host in ["Host: localhost:1", "Host: proxy.example"] {
        let (_, answer) = server.ask("/streams/events", &["-H", host]);
        assert!(answer.ends_with("\r\n\r\n{\"id\":1}\n"), "{answer}");
        assert_mentions(&answer, &["cross-origin-resource-policy: same-origin", "x-frame-options: DENY"]);
    }
}
