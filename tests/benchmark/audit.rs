//! Reads the API server's audit log, which has every call but watches and those for leases.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::PathBuf,
};

use serde_json::Value;

#[derive(Debug)]
pub struct Call {
    /// The service account's name; `native` for Kubernetes' `StatefulSet` controller.
    pub by: String,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub is_dry_run: bool,
    pub code: u64,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !matches!(&*self.verb, "get" | "list")
    }
}

/// A place in the log.
pub struct Mark(PathBuf, u64);

impl Mark {
    pub fn at_end_of(log: PathBuf) -> Self {
        let length = log.metadata().unwrap().len();
        Self(log, length)
    }

    pub fn calls_since(&self, by: &str) -> Vec<Call> {
        let mut log = File::open(&self.0).unwrap();
        log.seek(SeekFrom::Start(self.1)).unwrap();
        // The first and the last line may be cut.
        let entries = BufReader::new(log)
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
        entries.map(|entry| call(&entry)).filter(|call| call.by == by).collect()
    }
}

fn call(entry: &Value) -> Call {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let by = if text(&entry["userAgent"]).ends_with("/statefulset-controller") {
        "native".into()
    } else {
        text(&entry["user"]["username"]).rsplit(':').next().unwrap().into()
    };
    Call {
        by,
        verb: text(&entry["verb"]),
        resource: text(&entry["objectRef"]["resource"]),
        namespace: text(&entry["objectRef"]["namespace"]),
        name: text(&entry["objectRef"]["name"]),
        is_dry_run: text(&entry["requestURI"]).contains("dryRun="),
        code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
    }
}
