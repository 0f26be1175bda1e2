//! A pod template at rest.

use std::sync::Arc;

use serde_json::Value;

/// It is kept as JSON text, which takes a tenth of the memory of a tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Arc<str>);

impl Template {
    pub fn new(template: &Value) -> Self {
        Self(template.to_string().into())
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn value(&self) -> Value {
        // Only the default is not JSON.
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}
