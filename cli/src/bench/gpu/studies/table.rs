//! A study's results: rows of named values, as text or JSON.

use crate::bench::arguments::Study;
use serde::{Serialize, Serializer};
use serde_json::Value;
use std::fmt;

#[derive(Serialize)]
pub struct Table {
    pub study: Study,
    #[serde(skip)]
    pub title: &'static str,
    /// All have the same names.
    pub rows: Vec<Row>,
}

pub struct Row(pub Vec<(&'static str, Value)>);

macro_rules! row {
    ($($name:ident: $value:expr),+ $(,)?) => {
        Row(vec![$((stringify!($name), serde_json::json!($value))),+])
    };
}
pub(super) use row;

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// The table's title has the unit.
fn heading(name: &str) -> String {
    let units = ["_gb_per_s", "_us", "_s"];
    units.iter().find_map(|unit| name.strip_suffix(unit)).unwrap_or(name).replace('_', " ")
}

fn cell(name: &str, value: &Value) -> String {
    if let Value::String(text) = value {
        return text.clone();
    }
    match value.as_f64() {
        Some(share) if name.contains("share") => format!("{:.1}%", 100.0 * share),
        Some(small) if value.is_f64() && small < 10.0 => format!("{small:.2}"),
        Some(large) if value.is_f64() => format!("{large:.1}"),
        _ => value.to_string(),
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{}\n", self.title)?;
        let Some(Row(first)) = self.rows.first() else { return Ok(()) };
        let headings: Vec<_> = first.iter().map(|(name, _)| heading(name)).collect();
        let mut lines = vec![headings];
        for Row(values) in &self.rows {
            lines.push(values.iter().map(|(name, value)| cell(name, value)).collect());
        }
        for (column, (_, value)) in first.iter().enumerate() {
            let width = lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
            for line in &mut lines {
                let text = &line[column];
                line[column] = if value.is_string() {
                    format!("{text:<width$}")
                } else {
                    format!("{text:>width$}")
                };
            }
        }
        for line in lines {
            writeln!(out, "{}", line.join("  ").trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_has_columns_and_json_has_units() {
        let rows = [("a", 1234.56), ("longer", 1.234)]
            .map(|(case, rate)| row! { case: case, kvlift_gb_per_s: rate, share: 0.5 });
        let table = Table { study: Study::Models, title: "Rates", rows: rows.into() };
        let lines = ["case    kvlift  share", "a       1234.6  50.0%", "longer    1.23  50.0%"];
        assert_eq!(table.to_string(), format!("\nRates\n\n{}\n", lines.join("\n")));
        assert_eq!(serde_json::json!(table)["rows"][1]["kvlift_gb_per_s"], 1.234);
    }
}
