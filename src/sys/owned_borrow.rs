//! A borrow of a `RefCell` that keeps the cell alive. It makes no system call, but the layers above allow no `unsafe`.

use std::cell::{RefCell, RefMut};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::rc::Rc;

/// A `RefMut` to a `T` inside an `Owner`, with no lifetime.
pub(crate) struct OwnedRefMut<Owner: ?Sized, T: ?Sized> {
    value: NonNull<T>,
    /// Keeps the cell marked as borrowed. It points into `_owner`, and so is declared, and dropped, first.
    _borrow: RefMut<'static, [(); 0]>,
    _owner: Rc<Owner>,
    _invariant: PhantomData<*mut T>,
}

impl<Owner: ?Sized, T: ?Sized> OwnedRefMut<Owner, T> {
    /// Panics if the cell is borrowed.
    pub(crate) fn new(owner: Rc<Owner>, cell_of: fn(&Owner) -> &RefCell<T>) -> OwnedRefMut<Owner, T> {
        let (mut value, borrow) = RefMut::map_split(cell_of(&owner).borrow_mut(), |value| (value, &mut []));
        let pointer = NonNull::from(&mut *value);
        drop(value);
        // SAFETY: only the lifetime changes. `cell_of` promises the cell for as long as its owner is shared, and the
        // `Rc` keeps the owner shared and in place until after this borrow is dropped.
        let borrow = unsafe { std::mem::transmute::<RefMut<'_, [(); 0]>, RefMut<'static, [(); 0]>>(borrow) };
        OwnedRefMut { value: pointer, _borrow: borrow, _owner: owner, _invariant: PhantomData }
    }
}

impl<Owner: ?Sized, T: ?Sized> Deref for OwnedRefMut<Owner, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the cell is alive, and marked as mutably borrowed by us.
        unsafe { self.value.as_ref() }
    }
}

impl<Owner: ?Sized, T: ?Sized> DerefMut for OwnedRefMut<Owner, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the cell is alive, and marked as mutably borrowed by us.
        unsafe { self.value.as_mut() }
    }
}
