//! The pipelines in `pipelines/examples`, against their naive models.

use serde_json::Value;
use stylus_tests::examples::{MINUTE, lines, log_merge, trending};
use stylus_tests::http;
use stylus_tests::sandbox::private_address;

use crate::support::project::Project;
use crate::support::rows::assert_same;
use crate::support::services::ready;

#[test]
fn trending_ranks_the_tags_that_surge() {
    check_trending(trending::PIPELINE);
}

#[test]
fn trending_ranks_the_same_with_its_scorer_in_rust() {
    check_trending(include_str!("../../../pipelines/examples/rust/trending.toml"));
}

fn check_trending(pipeline: &str) {
    let project = Project::new(pipeline);
    let events: Vec<_> = trending::Events::new(7, 150).until(150 * MINUTE).collect();
    project.write("pages.jsonl", lines(trending::pages()));
    project.write("events.jsonl", lines(&events));
    project.run("run --input events=events.jsonl --input pages=pages.jsonl --drain");

    let mut model = trending::Model::default();
    events.iter().for_each(|event| model.add(event));
    assert_same(&project.consume("ranker"), &model.ranked());
    for node in ["filterer", "joiner", "scorer", "ranker"] {
        assert_eq!(project.consume(&format!("{node}.rejects")).len(), 0, "{node} has rejects");
    }
}

#[test]
fn log_merge_joins_queries_to_clicks_across_data_centres() {
    let (project, searches) = (Project::new(log_merge::PIPELINE), log_merge::Searches::new(7, 200, 40 * MINUTE));
    let addresses = [(); log_merge::CENTRES].map(|()| private_address().unwrap());
    project.edit("${DC1:-127.0.0.1:7401}", &addresses[0]);
    project.edit("${DC2:-127.0.0.1:7402}", &addresses[1]);
    let mut brokers = Vec::new();
    for (centre, address) in addresses.iter().enumerate() {
        brokers.push(ready(project.spawn(&format!("broker --data dc{centre} --listen {address} --http 127.0.0.1:0"))));
        for (stream, records) in [("queries", searches.queries(centre)), ("clicks", searches.clicks(centre))] {
            project.write("records.jsonl", lines(records));
            project.run(&format!("produce {stream} records.jsonl --broker {address}"));
        }
    }
    // These brokers have the pipeline file, but its nodes do not live there.
    assert!(http::metric(&brokers[0].http_address().unwrap(), "stylus_step", &[]).unwrap().is_empty());
    project.run("run --drain");
    crate::replay::assert_replays(&project, "merged");

    assert_same(&project.consume("merged"), &searches.merged());
    assert_same(&rounded(project.consume("rates")), &rounded(searches.rates()));
    for node in ["merged", "rates"] {
        assert_eq!(project.consume(&format!("{node}.rejects")).len(), 0, "{node} has rejects");
    }
}

#[test]
fn log_merge_gives_the_same_in_rust() {
    let project = Project::new(include_str!("../../../pipelines/examples/rust/log-merge.toml"));
    let searches = log_merge::Searches::new(7, 200, 40 * MINUTE).in_first_centre();
    project.write("queries.jsonl", lines(searches.queries(0)));
    project.write("clicks.jsonl", lines(searches.clicks(0)));
    project.run("run --input queries=queries.jsonl --input clicks=clicks.jsonl --drain");

    assert_same(&project.consume("merged"), &searches.merged());
    assert_same(&rounded(project.consume("rates")), &rounded(searches.rates()));
    assert_eq!(project.consume("merged.searches").len(), searches.queries(0).len());
    for node in ["merged", "rates"] {
        assert_eq!(project.consume(&format!("{node}.rejects")).len(), 0, "{node} has rejects");
    }
}

/// Parsing JSON may change the last bit of a float.
fn rounded(mut rows: Vec<Value>) -> Vec<Value> {
    for rate in rows.iter_mut().map(|row| &mut row["click_through_rate"]) {
        *rate = format!("{:.9}", rate.as_f64().unwrap()).into();
    }
    rows
}
