//! Schemas that let the API server refuse a bad value, by field and with the cause.

use schemars::{Schema, SchemaGenerator, json_schema};

const AMOUNT: &str = "^([0-9]{1,9}|(100|[0-9]{1,2})%)$";
const DURATION: &str = "^([0-9]{1,6}(ms|s|m|h|d)){1,5}$";

/// A CEL rule here would be over the cost limit inside `steps`, so this uses a plain pattern.
pub fn amount(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": AMOUNT,
        "minimum": 0,
        "maximum": i32::MAX,
    })
}

pub fn duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": DURATION})
}

pub fn deadline(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "pattern": DURATION,
        "maxLength": 40,
        "x-kubernetes-validations": [{"rule": "self.matches('[1-9]')", "message": "must be above zero"}],
    })
}
