//! Readings as medians, ratios and verdicts.

use std::{fs, thread};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::{
    case::{Case, Row, Side, Target},
    reading::Metric,
    rounds::Readings,
};

#[derive(Serialize)]
pub(crate) struct Report {
    rounds: u16,
    cores: usize,
    /// The load average before the run, which shows whether the machine was quiet.
    load: Option<f64>,
    rows: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    case: String,
    detail: String,
    metric: Metric,
    dotroute: Figure,
    peer_name: Option<String>,
    peer: Option<Figure>,
    ratio: Option<f64>,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
enum Figure {
    Measured { median: f64, rounds: Vec<f64> },
    Failed { cause: String },
    LeftOut,
}

impl Report {
    pub(crate) fn new(rounds: u16) -> Result<Self> {
        let load = fs::read_to_string("/proc/loadavg").ok();
        let load = load.and_then(|text| text.split(' ').next()?.parse().ok());
        Ok(Self { rounds, cores: thread::available_parallelism()?.get(), load, rows: Vec::new() })
    }

    pub(crate) fn add(&mut self, case: &Case, readings: &Readings) {
        self.rows.extend(case.rows.iter().map(|row| Line::new(&case.name, row, readings)));
    }

    /// For each row that has a ratio: a label, and how many times better than the peer dotroute did.
    pub(crate) fn speed_ratios(&self) -> Vec<(String, f64)> {
        let row = |line: &Line| {
            let (ratio, [label, ..]) = (line.ratio?, line.cells());
            let speed =
                if line.metric == Metric::DeliveriesPerSecond { ratio } else { ratio.recip() };
            Some((format!("{label} · {}", line.peer_label()), speed))
        };
        self.rows.iter().filter_map(row).collect()
    }

    pub(crate) fn has_failures(&self) -> bool {
        self.rows.iter().any(|line| line.failures().next().is_some())
    }

    pub(crate) fn table(&self, markdown: bool) -> String {
        let mut table = Table::new();
        table.load_preset(if markdown { presets::ASCII_MARKDOWN } else { presets::NOTHING });
        table.set_header([
            "case",
            "dotroute",
            "peer",
            "its figure",
            "ratio",
            "range",
            "target",
            "",
        ]);
        table.add_rows(self.rows.iter().map(Line::cells));

        let count = |met| self.rows.iter().filter(|line| line.met == Some(met)).count();
        let Self { rounds, cores, load, .. } = self;
        let load = load.map(|load| format!(" Load before the run: {load}.")).unwrap_or_default();
        let summary = format!(
            "Targets met: {}, missed: {}. Rounds: {rounds}. Cores: {cores}.{load}",
            count(true),
            count(false)
        );
        let mut paragraphs = vec![table.trim_fmt(), summary];
        paragraphs.extend(self.rows.iter().flat_map(Line::failures));
        paragraphs.dedup();
        paragraphs.join("\n\n")
    }
}

impl Line {
    fn new(case: &str, row: &Row, readings: &Readings) -> Self {
        let dotroute = Figure::new(row.ours, row.metric, readings);
        let peer = row.peer.as_ref().map(|(_, side)| Figure::new(*side, row.metric, readings));
        let theirs = peer.as_ref().and_then(Figure::median);
        let ratio = dotroute.median().zip(theirs).map(|(ours, theirs)| ours / theirs);
        let judged = if peer.is_some() { ratio } else { dotroute.median() };
        Self {
            case: case.to_owned(),
            detail: row.detail.clone(),
            metric: row.metric,
            dotroute,
            peer_name: row.peer.as_ref().map(|(name, _)| name.clone()),
            peer,
            ratio,
            target: row.target,
            met: row.target.zip(judged).map(|(target, figure)| target.is_met_by(figure)),
        }
    }

    fn cells(&self) -> [String; 8] {
        let Self { case, detail, .. } = self;
        let verdict = match (self.target, self.met) {
            (None, _) => "",
            (_, None) => "unknown",
            (_, Some(true)) => "met",
            (_, Some(false)) => "missed",
        };
        [
            if detail.is_empty() { case.clone() } else { format!("{case}, {detail}") },
            self.dotroute.text(self.metric),
            self.peer_name.clone().unwrap_or_default(),
            self.peer.as_ref().map(|peer| peer.text(self.metric)).unwrap_or_default(),
            self.ratio.map(|ratio| format!("{ratio:.2}×")).unwrap_or_default(),
            self.range().unwrap_or_default(),
            self.target.map(|target| self.target_text(target)).unwrap_or_default(),
            verdict.to_owned(),
        ]
    }

    /// The lowest and highest ratio of any one round.
    fn range(&self) -> Option<String> {
        let (Figure::Measured { rounds: ours, .. }, Some(Figure::Measured { rounds: theirs, .. })) =
            (&self.dotroute, &self.peer)
        else {
            return None;
        };
        let ratios = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs);
        Some(format!("{:.2}–{:.2}", ratios.clone().reduce(f64::min)?, ratios.reduce(f64::max)?))
    }

    fn target_text(&self, target: Target) -> String {
        let (sign, bound) = match target {
            Target::AtLeast(bound) => ('≥', bound),
            Target::Above(bound) => ('>', bound),
            Target::AtMost(bound) => ('≤', bound),
            Target::Under(bound) => ('<', bound),
        };
        match self.peer {
            Some(_) => format!("{sign} {bound}×"),
            None => format!("{sign} {}", quantity(bound, self.metric)),
        }
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        let sides = [("dotroute", Some(&self.dotroute)), (self.peer_label(), self.peer.as_ref())];
        sides.into_iter().filter_map(|(name, figure)| match figure? {
            Figure::Failed { cause } => Some(format!("In {}, {name} failed: {cause}", self.case)),
            _ => None,
        })
    }

    fn peer_label(&self) -> &str {
        self.peer_name.as_deref().unwrap_or_default()
    }
}

impl Figure {
    fn new(side: Side, metric: Metric, readings: &Readings) -> Self {
        match readings.get(&side) {
            None => Self::LeftOut,
            Some(Err(cause)) => Self::Failed { cause: format!("{cause:#}") },
            Some(Ok(readings)) => {
                let rounds: Vec<_> = readings.iter().map(|reading| reading[&metric]).collect();
                Self::Measured { median: median(rounds.clone()), rounds }
            }
        }
    }

    fn median(&self) -> Option<f64> {
        match self {
            Self::Measured { median, .. } => Some(*median),
            _ => None,
        }
    }

    fn text(&self, metric: Metric) -> String {
        match self {
            Self::Measured { median, .. } => quantity(*median, metric),
            Self::Failed { .. } => "failed".to_owned(),
            Self::LeftOut => "left out".to_owned(),
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Three significant digits, in the largest unit that fits. Counts are given whole.
fn quantity(value: f64, metric: Metric) -> String {
    let (step, units) = match metric {
        Metric::Instructions => return format!("{value:.0} instr"),
        Metric::LeastMemoryShare
        | Metric::GreatestMemoryShare
        | Metric::LeastScriptShare
        | Metric::GreatestScriptShare => return format!("{:.1}%", 100.0 * value),
        Metric::DeliveriesPerSecond => (1000_f64, ["/s", "k/s", "M/s"]),
        Metric::Bytes | Metric::BytesWithConnections => (1024.0, ["B", "KiB", "MiB"]),
        _ => (1000.0, ["ns", "µs", "ms"]),
    };
    let steps = (1..=2).filter(|&power| value >= step.powi(power)).count();
    let value = value / step.powi(steps as i32);
    let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
    format!("{value:.decimals$} {}", units[steps])
}
