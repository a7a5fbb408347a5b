//! Timelines as an SVG picture.

use std::path::Path;
use std::time::Duration;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::{MERCHANTS, Scenario, Served, TARGET, Timeline};

/// Told apart with any kind of colour vision.
const COLOURS: [RGBColor; 3] =
    [RGBColor(204, 121, 167), RGBColor(230, 159, 0), RGBColor(0, 114, 178)];
const FONT: (&str, u32) = ("sans-serif", 16);

type Points = Vec<(f64, f64)>;

/// Draws the limit, p99 and goodput of up to three named runs, one above the other.
pub fn plot(scenario: &Scenario, runs: &[(&str, Timeline)], file: &Path) -> anyhow::Result<()> {
    let page = SVGBackend::new(file, (880, 760)).into_drawing_area();
    page.fill(&WHITE)?;
    let areas = page.split_evenly((3, 1));
    let (phase, whole) = (scenario.phase as f64, scenario.capacity());
    let capacity: Points = [(0, 1.0), (1, 1.0), (1, 0.5), (2, 0.5), (2, 1.0), (3, 1.0)]
        .map(|(phases, share)| (f64::from(phases) * phase, share * whole))
        .into();
    let millis = |time: Duration| time.as_secs_f64() * 1000.0;
    let deadline = millis(2 * TARGET);
    let by_second = |figures: Vec<f64>| (0..).map(|at| f64::from(at) + 0.5).zip(figures).collect();
    let lines = |of: &dyn Fn(&Timeline) -> Points| {
        runs.iter().map(|(name, run)| (*name, of(run))).collect::<Vec<_>>()
    };

    let limits = lines(&|run| run.limits.clone());
    panel(
        &areas[0],
        "Limit, requests a second",
        1.4 * whole,
        ("capacity", capacity.clone()),
        limits,
        Some((90, 84)),
    )?;
    let p99 = lines(&|run| by_second(run.p99().into_iter().map(millis).collect()));
    let guide = ("twice the target", vec![(0.0, deadline), (3.0 * phase, deadline)]);
    panel(&areas[1], "p99 latency, ms (cut off at 1,200)", 1200.0, guide, p99, Some((90, 0)))?;
    let goodput = lines(&|run| by_second(run.goodput()));
    let title = format!("Goodput: responses within {deadline} ms, a second");
    panel(&areas[2], &title, 1.4 * whole, ("capacity", capacity), goodput, Some((90, 84)))?;
    Ok(page.present()?)
}

/// Draws each merchant's demand, and what it was admitted without `fair` and with it.
pub fn plot_shares(plain: &[Served; 4], fair: &[Served; 4], file: &Path) -> anyhow::Result<()> {
    let page = SVGBackend::new(file, (880, 600)).into_drawing_area();
    page.fill(&WHITE)?;
    let by_second = |each: &[f64]| (0..).map(|at| f64::from(at) + 0.5).zip(each.to_vec()).collect();
    for (index, area) in page.split_evenly((2, 2)).iter().enumerate() {
        let (plain, fair) = (&plain[index], &fair[index]);
        let title = format!("{}: requests a second", MERCHANTS[index].name);
        let top = 1.1 * fair.asked.into_iter().fold(0.0, f64::max);
        let lines = vec![
            ("admitted, plain", by_second(&plain.admitted)),
            ("admitted, fair", by_second(&fair.admitted)),
        ];
        let legend = (index == 0).then_some((92, 56));
        panel(area, &title, top, ("demand", by_second(&fair.asked)), lines, legend)?;
    }
    Ok(page.present()?)
}

/// Draws up to three `lines` beside a `guide`, with their names at the pixel `legend`.
fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    top: f64,
    guide: (&str, Points),
    lines: Vec<(&str, Points)>,
    legend: Option<(i32, i32)>,
) -> anyhow::Result<()> {
    let end = guide.1.last().map_or(0.0, |point| point.0.ceil());
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT.0, 20))
        .margin(8)
        .margin_right(24)
        .x_label_area_size(26)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..end, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(FONT)
        .y_labels(8)
        .x_label_formatter(&|seconds| format!("{seconds} s"))
        .y_label_formatter(&|figure| format!("{figure}"))
        .draw()?;
    let styles = COLOURS
        .map(|colour| colour.stroke_width(2))
        .into_iter()
        .skip(usize::from(lines.len() == 2));
    for ((name, points), style) in
        [(guide, BLACK.into())].into_iter().chain(lines.into_iter().zip(styles))
    {
        let points = points.into_iter().map(|(time, figure)| (time, figure.min(top)));
        chart
            .draw_series(LineSeries::new(points, style))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let Some((x, y)) = legend else { return Ok(()) };
    let place = SeriesLabelPosition::Coordinate(x, y);
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(place).label_font(FONT).background_style(WHITE.mix(0.8)).draw()?)
}
