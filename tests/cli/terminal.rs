//! What differs when a person is at a terminal.

use std::{
    fs::File,
    io::{Read, Write},
};

use dotroute_testkit::in_time;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tokio::process::Command;

use crate::{
    invocation::BINARY,
    site::{NO_BUS, Site, lines},
};

/// Runs the binary on a terminal at which `keys` are typed. Returns its status and the screen.
async fn on_a_terminal(site: &Site, arguments: &str, keys: &str) -> (Option<i32>, String) {
    let mut keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
    grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
    let path = ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
    let terminal = || File::options().read(true).write(true).open(&path).unwrap();
    let mut child = (Command::new(BINARY).args(arguments.split(' ')).kill_on_drop(true))
        .envs([("DOTROUTE_URL", &*site.url), ("TERM", "xterm")])
        .stdin(terminal())
        .stdout(terminal())
        .stderr(terminal())
        .spawn()
        .unwrap();
    keyboard.write_all(keys.as_bytes()).unwrap();
    let screen = tokio::task::spawn_blocking(move || {
        let mut screen = Vec::new();
        // Linux reports the end of a terminal as an error.
        keyboard.read_to_end(&mut screen).ok();
        String::from_utf8(screen).unwrap()
    });
    let status = in_time("it to exit", child.wait()).await.unwrap().unwrap();
    (status.code(), screen.await.unwrap())
}

#[tokio::test]
async fn what_destroys_messages_asks_first() {
    let site = Site::hub().await;
    site.ok("declare q a").await;
    site.publish("a", 1..=3).await;
    for (command, question) in [("consume q -n 1", "dotroute peek q"), ("purge q", "3 messages")] {
        let (status, screen) = on_a_terminal(&site, command, "\n").await;
        assert!(status == Some(1) && screen.contains(question), "{screen}");
    }
    assert_eq!(site.waiting("q").await, [1, 2, 3]);
    assert_eq!(on_a_terminal(&site, "consume q -n 1", "y\n").await.0, Some(0));
    assert_eq!(site.waiting("q").await, [2, 3]);
}

#[tokio::test]
async fn a_file_has_a_progress_bar_only_there() {
    let site = Site::hub().await;
    site.ok("declare q a").await;
    std::fs::write(site.path("file"), lines("a", 1..=3)).unwrap();
    let command = format!("publish --jsonl {}", site.path("file"));
    let (status, screen) = on_a_terminal(&site, &command, "").await;
    assert!(status == Some(0) && screen.contains(" left"), "{screen}");
    assert_eq!(site.ok(&command).await.stderr, "");
}

#[tokio::test]
async fn a_wrong_argument_is_not_repeated_raw() {
    let site = Site::of(NO_BUS.to_owned(), ());
    let (status, screen) = on_a_terminal(&site, "tail a --idle \x1b[2J\u{9b}", "").await;
    assert!(status == Some(2) && screen.contains("--idle"), "{screen:?}");
    assert!(!screen.contains(['\x1b', '\u{9b}']), "{screen:?}");
}
