//! What needs no backend.

use serde_json::json;

use crate::{
    invocation::{Invocation, Outcome},
    site::NO_BUS,
};

async fn run(arguments: &str) -> Outcome {
    Invocation::start(NO_BUS, arguments).finish().await
}

#[tokio::test]
async fn match_prints_the_patterns_that_match() {
    assert_eq!(run("match a.b.c 'a.*' 'a.#' '#.c'").await.ok().stdout, "a.#\n#.c\n");
    let none = run("match a.b b --json").await.fails(1, "");
    assert_eq!((none.object(), &*none.stderr), (json!({ "topic": "a.b", "matches": [] }), ""));
}

#[tokio::test]
async fn wrong_usage_exits_with_2() {
    let long_topic = format!("publish {} 1", "x".repeat(256));
    for (arguments, cause) in [
        ("publish", "<TOPIC>"),
        (&long_topic, "255"),
        ("publish a 1 --header nope", "source=shop"),
        ("publish a 1 --skip-bad", "--jsonl"),
        ("publish --jsonl --id 7", "--id"),
        ("declare q a --overflow explode", "drop-oldest"),
        ("declare q a --capacity 0", "--capacity"),
        ("consume q --attempts 2", "COMMAND"),
        ("tail a --idle soon", "--idle"),
        ("tail a --idle=-1", "--idle"),
        ("tail a --count 0", "--count"),
    ] {
        assert_eq!(run(arguments).await.fails(2, cause).stdout, "");
    }
}

#[tokio::test]
async fn every_command_has_an_example_and_is_in_the_manual() {
    let help = run("--help").await.ok().stdout;
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = list.map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.len() > 15, "{help}");
    for name in names.into_iter().filter(|name| *name != "help") {
        let help = run(&format!("{name} --help")).await.ok().stdout;
        let (options, examples) = help.split_once("Example").unwrap();
        assert!(examples.contains(&format!("dotroute {name}")), "{help}");
        let manual = include_str!("../../docs/cli.md");
        assert!(manual.contains(&format!("`{name}")), "the manual lacks {name}");
        for flag in options.split([' ', '[', '\n', ',']).filter(|word| word.starts_with("--")) {
            assert!(manual.contains(flag), "the manual lacks {name} {flag}");
        }
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    run("completions bash").await.ok().prints("redrive");
}

#[tokio::test]
async fn a_secret_in_the_url_is_never_shown() {
    for arguments in ["--help", "stats"] {
        let outcome = Invocation::start("nope://:hunter2@nowhere", arguments).finish().await;
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}
