//! Columns of stacked bars, for an SVG that is 10 units wide for each column and 105 high.

const HEIGHT: f64 = 100.0;
/// A smaller amount would not be seen.
const LEAST: f64 = 0.8;

pub struct Chart {
    pub bars: Vec<Bar>,
    pub width: usize,
    /// The sum of its highest column.
    pub peak: f64,
}

/// One series' part of one column.
pub struct Bar {
    pub column: usize,
    pub series: usize,
    pub amount: f64,
    pub y: f64,
    pub height: f64,
}

impl Chart {
    /// Each column has an amount for each series, of which there are at most six.
    pub fn of(columns: &[impl AsRef<[f64]>]) -> Self {
        let peak = columns.iter().map(|it| it.as_ref().iter().sum()).fold(0.0, f64::max);
        let mut bars = Vec::new();
        for (column, amounts) in columns.iter().enumerate() {
            let mut y = HEIGHT + 5.0;
            for (series, &amount) in amounts.as_ref().iter().enumerate().filter(|it| *it.1 > 0.0) {
                let height = (amount / peak * HEIGHT).max(LEAST);
                y -= height;
                bars.push(Bar { column, series, amount, y, height });
            }
        }
        Self { bars, width: columns.len() * 10, peak }
    }
}
