//! The names of Rust and C++ functions as their authors wrote them.

use std::fmt::{self, Write};
use std::sync::Arc;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::model::text_from_bytes;

/// Back references let a short symbol stand for a name of any length.
pub(super) const LONGEST_NAME: usize = 16 << 10;

/// Without Rust's hash or C++'s parameters. Any other symbol stays as it is.
pub(super) fn demangled(symbol: &[u8]) -> Arc<str> {
    let symbol = text_from_bytes(&symbol[..symbol.len().min(LONGEST_NAME)]);
    let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
    let name = is_mangled.then(|| rust(&symbol).or_else(|| cpp(&symbol))).flatten();
    name.unwrap_or(symbol).into()
}

fn rust(symbol: &str) -> Option<String> {
    let mut name = Bounded::default();
    write!(name, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok().map(|()| name.0)
}

fn cpp(symbol: &str) -> Option<String> {
    let mut name = Bounded::default();
    let options = DemangleOptions::new().no_params().no_return_type();
    Symbol::new(symbol).ok()?.structured_demangle(&mut name, &options).ok().map(|()| name.0)
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() <= LONGEST_NAME { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_gives_the_bare_name() {
        for (symbol, name) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write"),
            ("_RNvCs1234_5crate3run", "crate::run"),
            ("_ZN5space3BoxIiE4openEPKc", "space::Box<int>::open"),
            ("_Zebra", "_Zebra"),
            ("i", "i"),
        ] {
            assert_eq!(&*demangled(symbol.as_bytes()), name);
        }
    }
}
