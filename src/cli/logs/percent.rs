//! Parses the flags that take a percentage.

/// Parses a percentage such as `1%`. The sign is required, since a bare number could be a fraction.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').or((text == "0").then_some(text));
    let percent = number.and_then(|number| number.trim().parse().ok());
    percent
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or_else(|| "write a percentage with its sign, like 1% or 0.5%".to_owned())
}
