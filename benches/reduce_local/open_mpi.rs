//! Open MPI's `MPI_Reduce_local`, loaded at run time so that building needs no MPI.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rondel_progress::kernels::{Basic, Builtin};

/// In Open MPI, a predefined handle is the address of a global.
type Handle = *mut c_void;
type ReduceLocal = unsafe extern "C" fn(*const u8, *mut u8, c_int, Handle, Handle) -> c_int;

/// It is never unloaded, since its threads and exit handlers outlive `main`.
pub struct OpenMpi(ManuallyDrop<Library>);

/// An operator on a type, valid until [`OpenMpi::finalize`].
pub struct Reduction {
    reduce_local: ReduceLocal,
    datatype: Handle,
    op: Handle,
}

impl OpenMpi {
    pub fn init() -> Result<Self, Box<dyn Error>> {
        // SAFETY: libmpi has no initialiser with preconditions.
        let library = unsafe { Library::open(Some("libmpi.so"), RTLD_NOW | RTLD_GLOBAL) };
        let library = library.map_err(|_| "no libmpi.so: run this through benches/reduce-local")?;
        let mpi = Self(ManuallyDrop::new(library));
        let (world, errors_return) = (mpi.handle("comm_world")?, mpi.handle("errors_return")?);
        // SAFETY: these are the standard's signatures, and a failure of either call aborts.
        unsafe {
            let init = mpi.0.get::<unsafe extern "C" fn(Handle, Handle) -> c_int>("MPI_Init")?;
            let set_errhandler = (mpi.0)
                .get::<unsafe extern "C" fn(Handle, Handle) -> c_int>("MPI_Comm_set_errhandler")?;
            init(null_mut(), null_mut());
            set_errhandler(world, errors_return);
            set_errhandler(mpi.handle("comm_self")?, errors_return);
        }
        Ok(mpi)
    }

    pub fn finalize(self) -> Result<(), libloading::Error> {
        // SAFETY: this is the standard's signature.
        unsafe { self.0.get::<unsafe extern "C" fn() -> c_int>("MPI_Finalize")?() };
        Ok(())
    }

    /// `None` if this Open MPI lacks the type, or refuses the operator on it.
    pub fn reduction(&self, op: Builtin, basic: Basic) -> Option<Reduction> {
        let reduction = Reduction {
            // SAFETY: this is the standard's signature.
            reduce_local: *unsafe { self.0.get("MPI_Reduce_local") }.ok()?,
            datatype: self.handle(datatype_name(basic)?).ok()?,
            op: self.handle(op_name(op)?).ok()?,
        };
        let [input, mut inout] = [0_u128; 2];
        // SAFETY: a `u128` has the room and the alignment for one element of any of the types.
        unsafe { reduction.apply((&raw const input).cast(), (&raw mut inout).cast(), 1) }
            .then_some(reduction)
    }

    fn handle(&self, name: &str) -> Result<Handle, libloading::Error> {
        // SAFETY: only the symbol's address is taken.
        unsafe { self.0.get::<Handle>(format!("ompi_mpi_{name}")).map(|it| *it) }
    }
}

impl Reduction {
    /// Whether the call succeeded.
    ///
    /// # Safety
    ///
    /// The two buffers are disjoint, and each holds `count` aligned elements in C's layout.
    pub unsafe fn apply(&self, input: *const u8, inout: *mut u8, count: usize) -> bool {
        // SAFETY: the caller vouches for the buffers, and the handles are predefined ones.
        unsafe { (self.reduce_local)(input, inout, count as c_int, self.datatype, self.op) == 0 }
    }
}

fn datatype_name(basic: Basic) -> Option<&'static str> {
    Some(match basic {
        Basic::I8 => "int8_t",
        Basic::I16 => "int16_t",
        Basic::I32 => "int32_t",
        Basic::I64 => "int64_t",
        Basic::I128 => "integer16",
        Basic::U8 => "uint8_t",
        Basic::U16 => "uint16_t",
        Basic::U32 => "uint32_t",
        Basic::U64 => "uint64_t",
        Basic::F16 => "short_float",
        Basic::F32 => "float",
        Basic::F64 => "double",
        Basic::ComplexF32 => "c_float_complex",
        Basic::ComplexF64 => "c_double_complex",
        Basic::IndexedI16 => "short_int",
        Basic::IndexedI32 => "2int",
        Basic::IndexedI64 => "long_int",
        Basic::IndexedF32 => "float_int",
        Basic::IndexedF64 => "double_int",
        _ => return None,
    })
}

fn op_name(op: Builtin) -> Option<&'static str> {
    Some(match op {
        Builtin::Sum => "op_sum",
        Builtin::Product => "op_prod",
        Builtin::Min => "op_min",
        Builtin::Max => "op_max",
        Builtin::BitAnd => "op_band",
        Builtin::BitOr => "op_bor",
        Builtin::BitXor => "op_bxor",
        Builtin::LogicalAnd => "op_land",
        Builtin::LogicalOr => "op_lor",
        Builtin::LogicalXor => "op_lxor",
        Builtin::MinLoc => "op_minloc",
        Builtin::MaxLoc => "op_maxloc",
        Builtin::Mean => return None,
    })
}
