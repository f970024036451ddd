//! The program and the libraries that are loaded, apart from this one.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;

use libc::{Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_iterate_phdr, dl_phdr_info};
use rondel_transport::process::base_of;

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_STRSZ: usize = 10;
const STB_WEAK: u8 = 2;
const SHN_UNDEF: u16 = 0;

/// `Elf64_Rela`: a place, a symbol with a kind, and an addend.
type Relocation = [usize; 3];

pub fn page_bytes() -> usize {
    // SAFETY: it only answers a question.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// An object, while the loader keeps it from being unloaded.
struct Object<'a>(&'a dl_phdr_info);

impl Object<'_> {
    /// Empty for the program.
    fn path(&self) -> &CStr {
        // SAFETY: the loader gives every object a name.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = std::ops::Range<usize>> {
        // SAFETY: the loader gives that many headers.
        let headers =
            unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.0.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        })
    }

    fn holds(&self, address: usize) -> bool {
        self.segments(PT_LOAD).any(|segment| segment.contains(&address))
    }

    /// The value of an entry of its dynamic section.
    fn dynamic(&self, tag: usize) -> Option<usize> {
        let dynamic = self.segments(PT_DYNAMIC).next()?;
        let entries = dynamic.len() / size_of::<[usize; 2]>();
        // SAFETY: that segment is mapped, and holds pairs of a tag and a value.
        let entries =
            unsafe { std::slice::from_raw_parts(dynamic.start as *const [usize; 2], entries) };
        entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The table that an entry of its dynamic section points to.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let table = self.dynamic(tag)?;
        // The loader leaves the address relative where the section is read-only.
        let relocated = table.wrapping_add(self.0.dlpi_addr as usize);
        [table, relocated].into_iter().find(|&it| self.holds(it)).map(|it| it as *const T)
    }

    /// The names of the symbols that it defines or needs, each ending in a NUL.
    fn names(&self) -> Option<&[u8]> {
        // SAFETY: the table is mapped, and has that size.
        Some(unsafe { std::slice::from_raw_parts(self.table(DT_STRTAB)?, self.dynamic(DT_STRSZ)?) })
    }

    /// Where it keeps the addresses of the symbols that it can do without.
    fn weak_references(&self) -> Option<impl Iterator<Item = Reference>> {
        let (names, symbols) = (self.names()?, self.table::<Elf64_Sym>(DT_SYMTAB)?);
        let len = self.dynamic(DT_RELASZ)? / size_of::<Relocation>();
        // SAFETY: the table is mapped, and has that size.
        let relocations: &[Relocation] =
            unsafe { std::slice::from_raw_parts(self.table(DT_RELA)?, len) };
        Some(relocations.iter().filter_map(move |&[offset, info, _]| {
            // SAFETY: the upper half of `info` is the index of a symbol.
            let symbol = unsafe { &*symbols.add(info >> 32) };
            if symbol.st_info >> 4 != STB_WEAK || symbol.st_shndx != SHN_UNDEF {
                return None;
            }
            let name = CStr::from_bytes_until_nul(names.get(symbol.st_name as usize..)?).ok()?;
            let place = offset.wrapping_add(self.0.dlpi_addr as usize);
            // The loader protects only the pages that end within the segment.
            let page_bytes = page_bytes();
            let is_read_only = self.segments(PT_GNU_RELRO).any(|it| {
                (it.start / page_bytes..it.end / page_bytes).contains(&(place / page_bytes))
            });
            Some(Reference { name: name.to_owned(), place: place as *mut usize, is_read_only })
        }))
    }
}

/// Where an object keeps the address of another's symbol.
pub struct Reference {
    pub name: CString,
    pub place: *mut usize,
    pub is_read_only: bool,
}

/// `visit` runs under the loader's lock, so it must not call the loader.
fn for_each_other(mut visit: &mut dyn FnMut(Object)) {
    unsafe extern "C" fn step(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object, and the pointer that it was given below.
        let (object, visit) =
            unsafe { (Object(&*object), &mut *visit.cast::<&mut dyn FnMut(Object)>()) };
        if !object.holds((step as *const ()).addr()) {
            visit(object);
        }
        0
    }
    // SAFETY: `visit` outlives the call.
    unsafe { dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// The wanted symbols that the wanted files define or need, each after its file's name.
pub fn symbols_named(
    wants_file: impl Fn(&str) -> bool,
    wants_symbol: impl Fn(&[u8]) -> bool,
) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for_each_other(&mut |object| {
        let path = object.path().to_string_lossy();
        let file = path.rsplit('/').next().filter(|it| !it.is_empty()).unwrap_or("the program");
        if wants_file(file) {
            let names = object.names().unwrap_or_default().split(|&byte| byte == 0);
            let names = names.filter(|name| wants_symbol(name)).map(String::from_utf8_lossy);
            found.extend(names.map(|name| (file.to_owned(), name.into_owned())));
        }
    });
    found
}

/// The weak references to `MPI_` names that the loader has bound to this library.
pub fn weak_references_to_this() -> Vec<Reference> {
    let mut found = Vec::new();
    for_each_other(&mut |object| {
        let references = object.weak_references().into_iter().flatten();
        let references = references.filter(|it| it.name.to_bytes().starts_with(b"MPI_"));
        // SAFETY: the place of a relocation is mapped.
        found.extend(references.map(|it| (unsafe { it.place.read_unaligned() }, it)));
    });
    let this = base_of((for_each_other as *const ()).addr());
    found.into_iter().filter(|it| base_of(it.0) == this).map(|it| it.1).collect()
}

/// What `name` would be without this library, even in one loaded out of the global scope.
pub fn find_in_others(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }).or_else(|| {
        let mut paths = Vec::new();
        for_each_other(&mut |object| paths.push(object.path().to_owned()));
        // SAFETY: `RTLD_NOLOAD` runs no library's code, and the handle is closed once.
        paths.iter().filter(|path| !path.is_empty()).find_map(|path| unsafe {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
            let library = NonNull::new(libc::dlopen(path.as_ptr(), flags))?.as_ptr();
            let address = libc::dlsym(library, name.as_ptr());
            libc::dlclose(library);
            NonNull::new(address)
        })
    })
}
