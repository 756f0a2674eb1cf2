//! The README and the pages under `docs/`: their examples work, and their links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use stylus_tests::Process;

use crate::support::project::{Project, assert_exit};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([Path::new(ROOT).join("README.md")])
        .collect()
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    let fenced = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(fence, text)| (fence.split(' ').next().unwrap(), text)).collect()
}

fn sorted(lines: &str) -> Vec<&str> {
    let mut lines: Vec<_> = lines.lines().collect();
    lines.sort_unstable();
    lines
}

/// Runs each `sh` block in a shell, and compares what it prints with the block after it. Returns how many it compared.
fn type_in(page: &str) -> usize {
    let (project, mut printed, mut compared) = (Project::new(""), String::new(), 0);
    let stylus = project.command("");
    fs::create_dir(project.path("bin")).unwrap();
    std::os::unix::fs::symlink(stylus.get_program(), project.path("bin/stylus")).unwrap();
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    for (language, text) in blocks(page) {
        match language {
            "toml" => project.write("pipeline.toml", text),
            "sh" => {
                let mut shell = Command::new("sh");
                shell.args(["-ec", text]).current_dir(project.path("")).env_clear().env("PATH", &path);
                printed = assert_exit(0, Process::spawn(&mut shell).unwrap().finish().unwrap()).stdout;
            }
            "json" | "diff" => {
                assert_eq!(sorted(&printed), sorted(text));
                compared += 1;
            }
            _ => {}
        }
    }
    compared
}

#[test]
fn the_first_pipeline_gives_what_the_readme_shows() {
    assert_eq!(type_in(page("README.md").split_once("## A first pipeline").unwrap().1), 1);
}

#[test]
fn the_tutorial_gives_what_it_shows() {
    assert_eq!(type_in(&page("docs/tutorial.md")), 4);
}

#[test]
fn every_whole_pipeline_file_is_valid() {
    let mut checked = 0;
    for path in pages().iter().filter(|path| !path.ends_with("rust.md")) {
        let text = fs::read_to_string(path).unwrap();
        let is_whole = |file: &str| file.starts_with("name = ") && file.contains("sql = ");
        for (_, file) in blocks(&text).into_iter().filter(|(language, file)| *language == "toml" && is_whole(file)) {
            println!("{}", path.display());
            Project::new(file).run("check");
            checked += 1;
        }
    }
    assert!(checked >= 5, "only {checked} were found");
}

#[test]
fn every_query_in_the_sql_page_runs() {
    let text = page("docs/sql.md");
    let mut file = "name = \"sql\"\n\n\
        [streams.refunds]\ntime = \"ts\"\ncolumns = { ts = \"timestamp\", item = \"text\", reason = \"text\" }\n\n\
        [tables.items]\nkey = \"item\"\ncolumns = { item = \"text\", aisle = \"int\" }\n"
        .to_owned();
    let mut nodes = Vec::new();
    for (index, (language, block)) in blocks(&text).into_iter().enumerate() {
        if language == "toml" {
            file += &format!("\n{block}");
        } else if language == "sql" {
            // Later examples read this one.
            let name = if block.contains("TUMBLE(orders") { "by_minute".into() } else { format!("example_{index}") };
            file += &format!("\n[nodes.{name}]\nsql = \"\"\"{block}\"\"\"\n");
            nodes.push(name);
        }
    }
    let project = Project::new(&file);
    project.write("orders.jsonl", r#"{"ts":"2025-03-01T10:00:05Z","item":"tea","cents":600,"quantity":1}"#);
    project.run("run --input orders=orders.jsonl --drain");
    assert!(nodes.len() >= 9, "{nodes:?}");
    nodes.iter().for_each(|node| assert!(!project.consume(node).is_empty(), "{node} gave nothing"));
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// As GitHub makes them from the headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(|line| anchor(line.trim_start_matches('#'))).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (readme, mut broken) = (page("README.md"), Vec::new());
    for path in pages() {
        let name = path.file_name().unwrap().to_string_lossy();
        assert!(name == "README.md" || readme.contains(&format!("](docs/{name})")), "the README lacks {name}");
        let text = prose(&fs::read_to_string(&path).unwrap());
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_anchor = || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
