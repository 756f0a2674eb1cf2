//! Each stateful operator gives the model's results and rejects, whatever the disorder, steps, shards, rescales
//! and crashes.

mod chains;
mod first_rows;
mod interval_joins;
mod look_ups;
mod processors;
mod rescales;
mod semantics;
mod sessions;
mod top_k;
mod totals;
mod window_joins;
mod windows;
