//! The valid name that a mistyped one was meant to be.

/// Lists are cut here, so that a message stays readable.
const LISTED: usize = 20;

/// The candidate nearest to `wrong`, if it is near enough to be a slip.
pub fn nearest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let distance = |candidate: &str| strsim::damerau_levenshtein(&wrong, &candidate.to_lowercase());
    let best = candidates.into_iter().min_by_key(|candidate| distance(candidate))?;
    (distance(best) <= (wrong.len().max(best.len()) / 3).max(1)).then_some(best)
}

/// The end of a message about the unknown name `wrong`: the nearest of `candidates`, or else all of them.
pub fn advice<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let mut candidates: Vec<_> = candidates.into_iter().collect();
    candidates.sort_unstable();
    candidates.dedup();
    match nearest(wrong, candidates.iter().copied()) {
        Some(name) => format!("; did you mean `{name}`?"),
        None if candidates.is_empty() || candidates.len() > LISTED => String::new(),
        None => format!("; choose from `{}`", candidates.join("`, `")),
    }
}
