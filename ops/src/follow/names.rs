//! What rotation does to a file's name.

const PACKINGS: [&str; 2] = [".gz", ".zst"];
/// A number after a name is an age up to this long, and from there on a date.
const AGE_DIGITS: usize = 4;
const DATE_DIGITS: usize = 8;

/// If `name` is a rotation of the log `base`, its age: `a.log.2.gz` is older than `a.log.1`. A dated one, such as
/// `a.log-20240301`, has the age 0.
pub(super) fn age(name: &str, base: &str) -> Option<u32> {
    let suffix = name.strip_prefix(base)?;
    let plain = PACKINGS.iter().find_map(|end| suffix.strip_suffix(end));
    if plain == Some("") {
        return Some(0);
    }
    let suffix = plain.unwrap_or(suffix);
    let mark = suffix.strip_prefix(['.', '-', '_'])?;
    if suffix.starts_with('.') && mark.len() <= AGE_DIGITS {
        return mark.parse().ok();
    }
    let is_date = mark.bytes().all(|byte| byte.is_ascii_digit() || b".-_:T".contains(&byte));
    (is_date && mark.bytes().filter(u8::is_ascii_digit).count() >= DATE_DIGITS).then_some(0)
}

/// What orders the dated rotations of `base`: the numbers in `name` after it. None if the year does not come first.
/// The time of a file's last change is a worse guide, as compressing it may set that anew.
pub(super) fn date(name: &str, base: &str) -> Vec<u64> {
    let numbers: Vec<_> = name.get(base.len()..).unwrap_or_default().split(|it: char| !it.is_ascii_digit()).collect();
    // In 31122024 a century stands where a month would. Ten digits may be seconds since 1970.
    let is_first_a_year = |first: &&str| match first.len() {
        0..4 => false,
        4 | 5 | 10 => true,
        _ => &first[4..6] != "20",
    };
    let is_dated = numbers.iter().copied().find(|it| !it.is_empty()).as_ref().is_some_and(is_first_a_year);
    if is_dated { numbers.iter().filter_map(|it| it.parse().ok()).collect() } else { Vec::new() }
}

pub(super) fn is_packed(name: &str) -> bool {
    PACKINGS.iter().any(|end| name.ends_with(end))
}

/// The names that `name` might be a rotation of, longest first.
pub(super) fn bases(name: &str) -> impl Iterator<Item = (&str, u32)> {
    name.rmatch_indices(['.', '-', '_']).filter_map(|(at, _)| Some((&name[..at], age(name, &name[..at])?)))
}

/// Whether `name` could hold what was written to `base`, as `app-2024-03-01.log.gz` could for `app.log`. So could
/// `app-2.log`, which may as well be another log.
pub(super) fn is_akin(name: &str, base: &str) -> bool {
    name.starts_with(base.rsplit_once('.').map_or(base, |(stem, _)| stem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_or_a_date_after_the_whole_name_is_a_rotation() {
        let rotated = ["a.log.1", "a.log.12.gz", "a.log.gz", "a.log-20240301", "a.log.2024-03-01_10.zst"];
        assert_eq!(rotated.map(|name| age(name, "a.log")), [1, 12, 0, 0, 0].map(Some));
        for other in ["a.log", "a.log2", "a.log-1", "a.log.", "a.log.lock", "a.log.1.gz.tmp", "a-1.log", "b.log.1"] {
            assert_eq!(age(other, "a.log"), None, "{other}");
        }
        assert_eq!(bases("a.log.2.gz").collect::<Vec<_>>(), [("a.log.2", 0), ("a.log", 2)]);
    }

    #[test]
    fn dates_order_rotations_unless_the_year_comes_last() {
        let date = |suffix| date(&format!("a.log{suffix}"), "a.log");
        assert!(date("-20240229.gz") < date("-20240301") && date("-1709209999") < date("-1709210000.zst"));
        assert!(date(".2024-03-01.9") < date(".2024-03-01.10") && date(".2023-12-31_23") < date(".2024-01-01_00"));
        assert!(["", ".gz", ".12", "-31122024", "-31-12-2024"].map(date).iter().all(Vec::is_empty));
    }
}
