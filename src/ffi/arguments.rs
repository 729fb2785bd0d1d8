//! How pointers, handles, strings, timeouts, constants and sized structs cross the ABI.

use crate::error::{Error, Result, bail, catch_panic};
use crate::sys::fork;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::time::Duration;

/// A timeout that never expires.
pub const KVLIFT_FOREVER: u64 = u64::MAX;

pub(super) fn timeout(nanoseconds: u64) -> Duration {
    if nanoseconds == KVLIFT_FOREVER { Duration::MAX } else { Duration::from_nanos(nanoseconds) }
}

/// For a field in which 0 stands for a default.
pub(super) fn optional_timeout(nanoseconds: u64) -> Option<Duration> {
    if nanoseconds == 0 { None } else { Some(timeout(nanoseconds)) }
}

fn check_pointer<T>(pointer: *const T, name: &str) -> Result<NonNull<T>> {
    let Some(checked) = NonNull::new(pointer.cast_mut()) else {
        bail!(InvalidArgument, "{name} is NULL")
    };
    if !pointer.is_aligned() {
        bail!(
            InvalidArgument,
            "{name} is {pointer:p}, but must be aligned to {} bytes",
            align_of::<T>()
        );
    }
    Ok(checked)
}

/// `pointer` is NULL, or valid for the length of the export's call.
pub(super) unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    let pointer = check_pointer(pointer, name)?;
    // SAFETY: it is not NULL, so the caller vouches for it.
    Ok(unsafe { pointer.as_ref() })
}

/// As `borrow`, for `count` items; an empty array may be NULL.
pub(super) unsafe fn borrow_array<'a, T>(
    pointer: *const T,
    count: usize,
    name: &str,
) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    let pointer = check_pointer(pointer, name)?;
    // SAFETY: it is not NULL, so the caller vouches for it.
    Ok(unsafe { std::slice::from_raw_parts(pointer.as_ptr(), count) })
}

/// As `borrow_array`, but NULL gives `None`.
pub(super) unsafe fn borrow_optional_array<'a, T>(
    pointer: *const T,
    count: usize,
    name: &str,
) -> Result<Option<&'a [T]>> {
    if pointer.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller's contract is this call's.
    Ok(Some(unsafe { borrow_array(pointer, count, name) }?))
}

/// As `borrow`, for a path that ends in a NUL.
pub(super) unsafe fn borrow_path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: it is not NULL, so the caller vouches for it.
    let text = unsafe { CStr::from_ptr(check_pointer(pointer, name)?.as_ptr()) };
    Ok(Path::new(OsStr::from_bytes(text.to_bytes())))
}

/// As `borrow`, for a string that ends in a NUL.
pub(super) unsafe fn borrow_text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: it is not NULL, so the caller vouches for it.
    let text = unsafe { CStr::from_ptr(check_pointer(pointer, name)?.as_ptr()) };
    text.to_str().map_err(|error| Error::BadFormat(format!("{name} is not UTF-8: {error}")))
}

/// An output that was checked before any work was done, and is written only on success.
pub(super) struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// `pointer` is NULL, or writable for the length of the export's call.
    pub(super) unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        check_pointer(pointer, name).map(Self)
    }

    /// As `new`, for an output that the caller may do without.
    pub(super) unsafe fn optional(pointer: *mut T, name: &str) -> Result<Option<Self>> {
        if pointer.is_null() {
            return Ok(None);
        }
        Ok(Some(Self(check_pointer(pointer, name)?)))
    }

    pub(super) fn write(self, value: T) -> Result<()> {
        // SAFETY: `new`'s caller vouched for the pointer.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

impl<T> Out<*mut T> {
    /// Hands out a new handle, which `release` takes back.
    pub(super) fn give(self, handle: T) -> Result<()> {
        self.write(Box::into_raw(Box::new(handle)))
    }
}

impl Out<*mut c_char> {
    /// Hands out a string, which `kvlift_string_release` takes back.
    pub(super) fn give_text(self, text: String) -> Result<()> {
        self.write(c_string(&text).into_raw())
    }
}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// `handle` is NULL, or came from `give` and is not used again.
pub(super) unsafe fn release<T>(handle: *mut T) {
    if !handle.is_null() && fork::check().is_ok() {
        // There is no status to return a panic in, but it must not cross the ABI.
        let _ = catch_panic(|| {
            // SAFETY: the caller vouches for the handle.
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}

/// A struct that may grow in later releases.
///
/// # Safety
/// It starts with `struct_size: u32`, has no padding, and is valid with any bytes in it.
pub(super) unsafe trait Extensible: Sized {
    /// The C macro that initialises it.
    const INIT: &str;
}

/// Implements `Extensible`, and a `Default` equal to the C macro. A test checks for padding.
macro_rules! extensible {
    ($name:ident, $init:literal) => {
        // SAFETY: each such struct is `repr(C)`, and holds only integers and nullable pointers.
        unsafe impl $crate::ffi::arguments::Extensible for $name {
            const INIT: &str = $init;
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: zero is valid for every field.
                Self { struct_size: size_of::<Self>() as u32, ..unsafe { std::mem::zeroed() } }
            }
        }
    };
}
pub(super) use extensible;

const MAX_STRUCT_SIZE: usize = 4096;

/// `pointer` is NULL, or points to at least its `struct_size` field.
unsafe fn declared_size<T: Extensible>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: the caller vouches for the first field.
    let size = *unsafe { borrow(pointer.cast::<u32>(), name) }? as usize;
    // Any other size could cut a pointer in half.
    let alignment = align_of::<T>();
    if !(alignment..=MAX_STRUCT_SIZE).contains(&size) || !size.is_multiple_of(alignment) {
        let init = T::INIT;
        bail!(
            InvalidArgument,
            "{name}.struct_size is {size}, but must be a multiple of {alignment} from {alignment} to {MAX_STRUCT_SIZE}: start from {init}"
        );
    }
    Ok(size)
}

/// Reads a struct that the caller may have compiled against an older or a newer header. `pointer`
/// is NULL, or has `struct_size` readable bytes.
pub(super) unsafe fn read_struct<T: Extensible>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: the caller vouches for the bytes that the struct declares.
    let bytes =
        unsafe { std::slice::from_raw_parts(pointer.cast::<u8>(), declared_size(pointer, name)?) };
    let (known, newer) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if let Some(offset) = newer.iter().position(|byte| *byte != 0) {
        let size = known.len();
        let offset = size + offset;
        bail!(
            Unsupported,
            "{name} sets a field at byte {offset}, but this kvlift knows only the first {size}"
        );
    }
    // SAFETY: an `Extensible` is valid with any bytes, and `known` is no longer than it.
    unsafe {
        let mut value: T = std::mem::zeroed();
        ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len());
        Ok(value)
    }
}

