//! `command = […]`.

use stylus_tests::{Signal, wait};

use super::{assert_ended, column, details, events, follow};
use crate::support::events::{self as seeded, rows};
use crate::support::model::Model;
use crate::support::pipeline::{source, totals};
use crate::support::project::{Project, stop};
use crate::support::rows::{assert_mentions, assert_same, parse};

fn project(keys: &str, script: &str) -> Project {
    let node = format!("\n[nodes.it]\ncommand = [\"sh\", \"it.sh\"]\ninputs = [\"events\"]\n{keys}\n");
    let project = Project::new(&(source(1) + &node));
    project.write("it.sh", script);
    project
}

#[test]
fn the_guide_gives_what_it_shows() {
    follow(include_str!("../../../../docs/programs.md"));
}

#[test]
fn a_program_that_writes_only_at_its_end_gets_batches_of_the_size_asked_for() {
    let script = r#"awk 'END { if (NR) print "{\"lines\":" NR "}" }'"#;
    for (batch, sizes) in [("records = 4", vec![4, 4, 2]), ("size = \"150B\"", vec![3, 3, 3, 1])] {
        let project = project(&format!("batch = {{ {batch} }}"), script);
        project.drain(&events(0..10));
        assert_eq!(column(&project.consume("it"), "lines"), sizes);
    }
}

#[test]
fn results_keep_event_time_and_outgrow_a_pipes_buffer() {
    let keys = "columns = { ts = \"timestamp\", name = \"text\", n = \"int\" }\ntime = \"ts\"\n";
    let (project, events) = (project(&(keys.to_owned() + &totals("it", 1)), "cat"), seeded::disordered(72, 6_000));
    project.drain(&events);

    let all = Model::of(1, &events);
    let (late, on_time): (Vec<_>, Vec<_>) = events.iter().cloned().partition(|event| all.is_straggler(event));
    assert_same(&project.consume("it"), &rows(&on_time));
    assert_same(&project.rejected_ids("it", "late"), &column(&rows(&late), "id"));
    assert_same(&project.consume("totals"), &Model::of(1, &on_time).totals());
}

#[test]
fn a_failure_is_narrowed_to_its_record_and_an_outage_is_waited_out() {
    let script = r#"
while read -r line; do
  case $line in
    *'"n":13}') echo unlucky >&2; exit 3 ;;
    *'"n":14}') echo "not JSON" ;;
    *'"n":15}') if mkdir away 2>/dev/null; then exit 75; fi; echo "$line" ;;
    *) echo "$line" ;;
  esac
done
"#;
    let project = project("", script);
    assert_mentions(&project.drain(&events(11..17)).log, &["it/0: unlucky", "outage: `sh` ended (exit status: 75)"]);

    assert_eq!(column(&project.consume("it"), "n"), [11, 12, 15, 16]);
    let expected = ["`sh` ended (exit status: 3): unlucky", "a result is not a JSON object"].map(Into::into);
    assert_same(&details(&project, "it").into_iter().map(Into::into).collect::<Vec<_>>(), &expected);
}

#[test]
fn a_program_that_hangs_is_killed() {
    let project = project("timeout = \"1s\"", "if read -r line; then sleep 3600; fi");
    project.drain(&events([1]));
    assert_eq!(details(&project, "it"), ["`sh` did not end within the `timeout` of 1s"]);
}

#[test]
fn what_a_program_leaves_holding_its_output_is_killed() {
    let project = project("timeout = \"1s\"", "if read -r line; then sleep 600 & echo child $! >&2; fi");
    assert_ended(&project.drain(&events([1])).log, "it/0: child ");
}

#[test]
fn junk_makes_at_most_one_reject_more_than_there_are_records() {
    let project = project("", "if read -r line; then echo '{'; seq 1000; echo \"$line\"; fi");
    project.drain(&events([1, 2]));
    assert_eq!(column(&project.consume("it"), "n"), [1]);
    let details = details(&project, "it");
    assert_eq!(details.len(), 3);
    assert_mentions(&details.concat(), &["as `jq -c` does", "999 more lines"]);
    assert!(project.consume("it.rejects")[2]["record"].as_str().unwrap().ends_with("999\n1000\n"));
}

#[test]
fn a_kill_repeats_only_the_batch_that_was_under_way() {
    let script = r#"
batch=$(tee -a seen.jsonl)
case $batch in *'"n":4'*) while [ -e hold ]; do sleep 0.05; done ;; esac
echo "$batch"
"#;
    let (project, events) = (project("batch = { records = 2 }\ntimeout = '1h'", script), events(0..8));
    project.write("hold", "");
    project.write("seen.jsonl", "");
    events.chunks(2).for_each(|pair| project.produce(pair));
    let run = project.spawn("run --listen 127.0.0.1:0");
    run.broker_address().unwrap();
    project.await_rows("it", &rows(&events[..4]));
    wait::until("the third batch", || project.read("seen.jsonl").lines().count() == 6).unwrap();
    wait::until_some("the shard", || run.child("node it")).unwrap().signal(Signal::KILL).unwrap();
    std::fs::remove_file(project.path("hold")).unwrap();

    project.await_rows("it", &rows(&events));
    stop(run);
    assert_eq!(column(&parse(&project.read("seen.jsonl")), "n"), [0, 1, 2, 3, 4, 5, 4, 5, 6, 7]);
}

#[test]
fn a_program_that_cannot_run_is_refused() {
    let project = project("", "echo bad filter >&2; exit 3");
    assert_mentions(
        &project.exits(2, "run --drain").log,
        &["given no records, `sh` ended (exit status: 3): bad filter"],
    );
    project.edit("\"sh\"", "\"./missing\"");
    assert_mentions(&project.exits(2, "run --drain").log, &["cannot run", "missing", "No such file"]);
}
