//! The program and the libraries that are loaded, as the loader's tables show them.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use libc::{Elf64_Phdr, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};

const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STB_WEAK: u8 = 2;
const SHN_UNDEF: u16 = 0;

/// `Elf64_Rela`: a place, a symbol with a kind, and an addend.
type Relocation = [usize; 3];

/// A program or a library, which stays loaded for `'a`.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    path: &'a CStr,
    base: usize,
    headers: &'a [Elf64_Phdr],
}

/// A function that an object defines or needs, whose name begins with `MPI_` or `PMPI_`.
pub struct Symbol<'a> {
    pub name: &'a CStr,
    /// Where it lies, if the object defines it.
    pub address: Option<usize>,
    pub is_weak: bool,
    entry: *const Elf64_Sym,
}

/// Gives `visit` all objects, in the order in which they were loaded. None is unloaded meanwhile, and
/// it must not call the loader.
pub fn with_objects<R>(visit: impl FnOnce(&[Object]) -> R) -> R {
    let (mut visit, mut result) = (Some(visit), None);
    // The outer walk only holds the loader's lock.
    walk(&mut |_| {
        let mut objects = Vec::new();
        walk(&mut |info| {
            // SAFETY: the loader gives every object a name, and that many headers.
            objects.push(unsafe {
                let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                let base = info.dlpi_addr as usize;
                Object { path: CStr::from_ptr(info.dlpi_name), base, headers }
            });
            true
        });
        result = visit.take().map(|visit| visit(&objects));
        false
    });
    result.expect("the program is loaded")
}

