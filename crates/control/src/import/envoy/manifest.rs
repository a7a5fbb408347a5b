//! Finds the service's files: as they are, or inside the ConfigMaps of a Kubernetes manifest.

use sluicegate_core::rules::error::Place;
use sluicegate_core::rules::yaml::{self, Node};

use super::config::{self, Config};
use crate::import::{File, ImportError};

/// Each configuration in `file`, with the name that messages give it.
pub fn configs(file: &File<'_>) -> Result<Vec<(String, Config)>, ImportError> {
    let documents = yaml::parse_all(file.text).map_err(|error| file.error(error))?;
    if !documents.iter().any(|document| document.get("kind").is_some()) {
        return Ok(vec![read(file)?]);
    }
    // `kubectl get` wraps several objects in a list.
    let objects = documents.iter().flat_map(|it| it.get("items").unwrap_or(it).one_or_many());
    let maps = objects.filter(|object| text(object, "kind") == Some("ConfigMap"));
    let mut configs = Vec::new();
    for map in maps {
        let name =
            map.get("metadata").and_then(|metadata| text(metadata, "name")).unwrap_or("ConfigMap");
        for entry in map.get("data").and_then(|data| data.map().ok()).unwrap_or_default() {
            if let Some(text) = entry.node.text().ok().filter(|text| is_config(text)) {
                configs.push(read(&File {
                    name: &format!("{}: {name}/{}", file.name, entry.name),
                    text,
                })?);
            }
        }
    }
    if configs.is_empty() {
        return Err(file
            .error("a Kubernetes manifest, but no ConfigMap in it holds a file with a `domain`"));
    }
    Ok(configs)
}

fn read(file: &File<'_>) -> Result<(String, Config), ImportError> {
    let config = yaml::parse(file.text).and_then(|document| {
        config::read(&document.ok_or_else(|| Place::START.error("the file is empty"))?)
    });
    Ok((file.name.to_owned(), config.map_err(|error| file.error(error))?))
}

fn text<'n>(parent: &'n Node, key: &str) -> Option<&'n str> {
    parent.get(key)?.text().ok()
}

/// A manifest may hold other programs' files too. One that is broken but looks like the service's
/// counts, so that it is refused and not skipped.
fn is_config(text: &str) -> bool {
    const KEYS: [&str; 2] = ["domain", "descriptors"];
    match yaml::parse(text) {
        Ok(document) => document.is_some_and(|it| KEYS.iter().any(|key| it.get(key).is_some())),
        Err(_) => {
            text.lines().any(|line| KEYS.contains(&line.split(':').next().unwrap_or_default()))
        }
    }
}
