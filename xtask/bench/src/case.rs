//! A comparison, and its target.

use std::collections::HashSet;

use serde::Serialize;

use self::Target::{Above, AtLeast, AtMost, Under};
use crate::{reading::Metric, trial::Trial};

/// Rows whose trials take turns, so that they meet the same machine.
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) rows: Vec<Row>,
}

pub(crate) struct Row {
    /// What sets it apart from the other rows of its case, if not its peer.
    pub(crate) detail: String,
    pub(crate) metric: Metric,
    pub(crate) ours: Side,
    pub(crate) peer: Option<(String, Side)>,
    pub(crate) target: Option<Target>,
}

/// One side of a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Side {
    pub(crate) trial: Trial,
    pub(crate) build: Build,
}

/// Whose dotroute a trial runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Build {
    /// The working tree's.
    This,
    /// That of the commit which `--against` names.
    Other,
}

/// A bound on our figure divided by the peer's, or without a peer on our figure itself.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    AtLeast(f64),
    Above(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    pub(crate) fn is_met_by(self, figure: f64) -> bool {
        match self {
            AtLeast(bound) => figure >= bound,
            Above(bound) => figure > bound,
            AtMost(bound) => figure <= bound,
            Under(bound) => figure < bound,
        }
    }
}

impl Row {
    pub(crate) fn new(detail: impl Into<String>, metric: Metric, ours: Trial) -> Self {
        let ours = Side { trial: ours, build: Build::This };
        Self { detail: detail.into(), metric, ours, peer: None, target: None }
    }

    pub(crate) fn beside(self, name: impl Into<String>, peer: Trial) -> Self {
        Self { peer: Some((name.into(), Side { trial: peer, build: Build::This })), ..self }
    }

    pub(crate) fn target(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }
}

impl Case {
    pub(crate) fn new(
        group: &str,
        name: impl std::fmt::Display,
        rows: impl Into<Vec<Row>>,
    ) -> Self {
        Self { name: format!("{group}/{name}"), rows: rows.into() }
    }

    pub(crate) fn counts_instructions(&self) -> bool {
        self.rows.iter().any(|row| row.metric == Metric::Instructions)
    }

    /// Compares each of dotroute's figures with the same of `revision`, and with no peer.
    pub(crate) fn compare_with(&mut self, revision: &str) {
        let mut seen = HashSet::new();
        self.rows.retain(|row| seen.insert((row.ours, row.metric)));
        for row in &mut self.rows {
            row.peer = Some((revision.to_owned(), Side { build: Build::Other, ..row.ours }));
            row.target = match row.metric {
                Metric::DeliveriesPerSecond => Some(AtLeast(1.0)),
                // It should be nothing in both, and that has no ratio.
                _ if row.ours.trial == Trial::Churn => None,
                _ => Some(AtMost(1.0)),
            };
        }
    }

    pub(crate) fn answers_to(&self, wanted: &str) -> bool {
        let mut names = self.name.split('/').chain([self.name.as_str()]);
        names.any(|name| name.eq_ignore_ascii_case(wanted))
    }
}
