//! The ratios as a picture.

use std::path::Path;

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

const ROW_PIXELS: u32 = 20;
const AHEAD: RGBColor = RGBColor(46, 125, 90);
const BEHIND: RGBColor = RGBColor(190, 90, 50);

/// Draws a bar for each row: its label, and how many times better than the peer dotroute did.
pub(crate) fn draw(rows: &[(String, f64)], path: &Path) -> Result<()> {
    let area =
        SVGBackend::new(path, (860, 60 + ROW_PIXELS * rows.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let (top, font) = (rows.len() as f64, ("sans-serif", 15).into_font());
    let reach = |pick: fn(f64, f64) -> f64| rows.iter().map(|row| row.1.log2()).fold(0.0, pick);
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_left(390)
        .x_label_area_size(40)
        .build_cartesian_2d(reach(f64::min) - 0.9..reach(f64::max) + 0.9, 0.0..top)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .x_labels(9)
        .x_label_formatter(&|power| format!("{}×", power.exp2()))
        .x_desc("dotroute's speed divided by the peer's")
        .label_style(font.clone())
        .draw()?;
    for (place, (label, ratio)) in rows.iter().enumerate() {
        let (middle, end) = (top - place as f64 - 0.5, ratio.log2());
        let (color, side, gap) =
            if end >= 0.0 { (AHEAD, HPos::Left, 0.06) } else { (BEHIND, HPos::Right, -0.06) };
        let style = |side| TextStyle::from(font.clone()).pos(Pos::new(side, VPos::Center));
        chart.draw_series([Rectangle::new(
            [(0.0, middle - 0.35), (end, middle + 0.35)],
            color.filled(),
        )])?;
        chart.draw_series([Text::new(format!("{ratio:.2}×"), (end + gap, middle), style(side))])?;
        area.draw_text(label, &style(HPos::Left), (10, chart.backend_coord(&(0.0, middle)).1))?;
    }
    Ok(area.present()?)
}
