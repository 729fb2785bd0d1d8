//! Block ids in device memory, where a runtime's kernels leave them.

use crate::api::IdLists;
use crate::baseline::{DeviceBytes, Driver};
use crate::ends::Ends;
use anyhow::Result;

pub struct DeviceIds<'a> {
    driver: &'a Driver,
    lists: Ends<DeviceBytes>,
    count: usize,
}

impl<'a> DeviceIds<'a> {
    pub fn new(driver: &'a Driver, ids: Ends<&[u32]>) -> Result<Self> {
        assert_eq!(ids.src.len(), ids.dst.len(), "the ids are pairs");
        let lists = Ends::try_from_fn(|end| DeviceBytes::new(driver, ids[end], 1))?;
        Ok(Self { driver, lists, count: ids.src.len() })
    }

    /// Puts as many other ids at the same addresses, and waits until they are there.
    pub fn replace(&self, ids: Ends<&[u32]>) -> Result<()> {
        assert_eq!([ids.src.len(), ids.dst.len()], [self.count; 2], "the ids are as many");
        self.lists.src.fill_with(self.driver, ids.src)?;
        self.lists.dst.fill_with(self.driver, ids.dst)
    }

    pub fn lists(&self) -> IdLists {
        IdLists { addresses: self.lists.as_ref().map(|list| list.address), count: self.count }
    }
}
