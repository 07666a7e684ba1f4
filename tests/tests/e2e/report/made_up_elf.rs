//! Programs that no compiler would make: 64-bit, little-endian, and loaded at their offsets.

const PROGBITS: u32 = 1;
const SYMTAB: u32 = 2;
const STRTAB: u32 = 3;
const COMPRESSED: u64 = 0x800;
const ZSTD: u64 = 2;

/// Where each of their symbols is.
pub const CODE: u64 = 0x40;

/// One with so many `symbols`, which all have the first of `names`, and with further sections,
/// each a name, flags and content.
pub fn program(symbols: usize, names: &[u8], others: &[(&str, u64, &[u8])]) -> Vec<u8> {
    let symbol = words(&[0x0001_0012 << 32, CODE, 16]);
    let table = symbol.repeat(symbols);
    let mut sections = vec![(".strtab", STRTAB, 0, names), (".symtab", SYMTAB, 0, &table)];
    sections.extend(others.iter().map(|&(name, flags, content)| (name, PROGBITS, flags, content)));
    let titles: String = sections.iter().map(|it| format!("{}\0", it.0)).collect();
    sections.push(("", STRTAB, 0, titles.as_bytes()));

    let (mut file, mut headers, mut title) = (vec![0; 120], vec![0; 64], 0);
    for &(name, kind, flags, content) in &sections {
        let (offset, size) = (file.len() as u64, content.len() as u64);
        headers.extend(words(&[u64::from(kind) << 32 | title, flags, 0, offset, size, 1, 1, 24]));
        file.extend(content);
        title += name.len() as u64 + 1;
    }
    let last = sections.len() as u64;
    let counts = last << 48 | (last + 1) << 32 | 64 << 16 | 1;
    let header = [0x01_0102_464c_457f, 0, 1 << 32 | 62 << 16 | 2, 0, 64, file.len() as u64];
    let sizes = [56 << 48 | 64 << 32, counts];
    let segment = [5 << 32 | 1, 0, 0, 0, 0x1000, 0x1000, 1];
    file[..120].copy_from_slice(&words(&[&header[..], &sizes, &segment].concat()));
    [file, headers].concat()
}

/// One whose `function` has so many called `inlined` within one another.
pub fn with_inlines(depth: usize) -> Vec<u8> {
    let (kinds, info) = inlines(depth);
    program(1, b"function\0", &[(".debug_abbrev", 0, &kinds), (".debug_info", 0, &info)])
}

/// The same for one call, with a compressed section that ends in `pieces` times `zeros` bytes.
pub fn with_padded_inline(pieces: usize, zeros: usize) -> Vec<u8> {
    let (kinds, info) = inlines(1);
    let packed = |plain: &[u8]| zstd::encode_all(plain, 1).unwrap();
    let header = words(&[ZSTD, (kinds.len() + pieces * zeros) as u64, 1]);
    let kinds = [header, packed(&kinds), packed(&vec![0; zeros]).repeat(pieces)].concat();
    program(1, b"function\0", &[(".debug_abbrev", COMPRESSED, &kinds), (".debug_info", 0, &info)])
}

/// The content of `.debug_abbrev` and of `.debug_info`.
fn inlines(depth: usize) -> (Vec<u8>, Vec<u8>) {
    // A unit, a function and an inlined one. Each has children, an address, a length and a name.
    let kinds = [(1, 0x11), (2, 0x2e), (3, 0x1d)];
    let kinds = kinds.map(|(code, tag)| [code, tag, 1, 0x11, 0x01, 0x12, 0x0b, 0x03, 0x08, 0, 0]);
    let entry = |code: u8| [&[code][..], &CODE.to_le_bytes(), &[16], b"inlined\0"].concat();
    let version_4 = vec![4, 0, 0, 0, 0, 0, 8];
    let unit = [version_4, entry(1), entry(2), entry(3).repeat(depth), vec![0; depth + 2]].concat();
    let info = [&(unit.len() as u32).to_le_bytes()[..], &unit].concat();
    ([kinds.as_flattened(), &[0]].concat(), info)
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().copied().flat_map(u64::to_le_bytes).collect()
}
