//! The modules that a Python script imports from beside itself, as far as its `import` lines tell.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// `script`, and if it is Python, its own modules and packages. Paths are from `folder`, where it runs.
pub(super) fn with_modules(script: &Path, folder: &Path) -> BTreeSet<PathBuf> {
    let roots = [script.parent().unwrap_or(script), Path::new("")];
    let (mut found, mut unread) = (BTreeSet::new(), vec![script.to_path_buf()]);
    while let Some(file) = unread.pop() {
        if !found.insert(file.clone()) || !is_python(&file) {
            continue;
        }
        let text = std::fs::read_to_string(folder.join(&file)).unwrap_or_default();
        for path in text.lines().flat_map(imported).flat_map(|name| roots.map(|root| root.join(name))) {
            unread.extend(Some(path.with_extension("py")).filter(|module| folder.join(module).is_file()));
            let base = folder.join(&path);
            let package = walkdir::WalkDir::new(&base).into_iter().flatten().filter(|it| is_python(it.path()));
            unread.extend(package.filter_map(|it| Some(path.join(it.path().strip_prefix(&base).ok()?))));
        }
    }
    found
}

fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "py")
}

/// The top-level names that one line imports. A relative import stays within a package, which is taken whole.
fn imported(line: &str) -> Vec<&str> {
    let names = match line.trim_start().split_once(' ') {
        Some(("import", names)) => names.split(',').collect(),
        Some(("from", rest)) => vec![rest],
        _ => Vec::new(),
    };
    let names =
        names.into_iter().filter_map(|name| name.trim().split(|it: char| !it.is_alphanumeric() && it != '_').next());
    names.filter(|name| !name.is_empty()).collect()
}
