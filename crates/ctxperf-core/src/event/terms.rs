//! What stands between the slashes of `pmu/event=0x3c,edge/`.

use ctxperf_kernel::perf_event::{Attr, Rate};

use super::error::suggest;
use super::format::Field;
use super::generic::is_model_specific;
use super::{EventError, Generic};
use crate::host::{Alias, Pmu};

/// `name` or `name=value`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Term<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
}

pub(super) fn parse(list: &str) -> Result<Vec<Term<'_>>, String> {
    if list.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut quoted = false;
    let items = list.split(|letter| {
        quoted ^= letter == '\'';
        letter == ',' && !quoted
    });
    items
        .map(|item| {
            let (name, value) = item.split_once('=').map_or((item, None), |(n, v)| (n, Some(v)));
            let term = Term { name: name.trim(), value: value.map(str::trim) };
            if term.name.is_empty() || term.value == Some("") {
                return Err(format!("`{item}` is no term; write NAME or NAME=VALUE"));
            }
            Ok(term)
        })
        .collect()
}

/// Removes `name=` from `terms`, and returns its value.
pub(super) fn take_label<'a>(terms: &mut Vec<Term<'a>>) -> Result<Option<&'a str>, String> {
    let Some(term) = terms.extract_if(.., |term| term.name == "name").last() else {
        return Ok(None);
    };
    let label = term.value.map(|label| label.trim_matches('\'')).filter(|label| !label.is_empty());
    label.map(Some).ok_or_else(|| "`name` needs a value, as in name=loads".to_owned())
}

/// Removes `period=` and `freq=` from `terms`, and returns the last one's rate.
pub(super) fn take_rate(terms: &mut Vec<Term<'_>>) -> Result<Option<Rate>, String> {
    let is_rate = |term: &mut Term<'_>| matches!(term.name, "period" | "freq");
    let Some(Term { name, value }) = terms.extract_if(.., is_rate).last() else { return Ok(None) };
    let rate = if name == "freq" { Rate::Frequency } else { Rate::Period };
    let value = value.and_then(number).filter(|value| (1..=i64::MAX as u64).contains(value));
    value.map(|value| Some(rate(value))).ok_or_else(|| format!("`{name}` takes a number above 0"))
}

/// Reads a decimal number, or a hexadecimal one after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Reads `r1a8` or `r0x1a8`.
pub(super) fn raw_code(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

/// What a term list means to one PMU.
#[derive(Debug)]
pub(super) struct Meaning {
    pub attr: Attr,
    pub alias: Option<Alias>,
    /// The generic event that the list names and leaves unchanged.
    pub generic: Option<Generic>,
}

/// Encodes `terms` for `pmu`. They override the alias that one of them may name.
pub(super) fn encode(pmu: &Pmu, terms: &[Term<'_>], event: &str) -> Result<Meaning, EventError> {
    let generic = match terms {
        [Term { name, value: None }] if pmu.is_core() => Generic::named(name),
        _ => None,
    };
    let generic = generic.filter(|generic| !generic.is_software());
    let mut attr = Attr::new(pmu.number, 0);
    let (mut alias, mut settings) = (None, Vec::new());
    for &term in terms {
        let name = match term {
            Term { name, value: None } if field(pmu, name)?.is_none() => Some(name),
            Term { name: "event", value: Some(name) } if number(name).is_none() => Some(name),
            _ => None,
        };
        match (name.map(|name| pmu.alias(name)).transpose()?.flatten(), name.and_then(raw_code)) {
            (Some(_), _) if alias.is_some() => {
                return Err(EventError::invalid(event, "it names two events; write them apart"));
            }
            (Some(found), _) => alias = Some(found),
            (None, Some(code)) => attr.config[0] = code,
            (None, None) => settings.push(term),
        }
    }
    if let (Some(Generic { kind, config }), None) = (generic, &alias) {
        return Ok(Meaning { attr: Attr::new(kind, config), alias, generic });
    }

    let preset = parse(alias.as_ref().map_or("", |alias| &alias.terms))
        .map_err(|problem| EventError::unavailable(event, format!("in sysfs, {problem}")))?;
    let is_set = |name| settings.iter().any(|term: &Term<'_>| term.name == name);
    let (blanks, preset): (Vec<_>, Vec<_>) =
        preset.iter().partition(|term| term.value == Some("?"));
    let missing = blanks.iter().filter(|term: &&&Term<'_>| !is_set(term.name));
    let missing: Vec<_> = missing.map(|term| format!("{}=N", term.name)).collect();
    if !missing.is_empty() {
        let problem = format!("it needs more terms; add {}", missing.join(","));
        return Err(EventError::invalid(event, problem));
    }
    for term in preset.into_iter().chain(&settings) {
        store(pmu, *term, &mut attr, event)?;
    }
    Ok(Meaning { attr, alias, generic })
}

fn field(pmu: &Pmu, name: &str) -> Result<Option<Field>, EventError> {
    Ok(pmu.format(name)?.or_else(|| Field::whole(name)))
}

fn store(pmu: &Pmu, term: Term<'_>, attr: &mut Attr, event: &str) -> Result<(), EventError> {
    let Term { name, value } = term;
    let wrong = |problem| EventError::invalid(event, problem);
    let Some(field) = field(pmu, name)? else {
        if pmu.is_core() && is_model_specific(name) {
            let reason = "it is not on this CPU; `ctxperf list` shows what is";
            return Err(EventError::unavailable(event, reason));
        }
        let terms = [pmu.term_names(), vec!["config".to_owned(), "name".to_owned()]].concat();
        let otherwise =
            format!("its terms are {}, and `ctxperf list` shows its events", terms.join(", "));
        let cure = suggest(name, terms.into_iter().chain(pmu.alias_names()), &otherwise);
        return Err(wrong(format!("{} has no event or term `{name}`; {cure}", pmu.name)));
    };
    let value = value.map_or(Some(1), number).filter(|value| *value <= field.max());
    let too_large = || wrong(format!("`{name}` takes a number from 0 to {:#x}", field.max()));
    field.store(value.ok_or_else(too_large)?, &mut attr.config);
    Ok(())
}
