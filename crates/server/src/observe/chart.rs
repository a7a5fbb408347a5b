//! Traffic over time, drawn as SVG.
//!
//! A chart holds numbers and fixed words, never a name or a key. Its colours are the light theme's,
//! by which `style.css` finds each part to colour it for the dark one.

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use serde::Serialize;

use super::history::{Point, Range};

const ISSUED: RGBColor = RGBColor(0x1F, 0x6F, 0xEB);
const REFUSED: RGBColor = RGBColor(0xD1, 0x24, 0x2F);
const LIMIT: RGBColor = RGBColor(0x1B, 0x24, 0x30);
const USE: RGBColor = RGBColor(0x82, 0x50, 0xDF);
const LABEL: RGBColor = RGBColor(0x5A, 0x66, 0x75);
const GRID: RGBColor = RGBColor(0xE3, 0xE7, 0xED);

/// The room for labels, in pixels.
const LEFT: u32 = 44;
const RIGHT: u32 = 14;
const BOTTOM: u32 = 22;
/// A young server's chart shows this many seconds at least.
const SPAN_MIN: u64 = 60;
/// A key far over its limit is drawn at this share, which keeps the limit's line readable.
const USE_SHOWN_MAX: f64 = 2.0;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Plot<'a, 'b> = ChartContext<'b, SVGBackend<'a>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

/// What a chart shows.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Panels {
    /// Demand, and how much of it was admitted.
    Traffic,
    /// The same with the limit, where that is one rate for all the traffic.
    AgainstLimit,
    /// The same, and below it the fullest bucket against its limit.
    WithUse,
}

/// A chart, and what it takes to find the point under the pointer.
#[derive(Serialize)]
pub(crate) struct Chart {
    svg: String,
    panels: Panels,
    /// The pixels at which time begins and ends.
    left: u32,
    right: u32,
    /// Those times, in seconds since the Unix epoch.
    from: u64,
    to: u64,
}

impl Chart {
    /// Draws `points`, which are in order of time, in about `width` by `height` pixels.
    pub(crate) fn draw(
        points: &[Point],
        range: Range,
        panels: Panels,
        (width, height): (u16, u16),
    ) -> Self {
        let (width, height) =
            (u32::from(width).clamp(200, 4000), u32::from(height).clamp(120, 1000));
        let (first, to) =
            (points.first().map_or(0, |it| it.at), points.last().map_or(0, |it| it.at));
        let span = match range {
            Range::Minutes => (to - first).max(SPAN_MIN),
            _ => range.seconds(),
        };
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
        Timeline::new(points, to, span)
            .draw(area, panels)
            .expect("writing to a string cannot fail");
        Self { svg, panels, left: LEFT, right: width - RIGHT, from: to.saturating_sub(span), to }
    }
}

/// Points on an axis that runs up to now, at zero.
struct Timeline<'a> {
    points: &'a [Point],
    now: u64,
    /// The axis's length and unit.
    length: f64,
    unit_seconds: f64,
    unit: &'static str,
}

impl<'a> Timeline<'a> {
    fn new(points: &'a [Point], now: u64, span: u64) -> Self {
        let (unit_seconds, unit) = match span {
            ..180 => (1.0, "s"),
            180..=3600 => (60.0, "min"),
            _ => (3600.0, "h"),
        };
        Self { points, now, length: span as f64 / unit_seconds, unit_seconds, unit }
    }

    fn line(&self, value: impl Fn(&Point) -> f64) -> Vec<(f64, f64)> {
        let ago = |point: &Point| (self.now - point.at) as f64 / self.unit_seconds;
        self.points.iter().map(|point| (-ago(point), value(point))).collect()
    }

    fn draw(&self, area: Area<'_>, panels: Panels) -> Drawn {
        if panels == Panels::WithUse {
            let (upper, lower) = area.split_vertically(area.dim_in_pixel().1 / 2);
            self.draw_traffic(&upper, panels)?;
            self.draw_use(&lower)?;
        } else {
            self.draw_traffic(&area, panels)?;
        }
        area.present()
    }

