//! The table as SVG: for each target, a bar of how far it is exceeded or missed.

use super::Table;
use crate::harness::rounded;

const ROW: usize = 22;
const TOP: usize = 52;
const BARS_LEFT: f64 = 340.0;
/// The length of a bar that just meets its target.
const TARGET_LENGTH: f64 = 130.0;
const MARGIN_SHOWN_MAX: f64 = 3.0;

impl Table {
    pub fn chart(&self) -> String {
        let rows: Vec<_> = self.rows.iter().filter_map(|row| Some((row, row.target?))).collect();
        let bars = rows.iter().enumerate().map(|(index, (row, bound))| {
            let length = bound.margin(row.median).min(MARGIN_SHOWN_MAX) * TARGET_LENGTH;
            let colour = if row.met == Some(true) { "#2f6f9f" } else { "#d1603d" };
            let (name, value) =
                (row.name.replace('&', "&amp;").replace('<', "&lt;"), rounded(row.median));
            let (top, left, right) =
                (TOP + index * ROW, BARS_LEFT - 8.0, BARS_LEFT + length.max(TARGET_LENGTH) + 8.0);
            format!(
                r##"<g transform="translate(0 {top})">
<text x="{left}" y="12" text-anchor="end">{name}</text>
<rect x="{BARS_LEFT}" width="{length:.1}" height="16" fill="{colour}"/>
<text x="{right:.1}" y="12">{value} <tspan fill="#666">({bound})</tspan></text>
</g>
"##
            )
        });
        let (bars, line) = (bars.collect::<String>(), BARS_LEFT + TARGET_LENGTH);
        let (bottom, height) = (TOP + rows.len() * ROW, TOP + (rows.len() + 1) * ROW);
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 {height}" font-family="sans-serif" font-size="12">
<title>Each figure against its target</title>
<rect width="920" height="{height}" fill="#fff"/>
<text x="460" y="20" text-anchor="middle">Each figure against its target. Longer is better; bars stop at {MARGIN_SHOWN_MAX} times the target.</text>
{bars}<path d="M{line} 46V{bottom}" stroke="#000" stroke-dasharray="3 2"/>
<text x="{line}" y="42" text-anchor="middle">target</text>
</svg>
"##
        )
    }
}