/// Goes through the objects for as long as `visit` says so.
fn walk(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn step(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object, and the pointer that it was given below.
        c_int::from(!unsafe { (*visit.cast::<Visit>())(&*object) })
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

impl<'a> Object<'a> {
    /// Empty for the program.
    pub fn path(self) -> &'a CStr {
        self.path
    }

    /// Its segments of one kind, each with its flags.
    fn segments(self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    pub fn holds(self, address: usize) -> bool {
        self.segments(PT_LOAD).any(|segment| segment.0.contains(&address))
    }

    pub fn is_this_library(self) -> bool {
        self.holds((walk as *const ()).addr())
    }

    /// The value of an entry of its dynamic section.
    fn dynamic(self, tag: usize) -> Option<usize> {
        let (dynamic, _) = self.segments(PT_DYNAMIC).next()?;
        let entries = dynamic.len() / size_of::<[usize; 2]>();
        // SAFETY: that segment is mapped, and holds pairs of a tag and a value.
        let entries =
            unsafe { std::slice::from_raw_parts(dynamic.start as *const [usize; 2], entries) };
        entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1])
    }

    /// The table that an entry of its dynamic section points to.
    fn table<T>(self, tag: usize) -> Option<*const T> {
        let table = self.dynamic(tag)?;
        // The loader leaves the address relative where the section is read-only.
        let relocated = table.wrapping_add(self.base);
        [table, relocated].into_iter().find(|&it| self.holds(it)).map(|it| it as *const T)
    }

    /// Only a hash table tells.
    fn number_of_symbols(self) -> Option<usize> {
        // SAFETY: both tables are mapped, and are read as ELF lays them out.
        unsafe {
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                return Some(*self.table::<u32>(DT_HASH)?.add(1) as usize);
            };
            let [buckets, first, filter_words] = [0, 1, 2].map(|it| *table.add(it) as usize);
            let start = table.add(4 + 2 * filter_words);
            let last_chain = *std::slice::from_raw_parts(start, buckets).iter().max()? as usize;
            let ends_chain = |index: &usize| *start.add(buckets + index - first) & 1 == 1;
            Some(if last_chain < first { first } else { (last_chain..).find(ends_chain)? + 1 })
        }
    }

    /// What finds the symbol with an index, if that is one of MPI's.
    fn symbol_table(self) -> Option<impl Fn(usize) -> Option<Symbol<'a>> + Copy> {
        let (names, symbols) = (self.table(DT_STRTAB)?, self.table::<Elf64_Sym>(DT_SYMTAB)?);
        Some(move |index| {
            // SAFETY: the indices come from the object's own tables, and its names end in a NUL.
            let (entry, symbol, name) = unsafe {
                let symbol = symbols.add(index).read();
                let name = CStr::from_ptr(<*const _>::add(names, symbol.st_name as usize));
                (symbols.add(index), symbol, name)
            };
            let is_defined = symbol.st_shndx != SHN_UNDEF;
            let address = is_defined.then(|| self.base.wrapping_add(symbol.st_value as usize));
            let symbol = Symbol { name, address, is_weak: symbol.st_info >> 4 == STB_WEAK, entry };
            symbol.function().starts_with(b"MPI_").then_some(symbol)
        })
    }

    pub fn symbols(self) -> impl Iterator<Item = Symbol<'a>> {
        let table = self.symbol_table().zip(self.number_of_symbols());
        table.into_iter().flat_map(|(symbol_at, len)| (0..len).filter_map(symbol_at))
    }

    /// The places where it keeps the addresses of such symbols.
    pub fn references(self) -> impl Iterator<Item = (*mut usize, Symbol<'a>)> {
        let symbol_at = self.symbol_table();
        let tables = [[DT_RELA, DT_RELASZ], [DT_JMPREL, DT_PLTRELSZ]].into_iter();
        let tables = tables.filter_map(move |[table, bytes]| {
            let len = self.dynamic(bytes)? / size_of::<Relocation>();
            // SAFETY: the table is mapped, and has that size.
            Some(unsafe { std::slice::from_raw_parts::<Relocation>(self.table(table)?, len) })
        });
        tables.flatten().filter(|it| it[1] >> 32 != 0).filter_map(move |&[offset, info, _]| {
            Some((offset.wrapping_add(self.base) as *mut usize, symbol_at?(info >> 32)?))
        })
    }

    /// The words of its static variables.
    pub fn variables(self) -> impl Iterator<Item = *mut usize> {
        const WORD: usize = size_of::<usize>();
        let writable = self.segments(PT_LOAD).filter(|it| it.1 & libc::PF_W != 0);
        let words = writable.flat_map(|(it, _)| it.start.div_ceil(WORD)..it.end / WORD);
        words.map(|word| (word * WORD) as *mut usize)
    }

    /// Has the loader find `symbol`, which this object defines, at `address` from now on.
    ///
    /// # Safety
    /// A function with the same meaning lies there.
    pub unsafe fn redefine(self, symbol: &Symbol, address: usize) -> rustix::io::Result<()> {
        // SAFETY: the caller's promise, and the entry is this object's.
        unsafe {
            let value = (&raw const (*symbol.entry).st_value).cast_mut();
            self.write(value.cast(), address.wrapping_sub(self.base))
        }
    }

    /// Changes a word of this object, even a read-only one.
    ///
    /// # Safety
    /// The object can work with that value there.
    pub unsafe fn write(self, place: *mut usize, value: usize) -> rustix::io::Result<()> {
        // SAFETY: it only reads a value. rustix would also look at the vDSO, which valgrind has unmapped.
        let (address, page_bytes) =
            (place.addr(), unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
        let page = address / page_bytes;
        let flags = self.segments(PT_LOAD).find(|it| it.0.contains(&address)).map_or(0, |it| it.1);
        // The loader protects only the pages that end within that segment.
        let mut sealed = self.segments(PT_GNU_RELRO).map(|it| it.0);
        let is_sealed =
            sealed.any(|it| (it.start / page_bytes..it.end / page_bytes).contains(&page));
        let mut rights = MprotectFlags::READ;
        rights.set(MprotectFlags::EXEC, flags & libc::PF_X != 0);
        let protect = |rights| match flags & libc::PF_W != 0 && !is_sealed {
            true => Ok(()),
            // SAFETY: the page loses no right that it had.
            false => unsafe { mprotect((page * page_bytes) as *mut c_void, page_bytes, rights) },
        };
        protect(rights | MprotectFlags::WRITE)?;
        // SAFETY: the caller's promise.
        unsafe { place.write_unaligned(value) };
        protect(rights)
    }
}

impl<'a> Symbol<'a> {
    /// Its name without the `P` of the profiling interface.
    pub fn function(&self) -> &'a [u8] {
        let name = self.name.to_bytes();
        name.strip_prefix(b"P").unwrap_or(name)
    }

    pub fn is_shifted(&self) -> bool {
        self.name.to_bytes().starts_with(b"P")
    }
}
