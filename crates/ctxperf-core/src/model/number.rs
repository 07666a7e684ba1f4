//! Numbers as people read them, in tables and in notes.

/// A duration to three significant digits, such as `12.3 us`.
pub fn duration_text(nanoseconds: u64) -> String {
    if nanoseconds < 1000 {
        return format!("{nanoseconds} ns");
    }
    let (mut value, mut unit) = (nanoseconds as f64 / 1e3, "us");
    for larger in ["ms", "s"] {
        if value >= 999.5 {
            (value, unit) = (value / 1e3, larger);
        }
    }
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{} {unit}", grouped(&format!("{value:.decimals$}")))
}

/// Puts thousands separators in a decimal number.
pub fn grouped(number: &str) -> String {
    let mut text = number.to_owned();
    let first_digit = usize::from(number.starts_with('-'));
    let mut position = number.find('.').unwrap_or(number.len());
    while position > first_digit + 3 {
        position -= 3;
        text.insert(position, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits_across_units() {
        let durations = [0, 999, 1000, 9_996, 999_499, 999_500, 12_345_678, 86_400_000_000_000];
        assert_eq!(
            durations.map(duration_text),
            ["0 ns", "999 ns", "1.00 us", "10.0 us", "999 us", "1.00 ms", "12.3 ms", "86,400 s"]
        );
    }
}
