//! A stateful processor with parameters, a map and timers: compares a tag's posts in a window with its usual rate.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stylus_typed::{Map, Out, Result, State, Stateful, Time};

/// By the start of their window.
const POSTS: Map<Time, u64> = Map::new("posts");

#[derive(Deserialize)]
pub(crate) struct Scorer {
    #[serde(deserialize_with = "stylus_typed::span")]
    window: Duration,
    /// How many windows, the last among them, make the usual rate.
    history: u32,
    /// Added to the usual posts, so that a rare tag does not trend on a few.
    damping: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tag {
    topic: String,
    tag: String,
}

#[derive(Serialize)]
pub(crate) struct Score {
    window_start: Time,
    #[serde(flatten)]
    tag: Tag,
    posts: u64,
    score: u64,
}

impl Stateful for Scorer {
    type Input = Tag;
    type Key = Tag;
    type Output = Score;

    fn key(&self, post: &Tag) -> Tag {
        post.clone()
    }

    fn process(&self, _: Tag, state: &mut State<'_>, _: &mut Out<'_, Score>) -> Result {
        let window = state.time().window(self.window);
        let posts = POSTS.get(state, &window.start)?.unwrap_or(0);
        POSTS.insert(state, &window.start, &(posts + 1))?;
        state.set_timer(window.end)
    }

    fn on_timer(&self, tag: Tag, state: &mut State<'_>, out: &mut Out<'_, Score>) -> Result {
        let (window_start, oldest) = (state.time() - self.window, state.time() - self.window * self.history);
        let mut usual = 0;
        for (start, posts) in POSTS.entries(state)? {
            if start < oldest {
                POSTS.remove(state, &start)?;
            } else {
                usual += posts;
            }
        }
        let posts = POSTS.get(state, &window_start)?.unwrap_or(0);
        let score = 100 * u64::from(self.history) * posts / (usual + self.damping);
        out.emit(Score { window_start, tag, posts, score })
    }
}
