//! The constants of `mpi.h` that this library uses, in each ABI. `tests/programs/constants.rs`
//! checks them against the installed headers, so this file uses nothing else of the crate. That test
//! also lists what the code takes for granted in every ABI.

/// A family of binary-compatible MPIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// MPICH and its relatives, such as Intel MPI, MVAPICH and Cray's. Handles are `int`s.
    Mpich,
    /// Open MPI 4 and 5. Handles are pointers, the predefined ones to its globals.
    OpenMpi,
    /// The MPI-5 standard ABI. Handles are as wide as pointers.
    Standard,
}

/// How one ABI spells a constant.
#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    Number(isize),
    /// The address of a symbol of the host.
    Global(&'static str),
}

use Spelling::{Global, Number};

macro_rules! constants {
    (
        handles { $($handle:ident $handle_c:literal: $mpich:literal, $global:literal, $standard:literal;)* }
        numbers { $($number:ident: $type:ty = $number_c:literal: $values:expr;)* }
    ) => {
        /// Their values in the host MPI.
        pub struct Constants {
            $(pub $handle: usize,)*
            $(pub $number: $type,)*
        }

        impl Constants {
            /// `value` is given the C expression of each constant and its spelling in `abi`.
            pub fn resolve(
                abi: Abi,
                mut value: impl FnMut(&'static str, Spelling) -> Option<isize>,
            ) -> Option<Self> {
                let column = abi as usize;
                Some(Self {
                    $($handle: value($handle_c, [Number($mpich), Global($global), Number($standard)][column])? as usize,)*
                    $($number: value($number_c, Number($values[column]))? as $type,)*
                })
            }
        }
    };
}

constants! {
    handles {
        comm_world "MPI_COMM_WORLD": 0x4400_0000, "ompi_mpi_comm_world", 0x101;
        comm_self "MPI_COMM_SELF": 0x4400_0001, "ompi_mpi_comm_self", 0x102;
        comm_null "MPI_COMM_NULL": 0x0400_0000, "ompi_mpi_comm_null", 0x100;
        request_null "MPI_REQUEST_NULL": 0x2c00_0000, "ompi_request_null", 0x180;
        errors_are_fatal "MPI_ERRORS_ARE_FATAL": 0x5400_0000, "ompi_mpi_errors_are_fatal", 0x141;
        errors_return "MPI_ERRORS_RETURN": 0x5400_0001, "ompi_mpi_errors_return", 0x143;
        info_null "MPI_INFO_NULL": 0x1c00_0000, "ompi_mpi_info_null", 0x130;
        datatype_null "MPI_DATATYPE_NULL": 0x0c00_0000, "ompi_mpi_datatype_null", 0x200;
        byte "MPI_BYTE": 0x4c00_010d, "ompi_mpi_byte", 0x247;
        double "MPI_DOUBLE": 0x4c00_080b, "ompi_mpi_double", 0x214;
        op_null "MPI_OP_NULL": 0x1800_0000, "ompi_mpi_op_null", 0x20;
        sum "MPI_SUM": 0x5800_0003, "ompi_mpi_op_sum", 0x21;
        min "MPI_MIN": 0x5800_0002, "ompi_mpi_op_min", 0x22;
        max "MPI_MAX": 0x5800_0001, "ompi_mpi_op_max", 0x23;
        prod "MPI_PROD": 0x5800_0004, "ompi_mpi_op_prod", 0x24;
        band "MPI_BAND": 0x5800_0006, "ompi_mpi_op_band", 0x28;
        bor "MPI_BOR": 0x5800_0008, "ompi_mpi_op_bor", 0x29;
        bxor "MPI_BXOR": 0x5800_000a, "ompi_mpi_op_bxor", 0x2a;
        land "MPI_LAND": 0x5800_0005, "ompi_mpi_op_land", 0x30;
        lor "MPI_LOR": 0x5800_0007, "ompi_mpi_op_lor", 0x31;
        lxor "MPI_LXOR": 0x5800_0009, "ompi_mpi_op_lxor", 0x32;
        minloc "MPI_MINLOC": 0x5800_000b, "ompi_mpi_op_minloc", 0x38;
        maxloc "MPI_MAXLOC": 0x5800_000c, "ompi_mpi_op_maxloc", 0x39;
        replace "MPI_REPLACE": 0x5800_000d, "ompi_mpi_op_replace", 0x3c;
        no_op "MPI_NO_OP": 0x5800_000e, "ompi_mpi_op_no_op", 0x3d;
    }
    // MPICH, Open MPI, the standard ABI.
    numbers {
        handle_bytes: usize = "sizeof(MPI_Request)": [4, 8, 8];
        status_bytes: usize = "sizeof(MPI_Status)": [20, 24, 32];
        status_source_offset: usize = "offsetof(MPI_Status, MPI_SOURCE)": [8, 0, 0];
        status_tag_offset: usize = "offsetof(MPI_Status, MPI_TAG)": [12, 4, 4];
        status_error_offset: usize = "offsetof(MPI_Status, MPI_ERROR)": [16, 8, 8];
        status_ignore: usize = "MPI_STATUS_IGNORE": [1, 0, 0];
        statuses_ignore: usize = "MPI_STATUSES_IGNORE": [1, 0, 0];
        in_place: usize = "MPI_IN_PLACE": [-1, 1, 1];
        undefined: i32 = "MPI_UNDEFINED": [-32766, -32766, -32766];
        any_source: i32 = "MPI_ANY_SOURCE": [-2, -1, -1];
        proc_null: i32 = "MPI_PROC_NULL": [-1, -2, -3];
        root: i32 = "MPI_ROOT": [-3, -4, -4];
        any_tag: i32 = "MPI_ANY_TAG": [-1, -1, -2];
        thread_multiple: i32 = "MPI_THREAD_MULTIPLE": [3, 3, 4096];
        max_error_string: usize = "MPI_MAX_ERROR_STRING": [512, 256, 512];
        cart: i32 = "MPI_CART": [2, 1, 211];
        graph: i32 = "MPI_GRAPH": [1, 2, 212];
        dist_graph: i32 = "MPI_DIST_GRAPH": [3, 3, 213];
        order_c: i32 = "MPI_ORDER_C": [56, 0, 12];
        distribute_block: i32 = "MPI_DISTRIBUTE_BLOCK": [121, 0, 17];
        distribute_cyclic: i32 = "MPI_DISTRIBUTE_CYCLIC": [122, 1, 18];
        default_darg: i32 = "MPI_DISTRIBUTE_DFLT_DARG": [-49767, -1, 19];
        err_buffer: i32 = "MPI_ERR_BUFFER": [1, 1, 1];
        err_count: i32 = "MPI_ERR_COUNT": [2, 2, 2];
        err_type: i32 = "MPI_ERR_TYPE": [3, 3, 3];
        err_comm: i32 = "MPI_ERR_COMM": [5, 5, 5];
        err_request: i32 = "MPI_ERR_REQUEST": [19, 7, 7];
        err_root: i32 = "MPI_ERR_ROOT": [7, 8, 8];
        err_op: i32 = "MPI_ERR_OP": [9, 10, 10];
        err_topology: i32 = "MPI_ERR_TOPOLOGY": [10, 11, 11];
        err_arg: i32 = "MPI_ERR_ARG": [12, 13, 13];
        err_truncate: i32 = "MPI_ERR_TRUNCATE": [14, 15, 15];
        err_other: i32 = "MPI_ERR_OTHER": [15, 16, 16];
        err_in_status: i32 = "MPI_ERR_IN_STATUS": [17, 18, 19];
        err_pending: i32 = "MPI_ERR_PENDING": [18, 19, 18];
        err_no_mem: i32 = "MPI_ERR_NO_MEM": [34, 39, 39];
        named: i32 = "MPI_COMBINER_NAMED": [1, 0, 101];
        dup: i32 = "MPI_COMBINER_DUP": [2, 1, 102];
        contiguous: i32 = "MPI_COMBINER_CONTIGUOUS": [3, 2, 103];
        vector: i32 = "MPI_COMBINER_VECTOR": [4, 3, 104];
        hvector: i32 = "MPI_COMBINER_HVECTOR": [6, 5, 105];
        indexed: i32 = "MPI_COMBINER_INDEXED": [7, 6, 106];
        hindexed: i32 = "MPI_COMBINER_HINDEXED": [9, 8, 107];
        indexed_block: i32 = "MPI_COMBINER_INDEXED_BLOCK": [10, 9, 108];
        hindexed_block: i32 = "MPI_COMBINER_HINDEXED_BLOCK": [19, 18, 109];
        structure: i32 = "MPI_COMBINER_STRUCT": [12, 11, 110];
        subarray: i32 = "MPI_COMBINER_SUBARRAY": [13, 12, 111];
        darray: i32 = "MPI_COMBINER_DARRAY": [14, 13, 112];
        f90_real: i32 = "MPI_COMBINER_F90_REAL": [15, 14, 113];
        f90_complex: i32 = "MPI_COMBINER_F90_COMPLEX": [16, 15, 114];
        f90_integer: i32 = "MPI_COMBINER_F90_INTEGER": [17, 16, 115];
        resized: i32 = "MPI_COMBINER_RESIZED": [18, 17, 116];
    }
}
