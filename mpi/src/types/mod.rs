//! The host's datatypes, and their translations.
//!
//! A handle may be freed unseen and used again. So a derived type is known by its handle only once
//! it has an attribute that tells of that. An attribute costs more than a short call, so until a
//! type has been used a few times, each call asks the host for its [`Recipe`] and knows it by that.

mod constructors;
mod predefined;
mod recipe;

use std::cell::OnceCell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rondel_schedule::{Basic, Datatype};
use rustc_hash::FxHashMap;

use crate::errors::Invalid;
use crate::host::{Handle, Host, OnDelete, SUCCESS, new_key, pmpi};
use crate::threads::{Counted, Guarded};
pub use predefined::Scalar;
use recipe::{Recipe, envelope};

/// A datatype of the host.
pub struct Type {
    pub datatype: Datatype,
    /// What all of its data is, if it is all of one predefined type.
    pub scalar: Option<Scalar>,
    /// The type that ranks must agree on if it is only moved.
    pub moved_as: Option<Basic>,
    pub size: usize,
    /// Whether any number of them is just that many times `size` bytes from the origin on.
    pub is_plain: bool,
    /// The length of its recipe and of those of its parts.
    words: usize,
}

impl Type {
    fn new(datatype: Datatype, scalar: Option<Scalar>, words: usize) -> Self {
        let size = datatype.size();
        let is_plain = size == 0
            || (datatype.is_dense()
                && datatype.true_bounds().start == 0
                && datatype.extent() == size as isize);
        let moved_as = scalar.and_then(Scalar::moved_as);
        Self { datatype, scalar, moved_as, size, is_plain, words }
    }

    pub fn is_predefined(&self) -> bool {
        self.words == 0
    }
}

pub type Found = Result<Counted<Type>, Invalid>;

/// What the host's description of a type comes to.
enum Reading {
    Known(Counted<Type>),
    New(Recipe),
}

/// Several times the number of predefined types.
const PLACES: usize = 512;
const USES_BEFORE_WATCHING: u8 = 4;
/// A longer recipe costs as much to read as an attribute does to set.
const SHORT_RECIPE_WORDS: usize = 64;

#[derive(Default)]
struct Derived {
    /// Those with the attribute.
    by_handle: FxHashMap<usize, Counted<Type>>,
    /// The latest short recipe at each place. Empty until one is kept.
    by_recipe: Vec<Option<(Recipe, Counted<Type>)>>,
}

pub struct Types {
    /// An open hash table that is never emptied, so that the usual types are found with no lock.
    predefined: [OnceLock<(usize, Counted<Type>)>; PLACES],
    derived: Guarded<Derived>,
    /// By the place of a handle with no attribute. A wrong count only costs time.
    uses: [AtomicU8; PLACES],
    keyval: c_int,
}

#[inline(always)]
fn place_of(id: usize) -> usize {
    id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - PLACES.ilog2())
}

impl Types {
    /// `on_free` calls [`forget`](Self::forget) with the attribute's value.
    pub fn new(on_free: OnDelete) -> Self {
        // SAFETY: the callbacks have MPI's signatures.
        let keyval =
            new_key(|copy, key| unsafe { pmpi!(Type_create_keyval(copy, on_free, key, 0usize)) });
        let (predefined, uses) = ([const { OnceLock::new() }; _], [const { AtomicU8::new(0) }; _]);
        Self { predefined, derived: Guarded::default(), uses, keyval }
    }

    /// What finds the types of one call.
    #[inline(always)]
    pub fn for_call<'a>(&'a self, host: &'a Host) -> CallTypes<'a> {
        CallTypes { host, types: self, first: OnceCell::new() }
    }

    #[inline(always)]
    fn with<R>(&self, visit: impl FnOnce(&mut Derived) -> R) -> R {
        // SAFETY: no visitor calls the host, nor does dropping a type.
        unsafe { self.derived.with(visit) }
    }

    pub fn forget(&self, id: usize) {
        self.with(|derived| derived.by_handle.remove(&id));
    }

    /// Notes that the next type with this handle will be a young one.
    pub fn reset_uses(&self, id: usize) {
        self.uses[place_of(id)].store(0, Relaxed);
    }

    /// A predefined type is known by its name, so it is translated while it still has that.
    pub fn prepare_to_rename(&self, host: &Host, id: usize) {
        let is_new = id != host.datatype_null && id != 0 && self.predefined(id).is_none();
        // SAFETY: MPI's rules.
        if is_new && unsafe { envelope(id) }.0 == host.named {
            let _ = self.translate(host, id);
        }
    }

    /// A predefined type, if it is in its first place.
    #[inline(always)]
    pub fn usual(&self, id: usize) -> Option<&Type> {
        self.predefined[place_of(id)].get().filter(|it| it.0 == id).map(|it| &*it.1)
    }

    /// The places of `predefined` at which to look for `id`, in order.
    fn places(&self, id: usize) -> impl Iterator<Item = &OnceLock<(usize, Counted<Type>)>> {
        (0..PLACES).map(move |step| &self.predefined[(place_of(id) + step) % PLACES])
    }