/// As `read_struct`, but NULL gives the defaults.
pub(super) unsafe fn read_options<T: Extensible + Default>(
    pointer: *const T,
    name: &str,
) -> Result<T> {
    // SAFETY: the caller's contract is this call's.
    if pointer.is_null() { Ok(T::default()) } else { unsafe { read_struct(pointer, name) } }
}

/// An `Out` for a struct from an older or a newer header. Fields that the caller's struct lacks are
/// left out, and fields that ours lacks are zeroed.
pub(super) struct OutStruct<T> {
    pointer: *mut T,
    /// The caller's `struct_size`.
    size: usize,
}

impl<T: Extensible> OutStruct<T> {
    /// `pointer` is NULL, or has `struct_size` writable bytes for the length of the export's call.
    pub(super) unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        // SAFETY: the caller's contract covers this call's.
        let size = unsafe { declared_size(pointer, name) }?;
        Ok(Self { pointer, size })
    }

    /// Leaves the caller's `struct_size` as it is.
    pub(super) fn write(self, value: T) -> Result<()> {
        let source = (&raw const value).cast::<u8>();
        let target = self.pointer.cast::<u8>();
        let skipped = size_of::<u32>();
        let known = self.size.min(size_of::<T>());
        // SAFETY: `new`'s caller vouched for `size` bytes, and an `Extensible` has no padding.
        unsafe {
            ptr::copy_nonoverlapping(source.add(skipped), target.add(skipped), known - skipped);
            ptr::write_bytes(target.add(known), 0, self.size - known);
        }
        Ok(())
    }
}

/// The C constants that stand for the values of an enum.
pub(super) struct Constants<T: 'static>(pub(super) &'static [Constant<T>]);

pub(super) struct Constant<T> {
    pub(super) number: i32,
    pub(super) name: &'static str,
    pub(super) value: T,
}

macro_rules! constants {
    ($($constant:ident => $value:expr),+ $(,)?) => {
        $crate::ffi::arguments::Constants(&[$($crate::ffi::arguments::Constant {
            number: $constant,
            name: stringify!($constant),
            value: $value,
        }),+])
    };
}
pub(super) use constants;

impl<T: Copy + PartialEq> Constants<T> {
    pub(super) fn parse(&self, number: i32, name: &str) -> Result<T> {
        for constant in self.0 {
            if constant.number == number {
                return Ok(constant.value);
            }
        }
        let mut message = format!("{name} is {number}, but must be one of");
        for constant in self.0 {
            let _ = write!(message, " {} ({})", constant.name, constant.number);
        }
        Err(Error::InvalidArgument(message))
    }

    pub(super) fn number(&self, value: T) -> i32 {
        let constant = self.0.iter().find(|constant| constant.value == value);
        constant.expect("every value has a constant").number
    }
}

/// Refuses a field that is kept for a later release, so that it can be given a meaning then.
pub(super) fn check_reserved(value: u32, name: &str) -> Result<()> {
    if value != 0 {
        bail!(Unsupported, "{name}.reserved is {value}, but must be 0");
    }
    Ok(())
}
