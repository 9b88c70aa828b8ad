//! Tables for people.

use std::fmt::Display;

use comfy_table::{CellAlignment, ColumnConstraint, presets};

use super::text::printable;

pub(crate) fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(crate) struct Table(comfy_table::Table);

impl Table {
    /// A heading that starts with `>` is that of a column of figures, which is aligned right.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        self.0.add_row(cells.iter().map(|cell| printable(&cell.to_string()).into_owned()));
    }

    /// Empty if it has no rows. A column that is all blank is left out.
    pub(crate) fn render(mut self) -> String {
        for place in 0..self.0.column_count() {
            let is_blank =
                self.0.column_cells_iter(place).flatten().all(|it| it.content().is_empty());
            if let Some(column) = self.0.column_mut(place).filter(|_| is_blank) {
                column.set_constraint(ColumnConstraint::Hidden);
            }
        }
        if self.0.is_empty() { String::new() } else { self.0.trim_fmt() }
    }
}
