//! What rules cost: matching among many, reloading under load, and a change's way to ten nodes.

mod changes;
mod matching;

fn main() -> anyhow::Result<()> {
    let wanted = std::env::args().nth(1);
    let runs = |part: &str| wanted.as_deref().is_none_or(|wanted| wanted == part);
    if runs("matching") {
        matching::among_many()?;
    }
    if runs("reloads") {
        changes::reloads_under_load()?;
    }
    if runs("spread") {
        changes::spread()?;
    }
    if runs("tables") {
        changes::tables()?;
    }
    Ok(())
}
