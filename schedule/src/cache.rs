//! Keeps compiled plans, so that a repeated call builds and compiles nothing.
//!
//! A hit is one hash look-up and allocates nothing. Eviction only drops the cache's own reference,
//! so requests in flight keep their plans.

use std::hash::Hash;
use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Plan;

/// Plans by a key of the caller's choice, at most [`CAPACITY`](Self::CAPACITY) of them.
#[derive(Debug)]
pub struct PlanCache<K> {
    places: FxHashMap<K, usize>,
    entries: Vec<Entry<K>>,
    /// The next candidate for eviction, going round `entries`.
    hand: usize,
}

#[derive(Debug)]
struct Entry<K> {
    key: K,
    plan: Arc<Plan>,
    /// Whether it was used since the hand last passed.
    used: bool,
}

impl<K> Default for PlanCache<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> PlanCache<K> {
    /// The most plans that a cache holds. One more evicts a plan that has not been used lately.
    pub const CAPACITY: usize = 256;

    /// An empty cache.
    pub fn new() -> Self {
        Self { places: FxHashMap::default(), entries: Vec::new(), hand: 0 }
    }
}

impl<K: Hash + Eq + Clone> PlanCache<K> {
    /// The plan for `key`, from `make` if there is none yet. Errors are not remembered.
    #[inline]
    pub fn get_or_try_insert_with<E>(
        &mut self,
        key: &K,
        make: impl FnOnce() -> Result<Plan, E>,
    ) -> Result<&Arc<Plan>, E> {
        let place = match self.places.get(key) {
            Some(&place) => {
                self.entries[place].used = true;
                place
            }
            None => self.insert(key, make()?),
        };
        Ok(&self.entries[place].plan)
    }

    #[cold]
    fn insert(&mut self, key: &K, plan: Plan) -> usize {
        let entry = Entry { key: key.clone(), plan: Arc::new(plan), used: false };
        let place = if self.entries.len() < Self::CAPACITY {
            self.entries.push(entry);
            self.entries.len() - 1
        } else {
            let place = self.victim();
            self.places.remove(&mem::replace(&mut self.entries[place], entry).key);
            place
        };
        self.places.insert(key.clone(), place);
        place
    }

    fn victim(&mut self) -> usize {
        loop {
            let place = self.hand;
            self.hand = (place + 1) % Self::CAPACITY;
            if !mem::take(&mut self.entries[place].used) {
                return place;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, Collective, Placement, Shape, compile};

    fn get(cache: &mut PlanCache<usize>, ranks: usize) -> Arc<Plan> {
        let schedule = Builder::build(Shape::new(Collective::Barrier, ranks, 0), |_| {});
        let make = || compile(&schedule, Placement::Apart);
        Arc::clone(cache.get_or_try_insert_with(&ranks, make).unwrap())
    }

    #[test]
    fn a_failure_is_not_remembered_and_a_hit_makes_nothing() {
        let mut cache = PlanCache::new();
        assert_eq!(cache.get_or_try_insert_with(&1, || Err("no")), Err("no"));
        assert!(cache.entries.is_empty());
        let plan = get(&mut cache, 1);
        assert!(Arc::ptr_eq(&plan, cache.get_or_try_insert_with(&1, || Err("no")).unwrap()));
    }

    #[test]
    fn a_full_cache_stays_bounded_and_keeps_the_plan_in_use() {
        let mut cache = PlanCache::new();
        let hot = get(&mut cache, 1);
        for ranks in 2..4 * PlanCache::<usize>::CAPACITY {
            assert_eq!(get(&mut cache, ranks).shape.ranks, ranks);
            assert!(Arc::ptr_eq(&hot, &get(&mut cache, 1)));
        }
        assert_eq!([cache.entries.len(), cache.places.len()], [PlanCache::<usize>::CAPACITY; 2]);
    }
}
