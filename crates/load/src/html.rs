//! A load test's report as one self-contained page.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::prelude::*;

use crate::report::date;
use crate::{Counts, Report};

const STYLE: &str = "
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
svg { width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #8884 }
p, li { overflow-wrap: anywhere }
time { white-space: nowrap }
.scroll { overflow-x: auto }
.verdict { margin: 1rem 0; padding: .1rem 1rem; border-left: 4px solid #888; background: #8881 }
.verdict.passed { border-color: #1ea05a }
.verdict.failed { border-color: #d33 }
.verdict ul { padding-left: 1.2rem }
.broken { color: #d33; font-weight: 600 }
.legend span { display: inline-block; margin-right: 1rem }
.narrow { display: none }
@media (max-width: 40rem) {
  .wide { display: none }
  .narrow { display: block }
  table { width: 100%; font-size: .8rem }
  tr { display: grid; grid-template-columns: repeat(5, 1fr) }
  th { font-weight: 500 }
  th, td { padding: .2rem 0 }
  th:first-child { grid-column: 1 / -1; border: 0; text-align: left; overflow-wrap: anywhere }
}
";
const INK: RGBColor = RGBColor(128, 128, 128);
const GREEN: RGBColor = RGBColor(30, 160, 90);

/// A line's name, its colour and its value in each second.
type Series = (&'static str, RGBColor, Vec<f64>);

/// Drawn at two widths, since shrinking one drawing to fit a phone would shrink its text.
fn chart(series: &[Series]) -> Markup {
    html! {
        p.legend { @for (name, RGBColor(r, g, b), _) in series {
            span style={ "color: rgb(" (r) " " (g) " " (b) ")" } { "■ " (name) }
        } }
        .wide { (drawing(series, (900, 300), 10)) }
        .narrow { (drawing(series, (400, 260), 4)) }
    }
}

/// Only this file's own words and numbers go into the drawing.
fn drawing(series: &[Series], size: (u32, u32), labels_max: usize) -> Markup {
    let seconds = series.iter().map(|(_, _, values)| values.len()).fold(1, usize::max);
    let top = series
        .iter()
        .flat_map(|(_, _, values)| values)
        .fold(1.0, |top: f64, &value| top.max(value));
    let mut svg = String::new();
    let mut draw = || -> Result<(), Box<dyn std::error::Error>> {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(12).margin_right(28).x_label_area_size(28).y_label_area_size(70);
        let mut chart = builder.build_cartesian_2d(0.0..seconds as f64, 0.0..top * 1.05)?;
        let labels = ("sans-serif", 16).into_font().color(&INK);
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0)
            .bold_line_style(INK.mix(0.2))
            .axis_style(INK)
            .label_style(labels)
            .x_labels(seconds.min(labels_max) + 1)
            .x_label_formatter(&|second| format!("{second} s"))
            .y_labels(6)
            .y_label_formatter(&|value| format!("{}", (value * 100.0).round() / 100.0))
            .draw()?;
        for (_, colour, values) in series {
            let steps = values
                .iter()
                .enumerate()
                .flat_map(|(second, &value)| [second, second + 1].map(|at| (at as f64, value)));
            chart.draw_series(LineSeries::new(steps, colour.stroke_width(2)))?;
        }
        Ok(area.present()?)
    };
    draw().expect("drawing into a string cannot fail");
    PreEscaped(svg)
}

fn table<'a>(first: &str, rows: impl Iterator<Item = (String, &'a Counts)>) -> Markup {
    html! {
        .scroll tabindex="0" { table {
            tr { @for name in [first, "Offered", "Admitted", "Denied", "Errors", "Degraded"] { th { (name) } } }
            @for (name, counts) in rows {
                tr {
                    th { (name) }
                    @for count in [counts.offered, counts.admitted, counts.denied, counts.errors, counts.degraded] { td { (count) } }
                }
            }
        } }
    }
}

impl Report {
    fn verdict(&self) -> Markup {
        let (class, verdict) = match (&self.held[..], &self.broken[..]) {
            ([], []) => ("", "No verdict: no bound was given"),
            (_, []) => ("passed", "Passed"),
            _ => ("failed", "Failed"),
        };
        html! {
            section.verdict.(class) {
                h2 { (verdict) }
                p {
                    @if let Some((limit, burst)) = self.limit.zip(self.burst) {
                        "Limit " (limit) " tokens a second, burst " (burst) ". "
                    }
                    "Cost " (self.cost) " a request."
                    @if let Some(started) = self.started { " Started " time { (date(started)) } "." }
                }
                ul {
                    @for bound in &self.broken { li.broken { "Broken: " (bound) } }
                    @for bound in &self.held { li { "Held: " (bound) } }
                }
            }
        }
    }

    /// The tokens admitted in each second, and the most that the verdict would have let pass in it.
    fn admitted_and_allowed(&self) -> (Vec<f64>, Vec<f64>) {
        let tokens =
            self.seconds.iter().map(|counts| counts.admitted as f64 * f64::from(self.cost));
        let both = tokens.zip(self.worst_runs());
        both.map(|(tokens, run)| (tokens, (tokens - run.excess).ceil().max(0.0))).unzip()
    }

    /// The report as a page that loads nothing else.
    pub fn to_html(&self) -> String {
        let each = |value: fn(&Counts) -> f64| self.seconds.iter().map(value).collect();
        let requests = [
            ("offered", RGBColor(66, 133, 244), each(|counts| counts.offered as f64)),
            ("admitted", GREEN, each(|counts| counts.admitted as f64)),
            ("denied", RGBColor(230, 140, 20), each(|counts| counts.denied as f64)),
            ("errors", RGBColor(221, 51, 51), each(|counts| counts.errors as f64)),
        ];
        let (admitted, allowed) = self.admitted_and_allowed();
        let against_limit = [("allowed", INK, allowed), ("admitted", GREEN, admitted)];
        let slowest = (
            "slowest decision, ms",
            RGBColor(150, 90, 220),
            each(|counts| counts.slowest_us as f64 / 1000.0),
        );
        let targets = self.targets.iter().map(|(name, counts)| (name.clone(), counts));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "sluicegate load test" }
                style { (PreEscaped(STYLE)) }
                h1 { "Load test" }
                (self.verdict())
                p { (format!("{:.0} decisions a second for {:?}. Latency: {}.", self.throughput(), self.duration, self.latency)) }
                @for (cause, count) in &self.causes { p { "Error, " (count) " times: " (cause) } }
                (table("Target", targets.chain([("Total".to_owned(), &self.total)])))
                @if self.limit.is_some() {
                    h2 { "Tokens against the limit" }
                    p { "Each second is allowed the limit and what is left of the burst." }
                    (chart(&against_limit))
                }
                h2 { "Requests in each second" }
                (chart(&requests))
                h2 { "Latency in each second" }
                (chart(&[slowest]))
                details {
                    summary { "Every second" }
                    (table("Second", (1..).map(|second: u32| second.to_string()).zip(&self.seconds)))
                }
            }
        };
        page.into_string()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Bounds;

    fn judged(admitted: &[u64]) -> Report {
        let mut report = Report {
            started: Some(std::time::UNIX_EPOCH + Duration::from_secs(1_738_108_800)),
            duration: Duration::from_secs(admitted.len() as u64),
            cost: 2,
            seconds: admitted
                .iter()
                .map(|&admitted| Counts { admitted, ..Counts::default() })
                .collect(),
            ..Report::default()
        };
        report.judge(&Bounds { limit: Some(100.0), burst: Some(300.0), ..Bounds::default() });
        report
    }

    #[test]
    fn a_spent_burst_passes_and_stays_under_the_charts_line() {
        let report = judged(&[150, 100, 50, 0, 100]);
        let allowed = vec![400.0, 200.0, 100.0, 100.0, 200.0];
        assert_eq!(report.admitted_and_allowed(), (vec![300.0, 200.0, 100.0, 0.0, 200.0], allowed));
        let verdict = "<h2>Passed</h2><p>Limit 100 tokens a second, burst 300. Cost 2 a request. \
                       Started <time>2025-01-29T00:00:00Z</time>.</p>";
        assert!(report.to_html().contains(verdict));
    }

    #[test]
    fn a_breach_fails_and_crosses_the_charts_line() {
        let report = judged(&[200, 51]);
        assert_eq!(report.admitted_and_allowed(), (vec![400.0, 102.0], vec![400.0, 100.0]));
        assert!(report.to_html().contains("<h2>Failed</h2>"));
    }

    #[test]
    fn what_a_server_said_stays_text() {
        let report = Report {
            causes: [("<script>".to_owned(), 1)].into(),
            seconds: vec![Counts::default()],
            ..Report::default()
        };
        let page = report.to_html();
        assert!(
            page.contains("&lt;script&gt;") && !page.contains("<script>") && page.contains("<svg")
        );
    }
}
