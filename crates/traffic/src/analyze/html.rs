//! An analysis as one page that loads nothing and runs nothing. `maud` escapes every value.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{self, Bar, Scale};
use super::tables::step_words;
use super::{Analysis, Callers, Point, Timeline};
use crate::text::{Table, counted, escaped, grouped, moment};

impl Analysis {
    /// A self-contained page with charts.
    pub fn to_html(&self) -> String {
        let reading = self.reading.to_string();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Traffic report · sluicegate" }
                    style { (PreEscaped(include_str!("report.css"))) }
                }
                body { main {
                    h1 { "Traffic report" }
                    p.quiet { (self.headline()) }
                    @for line in reading.lines() { p.warning { (line) } }
                    (self.figures())
                    section { h2 { "Volume" } (timeline_charts(&self.timeline)) (table(&self.volume_table())) }
                    @if !self.apis.is_empty() { section { h2 { (self.apis_title()) } (table(&self.api_table())) } }
                    @for callers in &self.callers {
                        section {
                            h2 { (callers.title()) }
                            (crowd_chart(callers))
                            (table(&callers.peak_table()))
                            (table(&callers.heaviest_table(self.requests)))
                            @if let Some(odd) = callers.out_of_character_table() { (table(&odd)) }
                        }
                    }
                    @if let Some(rules) = &self.suggested_rules {
                        section { h2 { "Suggested rules" } pre tabindex="0" { (rules) } }
                    }
                } }
            }
        };
        page.into_string()
    }

    fn figures(&self) -> Markup {
        let figure =
            |name: &str, value: u64| html! { div { dt { (name) } dd { (grouped(value)) } } };
        html! {
            dl {
                (figure("Requests", self.requests))
                (figure("Busiest second", self.per_second.max))
                (figure("Busiest minute", self.per_minute.max))
                @for callers in &self.callers {
                    (figure(&format!("Callers by {}", escaped(callers.attribute.as_bytes())), callers.distinct))
                }
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        .scroll tabindex="0" { table {
            thead { tr {
                @for (column, heading) in table.headings.iter().enumerate() {
                    th.number[table.is_number(column)] scope="col" { (heading) }
                }
            } }
            tbody { @for row in &table.rows { tr {
                @for (column, cell) in row.iter().enumerate() {
                    td.number[table.is_number(column)] data-heading=(table.headings[column]) { (cell) }
                }
            } } }
        } }
    }
}

fn timeline_charts(timeline: &Timeline) -> Markup {
    let step = step_words(timeline.step_seconds);
    let format = match timeline.step_seconds {
        ..60 => "%T",
        60..900 => "%R",
        900..86_400 => "%b %-d %R",
        _ => "%F",
    };
    let series = |caption: String, value: fn(&Point) -> u64| {
        let bar = |point: &Point| Bar {
            label: jiff::Timestamp::from(point.time).strftime(format).to_string(),
            value: value(point),
            detail: format!("{}: {}", moment(point.time), counted(value(point), "request")),
            stands_out: false,
        };
        chart::bars(&caption, &timeline.points.iter().map(bar).collect::<Vec<_>>(), Scale::Linear)
    };
    html! {
        (series(format!("Requests in each {step} (UTC)"), |point| point.requests))
        @if timeline.step_seconds > 1 {
            (series(format!("Requests in the busiest second of each {step}"), |point| point.peak_per_second))
        }
    }
}

/// Callers by their busiest minute, in bands that double.
fn crowd_chart(callers: &Callers) -> Markup {
    let mut bands = BTreeMap::<u32, u64>::new();
    for (peak, count) in callers.minute_peaks.iter() {
        *bands.entry(peak.ilog2()).or_default() += count;
    }
    let bar = |band: u32| {
        let (low, high, value) =
            (1 << band, (2 << band) - 1, bands.get(&band).copied().unwrap_or(0));
        let label = if low == high {
            grouped(low)
        } else {
            format!("{}–{}", grouped(low), grouped(high))
        };
        let detail = format!("{label} a minute: {}", counted(value, "caller"));
        Bar { label, value, detail, stands_out: low > callers.ordinary_per_minute }
    };
    let bars: Vec<Bar> = (0..=callers.peak_per_minute.max.max(1).ilog2()).map(bar).collect();
    let ordinary = grouped(callers.ordinary_per_minute);
    let caption = format!(
        "Callers by the requests in their busiest minute; 99% of ordinary ones stay within {ordinary}"
    );
    chart::bars(&caption, &bars, Scale::Logarithmic)
}
