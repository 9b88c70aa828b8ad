//! The library's log, as lines on standard error.

use std::fmt::{self, Write};

use tracing::{Event, Level, Metadata, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::filter_fn, layer::Context, prelude::*};

use crate::terminal;

/// What these modules log also comes back as a result, which commands report in their own words.
const REPORTED: [&str; 3] = [
    "dotroute_core::bus::publishing",
    "dotroute_core::bus::consuming::runner",
    "dotroute_core::bus::stopping",
];

pub(crate) fn start(verbose: bool) {
    let filter = filter_fn(move |event| match *event.level() {
        _ if !event.target().starts_with("dotroute") => false,
        Level::TRACE => false,
        Level::DEBUG => verbose,
        _ => verbose || !is_reported(event),
    });
    tracing_subscriber::registry().with(Lines.with_filter(filter)).init();
}

fn is_reported(event: &Metadata<'_>) -> bool {
    // The only private queue here is that of `tail`, whose unread copies are no loss.
    REPORTED.iter().any(|module| event.target().starts_with(module))
        || event.fields().field("discarded").is_some()
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            }
            .ok();
        });
        match *event.metadata().level() {
            Level::ERROR | Level::WARN => terminal::warn(line),
            _ => terminal::note(line),
        }
    }
}
