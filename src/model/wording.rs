//! Rewords serde's errors, which name Rust's types. `cli/mod.rs` also includes this file by its path, so it must
//! not import from the rest of the crate.

/// Replaces the type after serde's last "expected" by what a user would call it.
pub(crate) fn without_type_names(error: &str) -> String {
    let Some((found, expected)) = error.rsplit_once(", expected ") else { return error.into() };
    let expected = match expected.trim_end() {
        "u8" | "u16" | "u32" | "u64" | "usize" | "i32" | "i64"
            if found.contains("invalid value") =>
        {
            "a whole number in the allowed range"
        }
        "u8" | "u16" | "u32" | "u64" | "usize" | "i32" | "i64" => "a whole number",
        "f32" | "f64" | "a JSON number" => "a number",
        "a sequence" => "a list",
        "a map" => "an object (in TOML, a table)",
        "variant identifier" | "string or map" | "path string" | "unit variant" => "a string",
        it if it.starts_with("internally tagged enum") => "an object with a `kind`",
        it if it.starts_with("enum ") => "a string",
        it if it.contains("struct ") => "an object (in TOML, a table)",
        it => it,
    };
    let renames = [
        ("type: sequence", "type: list"),
        ("type: map", "type: object"),
        ("type: unit value", "type: null"),
        ("unknown variant", "unknown value"),
    ];
    let found =
        renames.iter().fold(found.to_owned(), |text, (old, new)| text.replacen(old, new, 1));
    format!("{found}, expected {expected}")
}
