//! The shared objects that are loaded, and the functions that they import.

use crate::error::{Result, bail};
use rustix::mm::{MprotectFlags, mprotect};
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

// Tags of the dynamic section, from <elf.h>.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

#[repr(C)]
struct DynamicEntry {
    tag: usize,
    value: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    /// The symbol's index is in the upper half.
    info: u64,
    addend: i64,
}

pub struct Object {
    pub path: PathBuf,
    base: usize,
    segments: Vec<libc::Elf64_Phdr>,
}

pub fn loaded() -> Vec<Object> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and the list that it was given below.
        unsafe {
            let info = &*info;
            (*list.cast::<Vec<Object>>()).push(Object {
                path: OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes()).into(),
                base: info.dlpi_addr as usize,
                segments: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).into(),
            });
        }
        0
    }
    let mut objects = Vec::<Object>::new();
    // SAFETY: `add` takes such a list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}

impl Object {
    pub fn is_named(&self, name: &str) -> bool {
        self.path.file_name().is_some_and(|own| own == name)
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.base + segment.p_vaddr as usize;
            start..start + segment.p_memsz as usize
        })
    }

    pub fn contains(&self, address: *mut c_void) -> bool {
        self.segments(libc::PT_LOAD).any(|segment| segment.contains(&address.addr()))
    }

    /// Makes this object, and no other, call `replacement` where it would call the function `name`.
    ///
    /// # Safety
    /// The object stays loaded, and `replacement` has that function's signature and contract.
    pub unsafe fn redirect(&self, name: &CStr, replacement: *const ()) -> Result<()> {
        // SAFETY: the caller keeps the object loaded.
        let slots = unsafe { self.slots_of(name) };
        if slots.is_empty() {
            bail!(Nixl, "{} does not import {name:?}, as UCX does", self.path.display());
        }
        let page_size = rustix::param::page_size();
        let page_of = |address: usize| address - address % page_size;
        for slot in slots {
            let mut read_only = self.segments(libc::PT_GNU_RELRO);
            let is_read_only =
                read_only.any(|range| (page_of(range.start)..page_of(range.end)).contains(&slot));
            let page = page_of(slot) as *mut c_void;
            // SAFETY: the slot is an aligned word of the object's, and its page ends as it was.
            unsafe {
                if is_read_only
                    && let Err(error) =
                        mprotect(page, 1, MprotectFlags::READ | MprotectFlags::WRITE)
                {
                    bail!(
                        System,
                        "could not redirect {name:?} in {}: {error}",
                        self.path.display()
                    );
                }
                AtomicUsize::from_ptr(slot as *mut _).store(replacement as usize, Ordering::SeqCst);
                if is_read_only {
                    let _ = mprotect(page, 1, MprotectFlags::READ);
                }
            }
        }
        Ok(())
    }

    /// The words where the loader puts that function's address.
    ///
    /// # Safety
    /// The object is still loaded.
    unsafe fn slots_of(&self, name: &CStr) -> Vec<usize> {
        let Some(dynamic) = self.segments(libc::PT_DYNAMIC).next() else { return Vec::new() };
        // SAFETY: the loader has used these same tables, which are mapped as long as the object is.
        unsafe {
            let entries = table::<DynamicEntry>(dynamic.start, dynamic.len());
            let value = |tag| {
                let mut used = entries.iter().take_while(|entry| entry.tag != 0);
                used.find(|entry| entry.tag == tag).map(|entry| entry.value)
            };
            // The loader has added the base, unless the section is read-only.
            let address =
                |tag| value(tag).map(|at| if at < self.base { at + self.base } else { at });
            let Some(names) = address(DT_STRTAB) else { return Vec::new() };
            let Some(symbols) = address(DT_SYMTAB) else { return Vec::new() };
            let mut slots = Vec::new();
            for (start_tag, size_tag) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
                let Some(start) = address(start_tag) else { continue };
                let Some(size) = value(size_tag) else { continue };
                for relocation in table::<Relocation>(start, size) {
                    let index = (relocation.info >> 32) as usize;
                    let symbol = &*(symbols as *const libc::Elf64_Sym).add(index);
                    if CStr::from_ptr((names as *const c_char).add(symbol.st_name as usize)) == name
                    {
                        slots.push(self.base + relocation.offset);
                    }
                }
            }
            slots
        }
    }
}

/// # Safety
/// Those bytes are such a table, and stay mapped.
unsafe fn table<'a, T>(start: usize, bytes: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    unsafe { std::slice::from_raw_parts(start as *const T, bytes / size_of::<T>()) }
}
