//! Functions by an ELF file's symbol table.

use std::cmp::Reverse;
use std::sync::Arc;

use elf::abi;
use elf::endian::AnyEndian;
use elf::parse::ParseAt;
use elf::symbol::{Symbol, SymbolTable};

use super::demangle::{LONGEST_NAME, demangled};
use super::image::{Elf, Image, text_at};
use super::spans::Spans;

/// A table of symbols, with their names.
pub(super) struct Symbols<'a> {
    pub table: SymbolTable<'a, AnyEndian>,
    names: &'a [u8],
}

/// Of the symbols that cover an address, the greatest by these fields in turn names it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    has_size: bool,
    start: u64,
    is_strong: bool,
    is_global: bool,
    underscores: Reverse<usize>,
    length: usize,
    name: Reverse<&'a [u8]>,
}

/// The name at each address, from the full table or else that of exported symbols.
pub(super) fn names(image: &Image, addresses: &[Option<u64>]) -> Vec<Option<Arc<str>>> {
    let mut spans = Spans::new(addresses);
    image.elf().and_then(|elf| offer_symbols(&elf, &mut spans));
    spans.names(|candidate| demangled(candidate.name.0))
}

fn offer_symbols<'a>(elf: &Elf<'a>, spans: &mut Spans<Candidate<'a>>) -> Option<()> {
    let full = Symbols::of(elf, abi::SHT_SYMTAB);
    let is_full = full.is_some();
    let symbols = full.or_else(|| Symbols::of(elf, abi::SHT_DYNSYM))?;
    // On 32-bit Arm, the lowest bit tells the instruction set.
    let address_mask = !u64::from(elf.ehdr.e_machine == abi::EM_ARM);
    let mut offer = |symbol: &Symbol, start, end| {
        spans.offer(start..end, || Candidate::new(symbol, start, symbols.name_of(symbol)?));
    };

    let (mut bounds, mut sizeless) = (Vec::new(), Vec::new());
    for symbol in symbols.table.iter().filter(may_be_code) {
        let start = symbol.st_value & address_mask;
        let end = start.saturating_add(symbol.st_size);
        bounds.extend([start, end]);
        match symbol.st_size {
            // Among exported symbols alone, the next one may be many functions away.
            0 if is_full => sizeless.push((start, symbol)),
            _ => offer(&symbol, start, end),
        }
    }
    // Assembly often gives no size. Such a function ends at the next bound, or with its section.
    bounds.sort_unstable();
    for (start, symbol) in sizeless {
        let Ok(section) = elf.section_headers()?.get(symbol.st_shndx.into()) else { continue };
        if section.sh_flags & u64::from(abi::SHF_EXECINSTR) != 0 {
            let next = bounds.get(bounds.partition_point(|&it| it <= start));
            let section_end = section.sh_addr.saturating_add(section.sh_size);
            offer(&symbol, start, next.map_or(section_end, |&it| it.min(section_end)));
        }
    }
    Some(())
}

/// Local symbols without a type are labels within functions, or Arm's marks such as `$x`.
fn may_be_code(symbol: &Symbol) -> bool {
    let is_typed = matches!(symbol.st_symtype(), abi::STT_FUNC | abi::STT_GNU_IFUNC);
    let is_label = symbol.st_symtype() == abi::STT_NOTYPE && symbol.st_bind() != abi::STB_LOCAL;
    (is_typed || is_label) && ![abi::SHN_UNDEF, abi::SHN_ABS].contains(&symbol.st_shndx)
}

impl<'a> Symbols<'a> {
    /// The first section of this `kind`.
    pub(super) fn of(elf: &Elf<'a>, kind: u32) -> Option<Self> {
        let headers = elf.section_headers()?;
        let header = headers.iter().find(|it| it.sh_type == kind)?;
        Symbol::validate_entsize(elf.ehdr.class, usize::try_from(header.sh_entsize).ok()?).ok()?;
        let plain =
            |header| elf.section_data(&header).ok().filter(|it| it.1.is_none()).map(|it| it.0);
        Some(Self {
            table: SymbolTable::new(elf.ehdr.endianness, elf.ehdr.class, plain(header)?),
            names: plain(headers.get(header.sh_link as usize).ok()?)?,
        })
    }

    pub(super) fn name_of(&self, symbol: &Symbol) -> Option<&'a [u8]> {
        text_at(self.names, symbol.st_name, LONGEST_NAME)
    }
}

impl<'a> Candidate<'a> {
    fn new(symbol: &Symbol, start: u64, name: &'a [u8]) -> Option<Self> {
        // Versions, as in `memcpy@@GLIBC_2.14`, are in the names of the full table alone.
        let name = name.split(|&byte| byte == b'@').next().filter(|it| !it.is_empty())?;
        Some(Self {
            has_size: symbol.st_size > 0,
            start,
            is_strong: symbol.st_bind() != abi::STB_WEAK,
            is_global: symbol.st_bind() == abi::STB_GLOBAL,
            underscores: Reverse(name.iter().take_while(|&&byte| byte == b'_').count()),
            length: name.len(),
            name: Reverse(name),
        })
    }
}