    fn draw_traffic(&self, area: &Area<'_>, panels: Panels) -> Drawn {
        let demanded = self.line(|point| point.demanded.into());
        let issued = self.line(|point| point.issued.into());
        let mut limit = self.line(|point| point.limit.map_or(f64::NAN, f64::from));
        limit.retain(|(_, limit)| panels == Panels::AgainstLimit && limit.is_finite());
        let top = demanded.iter().chain(&limit).fold(1.0, |top, &(_, value)| value.max(top));
        let mut plot = self.axes(area, top, panels != Panels::WithUse, short)?;
        band(&mut plot, &demanded, &issued, REFUSED)?;
        band(&mut plot, &issued, &self.line(|_| 0.0), ISSUED)?;
        if let Some(&(_, first)) = limit.first() {
            limit.insert(0, (-self.length, first));
        }
        dashed(&mut plot, limit)
    }

    fn draw_use(&self, area: &Area<'_>) -> Drawn {
        let used = self.line(|point| f64::from(point.used).min(USE_SHOWN_MAX));
        let top = used.iter().fold(1.0, |top, &(_, value)| value.max(top));
        let mut plot = self.axes(area, top, true, |share| format!("{:.0}%", share * 100.0))?;
        band(&mut plot, &used, &self.line(|_| 0.0), USE)?;
        dashed(&mut plot, vec![(-self.length, 1.0), (0.0, 1.0)])
    }

    fn axes<'s, 'b>(
        &self,
        area: &'b Area<'s>,
        top: f64,
        shows_time: bool,
        label: fn(&f64) -> String,
    ) -> Drawn<Plot<'s, 'b>> {
        let mut plot = ChartBuilder::on(area)
            .margin_top(8)
            .margin_right(RIGHT)
            .margin_bottom(if shows_time { 0 } else { 8 })
            .y_label_area_size(LEFT)
            .x_label_area_size(if shows_time { BOTTOM } else { 0 })
            .build_cartesian_2d(-self.length..0.0, 0.0..top * 1.1)?;
        let (width, height) = area.dim_in_pixel();
        let time = |&at: &f64| match -at {
            ..0.001 => "now".to_owned(),
            ago => format!("−{} {}", short(&ago), self.unit),
        };
        plot.configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .x_labels((width as usize / 80).clamp(4, 7))
            .y_labels((height as usize / 32).clamp(3, 6))
            .x_label_formatter(&time)
            .y_label_formatter(&label)
            .label_style(("sans-serif", 13).into_font().color(&LABEL))
            .bold_line_style(GRID)
            .axis_style(TRANSPARENT)
            .set_all_tick_mark_size(3)
            .draw()?;
        Ok(plot)
    }
}

/// A line along `upper`, tinted down to `lower`.
fn band(
    plot: &mut Plot<'_, '_>,
    upper: &[(f64, f64)],
    lower: &[(f64, f64)],
    colour: RGBColor,
) -> Drawn {
    if upper != lower || colour != REFUSED {
        let outline: Vec<_> = upper.iter().chain(lower.iter().rev()).copied().collect();
        plot.draw_series([Polygon::new(outline, colour.mix(0.14))])?;
        plot.draw_series(LineSeries::new(upper.iter().copied(), colour.stroke_width(2)))?;
    }
    Ok(())
}

/// The limit's line, which the style sheet dashes.
fn dashed(plot: &mut Plot<'_, '_>, limit: Vec<(f64, f64)>) -> Drawn {
    plot.draw_series(LineSeries::new(limit, LIMIT)).map(drop)
}

/// A number in few characters, such as `0.5`, `250` or `1.5k`.
fn short(&value: &f64) -> String {
    let units = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (size, unit) = units.into_iter().find(|&(size, _)| value >= size).unwrap_or((1.0, ""));
    format!("{}{unit}", (value / size * 100.0).round() / 100.0)
}
