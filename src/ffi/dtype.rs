//! Element types.

use super::arguments::{Constants, constants};
use crate::layout::Dtype;

/// No element type is named, so the data matches every type. kvlift never converts elements: it
/// refuses a transfer if both sides name their type and the types differ.
pub const KVLIFT_DTYPE_UNNAMED: i32 = 0;
pub const KVLIFT_DTYPE_F32: i32 = 1;
pub const KVLIFT_DTYPE_F16: i32 = 2;
pub const KVLIFT_DTYPE_BF16: i32 = 3;
pub const KVLIFT_DTYPE_F8_E4M3: i32 = 4;
pub const KVLIFT_DTYPE_F8_E5M2: i32 = 5;
pub const KVLIFT_DTYPE_F8_E8M0: i32 = 6;
/// Two elements in each byte. Where a field gives the bytes of an element, give 1, and count the
/// elements in pairs.
pub const KVLIFT_DTYPE_F4_E2M1: i32 = 7;
pub const KVLIFT_DTYPE_I8: i32 = 8;
pub const KVLIFT_DTYPE_U8: i32 = 9;

pub(super) const DTYPES: Constants<Dtype> = constants! {
    KVLIFT_DTYPE_UNNAMED => Dtype::Unnamed,
    KVLIFT_DTYPE_F32 => Dtype::F32,
    KVLIFT_DTYPE_F16 => Dtype::F16,
    KVLIFT_DTYPE_BF16 => Dtype::Bf16,
    KVLIFT_DTYPE_F8_E4M3 => Dtype::F8E4m3,
    KVLIFT_DTYPE_F8_E5M2 => Dtype::F8E5m2,
    KVLIFT_DTYPE_F8_E8M0 => Dtype::F8E8m0,
    KVLIFT_DTYPE_F4_E2M1 => Dtype::F4E2m1,
    KVLIFT_DTYPE_I8 => Dtype::I8,
    KVLIFT_DTYPE_U8 => Dtype::U8,
};
