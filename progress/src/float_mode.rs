//! A thread's floating-point mode: its rounding, its traps, and whether it flushes subnormals.
//!
//! Any thread may advance a call, so arithmetic never runs in the mode that it happens to find.

use registers::Registers;
pub(crate) use registers::{enter_default_mode, restore};

/// A mode that a thread can be put in for a while.
#[derive(Clone, Copy, Debug)]
pub struct FloatMode(Registers);

impl FloatMode {
    /// This thread's.
    #[inline]
    pub fn current() -> Self {
        Self(Registers::read())
    }

    /// Runs `compute` in this mode, and leaves the thread's mode and exception flags as they were.
    /// It must not unwind, and its operands and results must be in memory.
    #[inline]
    pub fn run<R>(&self, compute: impl FnOnce() -> R) -> R {
        let before = Registers::read();
        self.0.replace(&before);
        let result = compute();
        before.replace(&Registers::read());
        result
    }
}

/// That of IEEE 754: rounding to nearest, with subnormals and no traps.
impl Default for FloatMode {
    #[inline]
    fn default() -> Self {
        Self(Registers::standard())
    }
}

/// Evaluates an expression in the default mode. It is cheaper than [`FloatMode::run`], but covers only
/// arithmetic on Rust's own types. A closure would not take on its caller's target features.
macro_rules! in_default_mode {
    ($compute:expr) => {{
        let before = $crate::float_mode::enter_default_mode();
        $compute;
        $crate::float_mode::restore(before);
    }};
}

pub(crate) use in_default_mode;

/// The C library's way would take as long as a short call.
///
/// No block here says that it leaves memory alone, so no load or store moves across one.
#[cfg(target_arch = "x86_64")]
mod registers {
    use std::arch::asm;
    use std::mem::MaybeUninit;

    const STANDARD_SSE: u32 = 0x1f80;
    const STANDARD_X87: u16 = 0x037f;
    const SSE_FLAGS: u32 = 0x3f;

    #[derive(Clone, Copy, Debug)]
    pub struct Registers {
        sse: u32,
        /// That of C's `long double`.
        x87: u16,
    }

    #[inline(always)]
    fn read_sse() -> u32 {
        let mut sse = MaybeUninit::uninit();
        // SAFETY: it writes those four bytes.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) sse.as_mut_ptr(), options(nostack, preserves_flags));
            sse.assume_init()
        }
    }

    #[inline(always)]
    fn write_sse(sse: u32) {
        // SAFETY: the value is the standard one, or one that a thread had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &sse, options(nostack)) };
    }

    impl Registers {
        #[inline]
        pub fn standard() -> Self {
            Self { sse: STANDARD_SSE, x87: STANDARD_X87 }
        }

        #[inline]
        pub fn read() -> Self {
            let mut x87 = 0;
            // SAFETY: it writes those two bytes.
            unsafe { asm!("fnstcw [{}]", in(reg) &raw mut x87, options(nostack, preserves_flags)) };
            Self { sse: read_sse(), x87 }
        }

        /// Puts these in place of `current`.
        #[inline]
        pub fn replace(&self, current: &Self) {
            if self.sse != current.sse {
                write_sse(self.sse);
            }
            if self.x87 != current.x87 {
                // SAFETY: as in `write_sse`. A flag that stayed raised would spring an unmasked trap.
                unsafe { asm!("fnclex", "fldcw [{}]", in(reg) &self.x87, options(nostack)) };
            }
        }
    }

    #[inline(always)]
    pub fn enter_default_mode() -> u32 {
        let before = read_sse();
        if before.wrapping_sub(STANDARD_SSE) > SSE_FLAGS {
            write_sse(STANDARD_SSE);
        }
        before
    }

    #[inline(always)]
    pub fn restore(before: u32) {
        if read_sse() != before {
            write_sse(before);
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod registers {
    /// Room for any Linux's `fenv_t`.
    type Environment = [u64; 8];

    unsafe extern "C" {
        fn fegetenv(to: *mut Environment) -> std::ffi::c_int;
        fn fesetenv(from: *const Environment) -> std::ffi::c_int;
    }

    /// `None` is the standard mode.
    #[derive(Clone, Copy, Debug)]
    pub struct Registers(Option<Environment>);

    impl Registers {
        pub fn standard() -> Self {
            Self(None)
        }

        pub fn read() -> Self {
            let mut environment = Environment::default();
            // SAFETY: there is room.
            unsafe { fegetenv(&mut environment) };
            Self(Some(environment))
        }

        pub fn replace(&self, _current: &Self) {
            const FE_DFL_ENV: *const Environment = std::ptr::without_provenance(usize::MAX);
            // SAFETY: the value is the standard one, or one that a thread had.
            unsafe { fesetenv(self.0.as_ref().map_or(FE_DFL_ENV, std::ptr::from_ref)) };
        }
    }

    pub fn enter_default_mode() -> Registers {
        let before = Registers::read();
        Registers::standard().replace(&before);
        before
    }

    pub fn restore(before: Registers) {
        before.replace(&Registers::standard());
    }
}
