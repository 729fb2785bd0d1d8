//! The two ends of a copy.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::ops::Index;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Src,
    Dst,
}

impl End {
    pub fn other(self) -> Self {
        match self {
            Self::Src => Self::Dst,
            Self::Dst => Self::Src,
        }
    }
}

/// A value for the source, and one for the destination.
#[derive(Clone, Copy)]
pub struct Ends<T> {
    pub src: T,
    pub dst: T,
}

impl<T> Ends<T> {
    pub fn from_fn(mut make: impl FnMut(End) -> T) -> Self {
        Self { src: make(End::Src), dst: make(End::Dst) }
    }

    pub fn try_from_fn(mut make: impl FnMut(End) -> Result<T>) -> Result<Self> {
        Ok(Self { src: make(End::Src)?, dst: make(End::Dst)? })
    }

    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Ends<U> {
        Ends { src: convert(self.src), dst: convert(self.dst) }
    }

    pub fn as_ref(&self) -> Ends<&T> {
        Ends { src: &self.src, dst: &self.dst }
    }
}

impl<T> Index<End> for Ends<T> {
    type Output = T;

    fn index(&self, end: End) -> &T {
        match end {
            End::Src => &self.src,
            End::Dst => &self.dst,
        }
    }
}
