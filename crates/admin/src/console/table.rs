//! Tables of things that have names. On a narrow screen each row becomes a card, and each cell carries its heading.

use maud::{Markup, Render, html};

use super::frame::scrolling;

/// A table that is given column by column. The first column names the row.
pub(super) struct Table<T> {
    label: &'static str,
    rows: Vec<T>,
    columns: Vec<Column>,
}

struct Column {
    heading: String,
    /// The cells' CSS class.
    kind: &'static str,
    cells: Vec<Markup>,
    /// The address that sorts by this column, and the order if the table is sorted by it.
    sorting: Option<(String, Option<&'static str>)>,
}

impl<T: Copy> Table<T> {
    pub(super) fn of(label: &'static str, rows: impl IntoIterator<Item = T>) -> Self {
        Self { label, rows: rows.into_iter().collect(), columns: Vec::new() }
    }

    /// Adds a column of a few words or a badge.
    pub(super) fn short<R: Render>(self, heading: &str, cell: impl Fn(T) -> R) -> Self {
        self.column(heading, "short", cell)
    }

    /// Adds a column that has a line of its own in a card.
    pub(super) fn long<R: Render>(self, heading: &str, cell: impl Fn(T) -> R) -> Self {
        self.column(heading, "long", cell)
    }

    pub(super) fn number<R: Render>(self, heading: &str, cell: impl Fn(T) -> R) -> Self {
        self.column(heading, "number", cell)
    }

    /// Makes the last column's heading a link that sorts by it. `order` is its `aria-sort`.
    pub(super) fn sorted_at(mut self, address: String, order: Option<&'static str>) -> Self {
        self.columns.last_mut().expect("a column has been added").sorting = Some((address, order));
        self
    }

    fn column<R: Render>(mut self, heading: &str, kind: &'static str, cell: impl Fn(T) -> R) -> Self {
        let cells = self.rows.iter().map(|row| cell(*row).render()).collect();
        self.columns.push(Column { heading: heading.into(), kind, cells, sorting: None });
        self
    }
}

impl<T> Render for Table<T> {
    fn render(&self) -> Markup {
        let heading = |Column { heading, kind, sorting, .. }: &Column| match sorting {
            Some((address, order)) => html! { th.(kind).sorts aria-sort=[order] { a href=(address) { (heading) } } },
            None => html! { th.(kind) { (heading) } },
        };
        let table = html! {
            table.cards {
                thead { tr { @for column in &self.columns { (heading(column)) } } }
                tbody {
                    @for row in 0..self.rows.len() {
                        tr { @for column in &self.columns { td.(column.kind) data-heading=(column.heading) { (column.cells[row]) } } }
                    }
                }
            }
        };
        scrolling(self.label, table)
    }
}
