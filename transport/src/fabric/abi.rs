//! The part of libfabric's C interface that is used, under its C names.
//!
//! A struct that libfabric allocates is declared only at its `start`, up to the last field needed. A
//! field whose name starts with `_` only takes up room. `tests/fabric/headers.rs` compares all of this
//! file with the C headers, by giving the two macros another meaning.
#![allow(non_camel_case_types, dead_code)]

use std::ffi::{c_char, c_int, c_void};

constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_READ: u64 = 1 << 8;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_COMPLETION: u64 = 1 << 24;
    FI_INJECT: u64 = 1 << 25;
    FI_LOCAL_COMM: u64 = 1 << 51;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_CONTEXT: u64 = 1 << 59;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_RAW: c_int = 1 << 3;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_SOCKADDR: u32 = 1;
    FI_SOCKADDR_IN: u32 = 2;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_EP_RDM: c_int = 3;
    FI_THREAD_DOMAIN: c_int = 3;
    FI_PROGRESS_MANUAL: c_int = 2;
    FI_RM_ENABLED: c_int = 2;
    FI_BUS_PCI: c_int = 1;
    FI_LINK_DOWN: c_int = 1;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_FD: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_EAGAIN: c_int = libc::EAGAIN;
    FI_EINTR: c_int = libc::EINTR;
    FI_ENODATA: c_int = libc::ENODATA;
    FI_ETOOSMALL: c_int = 257;
    FI_EAVAIL: c_int = 259;
}

type Void = *mut c_void;
type Open<Parent, Attributes, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, Void) -> c_int;
type Transfer = unsafe extern "C" fn(*mut fid_ep, Void, usize, Void, u64, Void) -> isize;
type Register = unsafe extern "C" fn(
    *mut fid,
    Void,
    usize,
    u64,
    u64,
    u64,
    u64,
    *mut *mut fid_mr,
    Void,
) -> c_int;

structs! {
    start fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32,
        src_addrlen: usize, dest_addrlen: usize, src_addr: Void, dest_addr: Void, handle: Void,
        tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: *mut fid_nic,
    }
    start fi_tx_attr { _before: [u64; 5], inject_size: usize, size: usize }
    start fi_rx_attr { _before: [u64; 5], _buffered: usize, size: usize }
    start fi_ep_attr {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize,
        _between: [u64; 7], auth_key_size: usize, auth_key: *mut u8,
    }
    start fi_domain_attr {
        domain: Void, name: *mut c_char, threading: c_int, control_progress: c_int, data_progress: c_int,
        resource_mgmt: c_int, av_type: c_int, mr_mode: c_int, mr_key_size: usize,
    }
    start fi_fabric_attr { fabric: Void, name: *mut c_char, prov_name: *mut c_char }
    start fid_nic {
        fid: fid, device_attr: Void, bus_attr: *mut fi_bus_attr, link_attr: *mut fi_link_attr,
    }
    start fi_bus_attr { bus_type: c_int, attr: fi_pci_attr }
    whole fi_pci_attr { domain_id: u16, bus_id: u8, device_id: u8, function_id: u8 }
    start fi_link_attr { address: Void, mtu: usize, speed: usize, state: c_int }

    whole fid { fclass: usize, context: Void, ops: *mut fi_ops }
    start fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Void) -> c_int,
    }
    start fid_fabric { fid: fid, ops: *mut fi_ops_fabric }
    start fi_ops_fabric {
        size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        _between: [Void; 3],
        trywait: Option<unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int>,
    }
    start fid_domain { fid: fid, ops: *mut fi_ops_domain, mr: *mut fi_ops_mr }
    start fi_ops_domain {
        size: usize,
        av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: Open<fid_domain, fi_info, fid_ep>,
    }
    start fi_ops_mr { size: usize, reg: Register }
    start fid_mr { fid: fid, mem_desc: Void, key: u64 }

    whole fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize,
        name: Void, map_addr: Void, flags: u64,
    }
    start fid_av { fid: fid, ops: *mut fi_ops_av }
    start fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, Void, usize, *mut u64, u64, Void) -> c_int,
    }

    whole fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int,
        signaling_vector: c_int, wait_cond: c_int, wait_set: Void,
    }
    start fid_cq { fid: fid, ops: *mut fi_ops_cq }
    start fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize,
        readfrom: Void,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    whole fi_cq_msg_entry { op_context: Void, flags: u64, len: usize }
    whole fi_cq_err_entry {
        op_context: Void, flags: u64, len: usize, buf: Void, data: u64, tag: u64, olen: usize,
        err: c_int, prov_errno: c_int, err_data: Void, err_data_size: usize, _since_1_20: u64,
    }

    start fid_ep {
        fid: fid, ops: Void, cm: *mut fi_ops_cm, msg: *mut fi_ops_msg, rma: *mut fi_ops_rma,
    }
    start fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_ep, Void, usize, Void, u64, u64, u64, Void) -> isize,
    }
    start fi_ops_cm {
        size: usize,
        setname: unsafe extern "C" fn(*mut fid, Void, usize) -> c_int,
        getname: unsafe extern "C" fn(*mut fid, Void, *mut usize) -> c_int,
    }
    start fi_ops_msg {
        size: usize,
        recv: Transfer, recvv: Void, recvmsg: Void,
        send: Transfer, sendv: Void,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
    }
    whole fi_msg {
        msg_iov: *const libc::iovec, desc: *mut Void, iov_count: usize,
        addr: u64, context: Void, data: u64,
    }
    whole fi_context2 { internal: [Void; 8] }
}
