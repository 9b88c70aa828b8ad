//! The files of the page, embedded in the binary.

use axum::{Router, extract::OriginalUri, http::header, response::Html, routing::get};

macro_rules! files {
    ($($name:literal as $content_type:expr),* $(,)?) => {
        [$((concat!("/page/", $name), $content_type, include_str!(concat!("page/", $name)))),*]
    };
}

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) fn router() -> Router {
    let files = files![
        "icon.svg" as "image/svg+xml",
        "style.css" as "text/css; charset=utf-8",
        "charts.js" as SCRIPT,
        "commands.js" as SCRIPT,
        "dom.js" as SCRIPT,
        "format.js" as SCRIPT,
        "history.js" as SCRIPT,
        "layout.js" as SCRIPT,
        "main.js" as SCRIPT,
        "notes.js" as SCRIPT,
        "queues.js" as SCRIPT,
        "routing.js" as SCRIPT,
        "consumers.js" as SCRIPT,
        "schedules.js" as SCRIPT,
        "troubles.js" as SCRIPT,
    ];
    let mut router = Router::new().route("/", get(index));
    for (path, content_type, text) in files {
        router = router.route(path, get(([(header::CONTENT_TYPE, content_type)], text)));
    }
    router
}

/// Mounted at `/ops/bus`, the page's relative links would resolve under `/ops/`. A relative base
/// mends that, and also holds behind a proxy that adds a prefix.
async fn index(OriginalUri(uri): OriginalUri) -> Html<String> {
    let base = match uri.path().rsplit('/').next() {
        None | Some("") => "./".to_owned(),
        Some(last) => format!("./{}/", last.replace('&', "&amp;").replace('"', "&quot;")),
    };
    Html(include_str!("page/index.html").replace("{base}", &base))
}
