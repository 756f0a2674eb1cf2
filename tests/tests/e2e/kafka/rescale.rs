//! A rescale on Kafka, whose topics are given more partitions.

use super::cluster::Cluster;
use crate::rescale::{one_three_two, pipeline};
use crate::support::services::ready;

#[tokio::test]
#[ignore = "needs Java"]
async fn from_one_shard_to_three_to_two_under_load_and_kills() {
    let cluster = Cluster::start(1);
    let project = cluster.project(&pipeline(1));
    let run = ready(project.spawn("run --http 127.0.0.1:0"));
    one_three_two(&project, run, &cluster.address(), 6);
}
