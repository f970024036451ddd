//! The exported collectives: each in three forms, with `int` counts and with large ones.

mod arguments;
mod describe;
mod inter;
mod lenient;
mod overlap;
mod serve;

use std::ffi::{c_int, c_void};

use rondel_schedule::Collective;

use crate::host::{Handle, Handles, pmpi};
use arguments::{Arguments, Blocks, Buffer};
use serve::{Form, serve};

type Base = *mut c_void;

macro_rules! collective {
    ($name:expr, $collective:ident, ($($argument:ident: $type:ty),*), ($($extra:ident: $extra_type:ty),*), $form:expr, $arguments:expr) => {
        export!($name, ($($argument: $type,)* comm: Handle $(, $extra: $extra_type)*) -> c_int {
            // SAFETY: MPI's rules; the host gets the program's own arguments.
            unsafe {
                serve::<{ Collective::$collective as usize }>($form, comm, $arguments)
                    .unwrap_or_else(|| pmpi!(named $name, ($($argument,)* comm $(, $extra)*) -> c_int))
            }
        });
    };
}

macro_rules! three_forms {
    ($collective:ident, $blocking:literal, $nonblocking:literal, $suffix:literal, $parameters:tt, $arguments:expr) => {
        collective!(concat!($blocking, $suffix), $collective, $parameters, (), Form::Blocking, $arguments);
        collective!(concat!($nonblocking, $suffix), $collective, $parameters, (request: Handles), Form::Nonblocking(request), $arguments);
        collective!(
            concat!($blocking, "_init", $suffix), $collective, $parameters, (info: Handle, request: Handles),
            Form::Persistent(request), $arguments
        );
    };
}

/// The collectives in one pair of brackets take the same parameters, in which `Count` and `Counts`
/// stand for what the `_c` forms widen.
macro_rules! collectives {
    ($([$($collective:ident $blocking:literal $nonblocking:literal),+] $parameters:tt => $arguments:expr;)*) => {
        mod narrow {
            use super::*;
            type Count = c_int;
            type Counts = *const c_int;
            $($(three_forms!($collective, $blocking, $nonblocking, "", $parameters, $arguments);)+)*
        }

        mod wide {
            use super::*;
            type Count = i64;
            type Counts = *const i64;
            $($(three_forms!($collective, $blocking, $nonblocking, "_c", $parameters, $arguments);)+)*
        }
    };
}

three_forms!(Barrier, "Barrier", "Ibarrier", "", (), Arguments::moving(Buffer::NONE, Buffer::NONE));

collectives! {
    [Bcast "Bcast" "Ibcast"] (buffer: Base, count: Count, datatype: Handle, root: c_int)
        => Arguments::moving(Buffer::NONE, Buffer::equal(buffer, count, datatype)).rooted(root);
    [Reduce "Reduce" "Ireduce"] (send: Base, recv: Base, count: Count, datatype: Handle, op: Handle, root: c_int)
        => Arguments::reducing(send, recv, count, datatype, op).rooted(root);
    [Allreduce "Allreduce" "Iallreduce", Scan "Scan" "Iscan",
     Exscan "Exscan" "Iexscan", ReduceScatterBlock "Reduce_scatter_block" "Ireduce_scatter_block"]
        (send: Base, recv: Base, count: Count, datatype: Handle, op: Handle)
        => Arguments::reducing(send, recv, count, datatype, op);
    [ReduceScatter "Reduce_scatter" "Ireduce_scatter"]
        (send: Base, recv: Base, counts: Counts, datatype: Handle, op: Handle)
        => Arguments {
            input: Buffer { base: send, blocks: Blocks::Varying(counts.into(), None, datatype) },
            output: Buffer { base: recv, blocks: Blocks::Own(counts.into(), datatype) },
            root: 0,
            operator: (op, datatype),
        };
    [Gather "Gather" "Igather", Scatter "Scatter" "Iscatter"]
        (send: Base, sent: Count, send_type: Handle, recv: Base, got: Count, recv_type: Handle, root: c_int)
        => Arguments::moving(Buffer::equal(send, sent, send_type), Buffer::equal(recv, got, recv_type)).rooted(root);
    [Gatherv "Gatherv" "Igatherv"]
        (send: Base, sent: Count, send_type: Handle, recv: Base, got: Counts, to: Counts, recv_type: Handle, root: c_int)
        => Arguments::moving(Buffer::equal(send, sent, send_type), Buffer::varying(recv, got, to, recv_type)).rooted(root);
    [Scatterv "Scatterv" "Iscatterv"]
        (send: Base, sent: Counts, from: Counts, send_type: Handle, recv: Base, got: Count, recv_type: Handle, root: c_int)
        => Arguments::moving(Buffer::varying(send, sent, from, send_type), Buffer::equal(recv, got, recv_type)).rooted(root);
    [Allgather "Allgather" "Iallgather", Alltoall "Alltoall" "Ialltoall",
     NeighborAllgather "Neighbor_allgather" "Ineighbor_allgather", NeighborAlltoall "Neighbor_alltoall" "Ineighbor_alltoall"]
        (send: Base, sent: Count, send_type: Handle, recv: Base, got: Count, recv_type: Handle)
        => Arguments::moving(Buffer::equal(send, sent, send_type), Buffer::equal(recv, got, recv_type));
    [Allgatherv "Allgatherv" "Iallgatherv", NeighborAllgatherv "Neighbor_allgatherv" "Ineighbor_allgatherv"]
        (send: Base, sent: Count, send_type: Handle, recv: Base, got: Counts, to: Counts, recv_type: Handle)
        => Arguments::moving(Buffer::equal(send, sent, send_type), Buffer::varying(recv, got, to, recv_type));
    [Alltoallv "Alltoallv" "Ialltoallv", NeighborAlltoallv "Neighbor_alltoallv" "Ineighbor_alltoallv"]
        (send: Base, sent: Counts, from: Counts, send_type: Handle, recv: Base, got: Counts, to: Counts, recv_type: Handle)
        => Arguments::moving(Buffer::varying(send, sent, from, send_type), Buffer::varying(recv, got, to, recv_type));
    [Alltoallw "Alltoallw" "Ialltoallw"]
        (send: Base, sent: Counts, from: Counts, send_types: Handles, recv: Base, got: Counts, to: Counts, recv_types: Handles)
        => Arguments::moving(Buffer::mixed(send, sent, from, send_types), Buffer::mixed(recv, got, to, recv_types));
    // Its displacements are addresses in both forms.
    [NeighborAlltoallw "Neighbor_alltoallw" "Ineighbor_alltoallw"]
        (send: Base, sent: Counts, from: *const i64, send_types: Handles, recv: Base, got: Counts, to: *const i64, recv_types: Handles)
        => Arguments::moving(Buffer::mixed(send, sent, from, send_types), Buffer::mixed(recv, got, to, recv_types));
}
