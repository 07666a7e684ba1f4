//! Which PMUs a name means: `imc` is `uncore_imc_0`, `uncore_imc_1` and so on.

use glob::Pattern;

use crate::host::Pmu;

/// A PMU's name without the number of its instance.
fn family(name: &str) -> &str {
    // Two hexadecimal digits are as likely to be a word, as in `cpum_cf`.
    let is_address =
        |suffix: &str| suffix.len() >= 3 && suffix.chars().all(|c| c.is_ascii_hexdigit());
    match name.rsplit_once('_') {
        Some((family, suffix)) if is_address(suffix) => family,
        _ => {
            let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
            stem.strip_suffix('_').unwrap_or(stem)
        }
    }
}

/// What to call `pmu` together with its other instances, if it has any.
pub(super) fn common_name<'a>(pmus: &[Pmu], pmu: &'a Pmu) -> &'a str {
    let common = family(&pmu.name);
    let instances = pmus.iter().filter(|other| family(&other.name) == common).count();
    if instances > 1 && !pmu.is_core() { common } else { &pmu.name }
}

/// The PMU called exactly `pattern`, or else all that it matches as a family or a glob.
pub(super) fn select<'a>(pmus: &'a [Pmu], pattern: &str) -> Vec<&'a Pmu> {
    if let Some(exact) = pmus.iter().find(|pmu| pmu.name == pattern) {
        return vec![exact];
    }
    let Ok(glob) = Pattern::new(pattern) else { return Vec::new() };
    let matches = |name: &String| {
        let short = name.strip_prefix("uncore_").unwrap_or(name);
        [name, family(name), short, family(short)].iter().any(|name| glob.matches(name))
    };
    pmus.iter().filter(|pmu| matches(&pmu.name) || pmu.second_name.iter().any(matches)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_instance_number_is_dropped() {
        for (name, expected) in [
            ("uncore_imc_12", "uncore_imc"),
            ("uncore_imc_free_running_0", "uncore_imc_free_running"),
            ("imx8_ddr0", "imx8_ddr"),
            ("mrvl_ddr_pmu_87e1b0000000", "mrvl_ddr_pmu"),
            ("cpum_cf", "cpum_cf"),
            ("cpu_core", "cpu_core"),
        ] {
            assert_eq!(family(name), expected);
        }
    }
}
