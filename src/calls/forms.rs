//! The four forms that every call comes in: blocking, nonblocking, scoped and persistent.

impl crate::Comm {
    /// The communicator whose channel carries the calls, as the macros here ask of their owner.
    #[inline(always)]
    pub(crate) fn carrier(&self) -> &Self {
        self
    }
}

/// Gives `Scope` a method, if the owner of its call is a `Comm`. No other has scopes.
macro_rules! scoped {
    (Comm, $lifetime:lifetime, $method:item) => {
        impl<$lifetime> crate::Scope<$lifetime, '_> {
            $method
        }
    };
    ($other:ident, $($rest:tt)*) => {};
}

/// Defines the forms of a collective, as methods of `$owner`.
///
/// Each takes `buffers: B` and then the listed parameters, and `$arguments` makes its
/// [`Arguments`](super::arguments::Arguments) from those. A call's checks fold away only once it is inlined
/// into its caller.
macro_rules! forms {
    ($owner:ident: $(
        $(#[$doc:meta])*
        $blocking:ident, $nonblocking:ident, $persistent:ident
        <B: $bound:path $(, $generic:ident: $generic_bound:path)*>
        ($($parameter:ident: $type:ty),*) => $arguments:expr;
    )*) => {$(
        impl crate::$owner {
            $(#[$doc])*
            #[cfg_attr(not(debug_assertions), inline(always))]
            pub fn $blocking<B: $bound + crate::Borrowed $(, $generic: $generic_bound)*>(
                &self, buffers: B $(, $parameter: $type)*
            ) -> crate::Result<()> {
                crate::calls::launch::run(&self.carrier().channel, buffers, $arguments)
            }

            #[doc = concat!("Starts [`", stringify!($blocking), "`](Self::", stringify!($blocking), ") on buffers that it owns until it ends.")]
            #[cfg_attr(not(debug_assertions), inline(always))]
            pub fn $nonblocking<B: $bound + 'static $(, $generic: $generic_bound + 'static)*>(
                &self, buffers: B $(, $parameter: $type)*
            ) -> Result<crate::Request<B>, crate::Failed<B>> {
                crate::calls::launch::start_owned(&self.carrier().channel, buffers, $arguments)
            }

            #[doc = concat!("Sets up [`", stringify!($blocking), "`](Self::", stringify!($blocking), ") to be started many times.")]
            pub fn $persistent<B: $bound + 'static $(, $generic: $generic_bound + 'static)*>(
                &self, buffers: B $(, $parameter: $type)*
            ) -> Result<crate::Persistent<B>, crate::Failed<B>> {
                crate::Persistent::new(self.carrier(), buffers, $arguments)
            }
        }

        crate::calls::forms::scoped! { $owner, 'scope,
            #[doc = concat!("Starts [`", stringify!($blocking), "`](crate::Comm::", stringify!($blocking), ") on buffers that it borrows.")]
            pub fn $nonblocking<B: $bound + crate::Borrowed + 'scope $(, $generic: $generic_bound + 'scope)*>(
                &'scope self, buffers: B $(, $parameter: $type)*
            ) -> crate::Result<crate::Request<B, crate::Scoped<'scope>>> {
                self.start(buffers, $arguments)
            }
        }
    )*};
}

/// Defines the forms of one end of a point-to-point call. `$arguments` makes its arguments from that end.
macro_rules! pair_forms {
    ($owner:ident: $(
        $(#[$doc:meta])*
        $blocking:ident, $nonblocking:ident, $persistent:ident
        <B: $bound:path $(, borrowed: $borrowed:path)?>, is_sender: $is_sender:literal => $arguments:expr;
    )*) => {$(
        impl crate::$owner {
            $(#[$doc])*
            pub fn $blocking<B: $bound $(+ $borrowed)?>(&self, buffer: B, peer: usize, tag: u32) -> crate::Result<()> {
                let pair = self.checked(Pair { peer, tag, is_sender: $is_sender })?;
                crate::calls::launch::run(&self.carrier().channel, buffer, $arguments(pair))
            }

            #[doc = concat!("Starts [`", stringify!($blocking), "`](Self::", stringify!($blocking), ") on a buffer that it owns until it ends.")]
            pub fn $nonblocking<B: $bound + 'static>(
                &self, buffer: B, peer: usize, tag: u32,
            ) -> Result<crate::Request<B>, crate::Failed<B>> {
                match self.checked(Pair { peer, tag, is_sender: $is_sender }) {
                    Ok(pair) => crate::calls::launch::start_owned(&self.carrier().channel, buffer, $arguments(pair)),
                    Err(error) => Err(crate::Failed { error, buffers: buffer }),
                }
            }

            #[doc = concat!("Sets up [`", stringify!($blocking), "`](Self::", stringify!($blocking), ") to be started many times.")]
            pub fn $persistent<B: $bound + 'static>(
                &self, buffer: B, peer: usize, tag: u32,
            ) -> Result<crate::Persistent<B>, crate::Failed<B>> {
                match self.checked(Pair { peer, tag, is_sender: $is_sender }) {
                    Ok(pair) => crate::Persistent::new(self.carrier(), buffer, $arguments(pair)),
                    Err(error) => Err(crate::Failed { error, buffers: buffer }),
                }
            }
        }

        crate::calls::forms::scoped! { $owner, 'scope,
            #[doc = concat!("Starts [`", stringify!($blocking), "`](crate::Comm::", stringify!($blocking), ") on a buffer that it borrows.")]
            pub fn $nonblocking<B: $bound $(+ $borrowed)? + 'scope>(
                &'scope self, buffer: B, peer: usize, tag: u32,
            ) -> crate::Result<crate::Request<B, crate::Scoped<'scope>>> {
                let pair = self.comm.checked(Pair { peer, tag, is_sender: $is_sender })?;
                self.start(buffer, $arguments(pair))
            }
        }
    )*};
}

pub(crate) use {forms, pair_forms, scoped};
