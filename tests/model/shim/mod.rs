//! The parts of `std` and `parking_lot` that the checker must see.

pub mod locks;
pub mod sync;
pub mod thread;
pub mod time;

/// The checker's threads all run on one of the system's, so they need locals of their own.
macro_rules! thread_local {
    (static $name:ident: Cell<bool> = const { $value:expr };) => {
        static $name: crate::thread::LocalFlag = {
            shuttle::thread_local!(static KEY: Cell<bool> = $value);
            crate::thread::LocalFlag(&KEY)
        };
    };
    // `error.rs` has these, for a panic hook that is never set here.
    ($($others:tt)*) => { real_std::thread_local!($($others)*); };
}
