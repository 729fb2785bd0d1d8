//! What must hold for any bytes given to each parser. `fuzz/` runs these under libFuzzer too.

#[path = "../../src/bin/kvlift/model/hugging_face.rs"]
#[expect(dead_code)]
mod hugging_face;
#[path = "../../src/bin/kvlift/replay/trace.rs"]
#[expect(dead_code)]
mod trace;

use kvlift::ffi::*;
use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

/// Says whether the input was accepted, and panics on a fault.
pub type Target = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, Target); 4] =
    [("layout", layout), ("metadata", metadata), ("trace", trace), ("model", model)];

/// Stands in for the command's, which needs the rest of it.
pub struct Model {
    name: &'static str,
    layers: u32,
    roles: u32,
    heads: u32,
    head_size: u32,
}

fn last_error() -> String {
    // SAFETY: the library always gives a string.
    unsafe { CStr::from_ptr(kvlift_last_error()) }.to_string_lossy().into_owned()
}

/// Gives the layout to `check`, and returns its JSON.
fn reprint(json: &CStr, check: impl FnOnce(*const kvlift_layout)) -> Option<CString> {
    let (mut layout, mut printed) = (null_mut(), null_mut());
    // SAFETY: every pointer comes from a reference or the library, and each is released once.
    unsafe {
        let status = kvlift_layout_from_json(json.as_ptr(), &mut layout);
        if status != KVLIFT_OK {
            assert_eq!(status, KVLIFT_ERR_BAD_FORMAT, "{}", last_error());
            return None;
        }
        check(layout);
        assert_eq!(kvlift_layout_to_json(layout, &mut printed), KVLIFT_OK);
        let text = CStr::from_ptr(printed).to_owned();
        kvlift_string_release(printed);
        kvlift_layout_release(layout);
        Some(text)
    }
}

/// Each plane ends within its allocation, and in a small layout no byte has two owners.
fn check_planes(layout: *const kvlift_layout) {
    let (mut info, mut owned, mut bytes) = (kvlift_layout_info::default(), HashSet::new(), 0);
    // SAFETY: the layout is live.
    assert_eq!(unsafe { kvlift_layout_get_info(layout, &mut info) }, KVLIFT_OK);
    for index in 0..info.num_layers * info.num_roles {
        // SAFETY: the layout is live, and zero is valid for every field of a plane.
        let (plane, size) = unsafe {
            let (mut plane, mut size): (kvlift_plane, _) = (std::mem::zeroed(), 0);
            assert_eq!(
                kvlift_layout_get_plane(
                    layout,
                    index / info.num_roles,
                    index % info.num_roles,
                    &mut plane
                ),
                KVLIFT_OK
            );
            assert_eq!(
                kvlift_layout_get_allocation_size(layout, plane.allocation, &mut size),
                KVLIFT_OK
            );
            (plane, size as u128)
        };
        let counts = [info.num_blocks, info.page_size / plane.tokens_per_cell, info.num_heads]
            .map(u128::from);
        let (strides, cell) = (
            [plane.block_stride, plane.token_stride, plane.head_stride].map(u128::from),
            u128::from(plane.cell_bytes),
        );
        let start = |number: u128| {
            let places = [number, number / counts[0], number / counts[0] / counts[1]];
            u128::from(plane.offset)
                + (0..3).map(|axis| places[axis] % counts[axis] * strides[axis]).sum::<u128>()
        };
        let cells: u128 = counts.iter().product();
        assert!(start(cells - 1) + cell <= size, "plane {index} leaves its allocation");
        bytes += cells * cell;
        if bytes <= 4096 {
            let mut all = (0..cells).flat_map(|number| start(number)..start(number) + cell);
            assert!(
                all.all(|byte| owned.insert((plane.allocation, byte))),
                "plane {index} overlaps"
            );
        }
    }
}

fn layout(input: &[u8]) -> bool {
    let Some(printed) = CString::new(input).ok().and_then(|json| reprint(&json, check_planes))
    else {
        return false;
    };
    assert_eq!(reprint(&printed, drop).as_ref(), Some(&printed));
    true
}

/// The input is the body, and gets a sound envelope. The context has no NIXL, so nothing connects.
fn metadata(body: &[u8]) -> bool {
    let mut bytes =
        [b"kvliftPM", &1u32.to_le_bytes()[..], &(body.len() as u64).to_le_bytes(), body].concat();
    bytes.extend(*blake3::hash(&bytes).as_bytes());
    thread_local! {
        static CONTEXT: *mut kvlift_context = {
            let mut context = null_mut();
            // SAFETY: the output is a local.
            assert_eq!(unsafe { kvlift_context_new(null(), &mut context) }, KVLIFT_OK);
            context
        };
    }
    // SAFETY: the context is never released, and the rest is borrowed.
    let status = CONTEXT.with(|context| unsafe {
        kvlift_peer_import(*context, bytes.as_ptr().cast(), bytes.len(), &mut null_mut())
    });
    assert!(
        matches!(
            status,
            KVLIFT_ERR_NIXL_UNAVAILABLE | KVLIFT_ERR_BAD_FORMAT | KVLIFT_ERR_OUT_OF_RANGE
        ),
        "{status}: {}",
        last_error()
    );
    status == KVLIFT_ERR_NIXL_UNAVAILABLE
}

fn trace(input: &[u8]) -> bool {
    let Ok(requests) = trace::parse(input, usize::MAX) else { return false };
    let clean: String = requests.iter().map(|ids| format!("{{\"hash_ids\": {ids:?}}}\n")).collect();
    assert_eq!(trace::parse(clean.as_bytes(), usize::MAX).ok(), Some(requests));
    true
}

fn model(input: &[u8]) -> bool {
    let Some(model) =
        str::from_utf8(input).ok().and_then(|text| hugging_face::parse(text, "it").ok())
    else {
        return false;
    };
    // The command multiplies these in 32 bits, and then the two by a block's tokens in 64.
    let sizes = [
        model.layers.checked_mul(model.roles * model.heads),
        model.heads.checked_mul(2 * model.head_size),
    ];
    assert!(sizes.iter().all(|size| size.is_some_and(|size| size > 0)) && model.name == "it");
    true
}