    #[inline(always)]
    fn predefined(&self, id: usize) -> Option<Counted<Type>> {
        self.places(id).map_while(OnceLock::get).find(|it| it.0 == id).map(|it| it.1.clone())
    }

    #[inline(always)]
    fn find(&self, host: &Host, id: usize) -> Found {
        if let Some(known) = self.with(|derived| derived.by_handle.get(&id).cloned()) {
            return Ok(known);
        }
        if id == host.datatype_null || id == 0 {
            return Err(Invalid::new(host.err_type, "a datatype is null"));
        }
        let (found, uses) = (self.translate(host, id)?, &self.uses[place_of(id)]);
        let before = uses.load(Relaxed);
        if before < USES_BEFORE_WATCHING && found.words <= SHORT_RECIPE_WORDS {
            uses.store(before + 1, Relaxed);
        } else if !found.is_predefined() {
            // SAFETY: the type is alive, and the attribute is this library's.
            if unsafe { pmpi!(Type_set_attr(id, self.keyval, id)) } == SUCCESS {
                self.with(|derived| derived.by_handle.insert(id, found.clone()));
            }
        }
        Ok(found)
    }

    #[inline(always)]
    fn recall(&self, recipe: &Recipe) -> Option<Counted<Type>> {
        self.with(|derived| {
            let (known, made) = derived.by_recipe.get(place_of(recipe.hash()))?.as_ref()?;
            known.is(recipe).then(|| made.clone())
        })
    }

    /// Translates the live type `id`.
    fn translate(&self, host: &Host, id: usize) -> Found {
        match self.read(host, id)? {
            Reading::Known(known) => Ok(known),
            Reading::New(recipe) => self.follow(host, id, recipe),
        }
    }

    #[inline(always)]
    fn read(&self, host: &Host, id: usize) -> Result<Reading, Invalid> {
        // SAFETY: the type is alive.
        let (combiner, lens) = unsafe { envelope(id) };
        if let Some(made) = predefined::translate(host, id, combiner) {
            let made = Counted::lasting(made.map_err(|cause| Invalid::new(host.err_type, cause))?);
            self.places(id).find(|place| place.get_or_init(|| (id, made.clone())).0 == id);
            return Ok(Reading::Known(made));
        }
        let mut recipe = Recipe::new(combiner, lens);
        recipe.read(id);
        Ok(self.recall(&recipe).map_or(Reading::New(recipe), Reading::Known))
    }

    /// Translates a type that is new, or has derived parts. They may nest deeper than a stack allows.
    #[inline(never)]
    fn follow(&self, host: &Host, mut id: usize, mut recipe: Recipe) -> Found {
        // A struct may name one type many times, and that may hold at every level.
        let (mut met, mut outer) = (FxHashMap::<usize, Counted<Type>>::default(), Vec::new());
        loop {
            let Some(part) = recipe.next_part(host) else {
                let made = self.finish(host, id, recipe)?;
                let Some(whole) = outer.pop() else { return Ok(made) };
                let part = id;
                (id, recipe, met) = whole;
                met.insert(part, made);
                continue;
            };
            let known = self.predefined(part).or_else(|| met.get(&part).cloned());
            match known.map_or_else(|| self.read(host, part), |it| Ok(Reading::Known(it)))? {
                Reading::Known(known) => recipe.add_part(known),
                Reading::New(inner) => {
                    outer.push((id, recipe, std::mem::take(&mut met)));
                    (id, recipe) = (part, inner);
                }
            }
        }
    }

    /// Translates a type whose recipe has all of its parts.
    fn finish(&self, host: &Host, id: usize, mut recipe: Recipe) -> Found {
        recipe.release_parts(host);
        if let Some(known) = self.recall(&recipe) {
            return Ok(known);
        }
        let (made, place) = (Counted::new(recipe.make(host, id)?), place_of(recipe.hash()));
        if made.words <= SHORT_RECIPE_WORDS {
            self.with(|derived| {
                derived.by_recipe.resize_with(PLACES, || None);
                derived.by_recipe[place] = Some((recipe, made.clone()));
            });
        }
        Ok(made)
    }
}

/// The types of one call, within which no handle changes its meaning.
pub struct CallTypes<'a> {
    pub host: &'a Host,
    types: &'a Types,
    /// A call names one type up to three times.
    first: OnceCell<(usize, Counted<Type>)>,
}

impl CallTypes<'_> {
    /// The type, if it is found at once: a predefined one, or the first other that the call has named.
    #[inline(always)]
    pub fn usual(&self, handle: Handle) -> Option<&Type> {
        let id = self.host.id(handle);
        match self.types.usual(id) {
            None => self.first.get().filter(|it| it.0 == id).map(|it| &*it.1),
            found => found,
        }
    }

    #[inline(never)]
    pub fn find(&self, handle: Handle) -> Found {
        let (Self { host, types, first }, id) = (self, self.host.id(handle));
        let known = first.get().filter(|it| it.0 == id).map(|it| it.1.clone());
        let find = || types.find(host, id).inspect(|it| _ = first.set((id, it.clone())));
        known.or_else(|| types.predefined(id)).map_or_else(find, Ok)
    }
}
