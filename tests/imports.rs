//! The modules of a folder import each other in no circle.
//!
//! An import is any path from `crate` or `super`. A name that the folder's root re-exports counts as
//! its module's. What the root defines itself, and modules named `tests`, are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each is a crate's `src`, or a folder within one. The folders within it are checked too.
const FOLDERS: &[&str] = &[
    "algorithms/src",
    "cli/src",
    "inspect/src",
    "launch/src",
    "mpi/src",
    "progress/src",
    "schedule/src",
    "transport/src",
];

/// A file's module, as a path from its crate, and its text.
type Source = (Vec<String>, String);

/// The words and punctuation of `text`, without comments, strings and characters.
fn tokens(text: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let past = |from: usize, end: &str| {
            rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len())
        };
        let len = match first {
            '/' if rest.starts_with("//") => past(2, "\n"),
            '/' if rest.starts_with("/*") => past(2, "*/"),
            'r' if rest.starts_with("r#\"") => past(3, "\"#"),
            'r' if rest.starts_with("r\"") => past(2, "\""),
            '\'' if rest.starts_with("'\\") => past(3, "'"),
            '\'' if rest.chars().nth(2) == Some('\'') => past(1, "'"),
            '"' => {
                let mut is_escaped = false;
                let ends = |it| !std::mem::replace(&mut is_escaped, it == '\\') && it == '"';
                rest[1..].replace("\\\\", "  ").find(ends).map_or(rest.len(), |at| at + 2)
            }
            _ => {
                let word = rest.find(|it: char| !it.is_alphanumeric() && it != '_');
                let least = if rest.starts_with("::") { 2 } else { first.len_utf8() };
                let len = word.unwrap_or(rest.len()).max(least);
                tokens.extend((!first.is_whitespace()).then(|| &rest[..len]));
                len
            }
        };
        rest = &rest[len..];
    }
    tokens
}

/// Adds each path in the tree that starts `tokens`, with the name that it is given. Gives the rest.
fn read_tree<'a>(
    mut tokens: &'a [&'a str],
    mut path: Vec<&'a str>,
    found: &mut Vec<(Vec<&'a str>, &'a str)>,
) -> &'a [&'a str] {
    while let [segment, rest @ ..] = tokens {
        if *segment == "{" {
            while let ["{" | ",", rest @ ..] = tokens {
                tokens = if rest[0] == "}" { rest } else { read_tree(rest, path.clone(), found) };
            }
            return &tokens[1..];
        }
        match *segment {
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            _ => path.push(segment),
        }
        let (name, rest) = match rest {
            ["::", rest @ ..] => {
                tokens = rest;
                continue;
            }
            ["as", name, rest @ ..] => (name, rest),
            _ => (segment, rest),
        };
        found.push((path, name));
        return rest;
    }
    tokens
}

/// The paths from the crate that a file names.
fn paths<'a>(module: &'a [String], mut tokens: &'a [&'a str]) -> Vec<(Vec<&'a str>, &'a str)> {
    // For each open brace, the module that it begins.
    let (mut found, mut braces) = (Vec::new(), Vec::new());
    while let [first, rest @ ..] = tokens {
        let here = || module.iter().map(String::as_str).chain(braces.iter().copied().flatten());
        let is_test = here().any(|it| it == "tests");
        tokens = match (*first, rest) {
            ("use", _) if !is_test => read_tree(rest, here().collect(), &mut found),
            ("crate" | "super", ["::", ..]) if !is_test => {
                read_tree(tokens, here().collect(), &mut found)
            }
            ("mod", [name, "{", rest @ ..]) => {
                braces.push(Some(*name));
                rest
            }
            ("{", _) => {
                braces.push(None);
                rest
            }
            ("}", _) => {
                braces.pop();
                rest
            }
            _ => rest,
        };
    }
    found
}

/// A circle among the modules directly in `root`, if there is one.
fn circle(root: &[String], sources: &[Source]) -> Option<String> {
    let depth = root.len();
    let tokens: Vec<_> = sources.iter().map(|source| tokens(&source.1)).collect();
    let (mut owners, mut uses) = (BTreeMap::new(), Vec::new());
    for ((module, _), tokens) in sources.iter().zip(&tokens) {
        let user = module.get(depth).map(String::as_str);
        owners.extend(user.map(|user| (user, user)));
        for (path, name) in paths(module, tokens) {
            match (user, path.get(depth).filter(|_| path[..depth] == *root)) {
                (Some(user), Some(&used)) => uses.push((user, used)),
                (None, Some(&owner)) => _ = owners.entry(name).or_insert(owner),
                (_, None) => {}
            }
        }
    }
    let edges = uses.into_iter().filter_map(|(user, used)| Some((user, *owners.get(used)?)));
    let edges: BTreeSet<_> = edges.filter(|(user, used)| user != used).collect();

    // Breadth first, so that the circle is a shortest one.
    let mut walks: Vec<_> = edges.iter().map(|&(user, used)| vec![user, used]).collect();
    let (mut joined, mut next) = (edges.clone(), 0);
    while let Some(walk) = walks.get(next).cloned() {
        for &(_, used) in edges.iter().filter(|edge| Some(&edge.0) == walk.last()) {
            if used == walk[0] {
                return Some(format!("{} -> {used}", walk.join(" -> ")));
            } else if joined.insert((walk[0], used)) {
                walks.push([&walk[..], &[used]].concat());
            }
        }
        next += 1;
    }
    None
}

fn sources_in(folder: &Path, module: &[String]) -> Vec<Source> {
    let mut sources = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let name = Some(name).filter(|it| !["lib", "main", "mod"].contains(&it.as_str()));
        let module = [module, name.as_slice()].concat();
        if path.is_dir() {
            sources.extend(sources_in(&path, &module));
        } else if path.extension().is_some_and(|it| it == "rs") {
            sources.push((module, fs::read_to_string(path).unwrap()));
        }
    }
    sources
}

fn assert_no_circle(folder: &Path, root: &[String]) {
    assert_eq!(circle(root, &sources_in(folder, root)), None, "in {}", folder.display());
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            let name = entry.file_name().into_string().unwrap();
            assert_no_circle(&entry.path(), &[root, &[name]].concat());
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    for folder in FOLDERS {
        let root: Vec<_> =
            folder.split('/').skip_while(|&it| it != "src").map(Into::into).collect();
        assert_no_circle(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &root[1..]);
    }
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let circle_with = |text: &str| {
        let sources = [
            (&[][..], "pub use a::{Thing as Renamed};"),
            (&["a"], "use crate::b::B;"),
            (&["b"], ""),
            (&["b", "inner"], "use super::super::c;"),
            (&["c"], text),
        ];
        let own = |module: &[&str]| module.iter().map(|it| it.to_string()).collect();
        circle(&[], &sources.map(|(module, text)| (own(module), text.to_owned())))
    };
    for text in [
        "use crate::a::Thing;",
        "use crate::{d::{self, E}, a,};",
        "use super::Renamed;",
        "fn f() { g('\"', \"\\\\\"); $crate::a::f() }",
        "mod inner { use super::super::a; }",
        "mod tests { fn f() {} } use super::a;",
    ] {
        assert_eq!(circle_with(text).as_deref(), Some("a -> b -> c -> a"), "{text}");
    }
    for text in [
        "/// [`crate::a`]",
        r#"const A: &str = "\" crate::a";"#,
        "mod inner { use super::a; }",
        "mod tests { use crate::a; }",
    ] {
        assert_eq!(circle_with(text), None, "{text}");
    }
}
