//! Records from HTTP and from followed files, with Kafka as the log.

use stylus_tests::Signal;

use super::cluster::Cluster;
use crate::follow::{append, lines, pipeline, records};
use crate::http::Server;
use crate::support::rows::assert_same;
use crate::support::services::ready;

#[test]
#[ignore = "needs Java"]
fn writes_with_keys_and_followed_lines_arrive_once_through_kills() {
    let cluster = Cluster::start(1);
    let project = cluster.project(&(pipeline("\"app.log\"") + "partitions = 2\n"));
    for round in 0..2 {
        let (monitor, follower) = (ready(project.spawn("monitor --http 127.0.0.1:0")), project.spawn("follow"));
        let (server, from) = (Server::of(&monitor), 10 + round * 20);
        let answer = server.post("app", &["Idempotency-Key: first"], lines(0..10)).rows().remove(0);
        assert_eq!(answer["repeat"] == true, round == 1);
        server.post("app", &[], lines(from..from + 10)).rows();
        append(&project, "app.log", &lines(from + 10..from + 20));
        project.await_rows("app", &records(0..from + 20));
        assert_same(&server.pages("app", "", 7).0, &records(0..from + 20));
        [monitor, follower].into_iter().for_each(|process| drop(process.stop(Signal::KILL).unwrap()));
        std::fs::rename(project.path("app.log"), project.path(&format!("app.log-2024030{round}"))).unwrap();
    }
}
