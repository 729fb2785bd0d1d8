//! Priorities, and a queue that serves the highest first.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

/// First in, first out within each priority.
pub struct PriorityQueue<T>([VecDeque<T>; 3]);

impl<T> Default for PriorityQueue<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> PriorityQueue<T> {
    pub fn push(&mut self, priority: Priority, item: T) {
        self.0[priority as usize].push_back(item);
    }

    pub fn peek(&self) -> Option<&T> {
        self.0.iter().find_map(VecDeque::front)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.0.iter_mut().find_map(VecDeque::pop_front)
    }
}
