//! No Rust sample in the manual escapes the compiler.

use std::fs;
use std::path::Path;

/// Pages whose samples cannot be doc tests, and the compiled files that they quote.
const QUOTING: [(&str, &str); 2] = [
    ("docs/architecture.md", "algorithms/src/scan/doubling.rs"),
    ("docs/cuda.md", "tests/cuda/sample.rs"),
];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn unindented(file: &str) -> String {
    let text = fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
    text.lines().flat_map(|line| [line.trim_start(), "\n"]).collect()
}

#[test]
fn every_sample_is_a_doc_test_or_quotes_compiled_code() {
    let library = unindented("src/lib.rs");
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let pages = pages.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    for page in pages.filter(|it| it.ends_with(".md")).chain(["README.md".to_owned()]) {
        for rest in unindented(&page).split("```rust").skip(1) {
            let (options, rest) = rest.split_once('\n').unwrap();
            let (sample, _) = rest.split_once("```").unwrap();
            match QUOTING.iter().find(|it| it.0 == page) {
                Some((_, source)) => {
                    assert!(unindented(source).contains(sample), "{page} misquotes {source}");
                }
                None => assert!(
                    library.contains(&format!("include_str!(\"../{page}\")"))
                        && !options.contains("ignore"),
                    "a sample of {page} is not compiled: see `Manual` in src/lib.rs"
                ),
            }
        }
    }
}
