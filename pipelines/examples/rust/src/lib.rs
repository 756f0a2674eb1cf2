//! The processors that `trending.toml` and `log-merge.toml` name.

mod merger;
mod rates;
mod scorer;

use stylus_typed::Registry;

/// Each under the name that the pipeline files use.
pub fn registry() -> Registry {
    Registry::new()
        .stateful::<scorer::Scorer>("scorer")
        .stateful::<merger::Merger>("merger")
        .monoid::<rates::Rates>("rates")
}
