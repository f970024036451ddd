//! The CUDA back end, through the public API. `.ci/cuda` runs it on the stand-in for the driver, and
//! the bundle of `.ci/gpu` on a GPU.

#[path = "../common/deadline.rs"]
mod deadline;
mod sample;

use std::process::Command;
use std::sync::{Arc, mpsc};

use deadline::in_time;
use rondel::cuda::cust::prelude::*;
use rondel::cuda::cust::{self, sys};
use rondel::cuda::{DeviceMemory, Gpu};
use rondel::{Comm, Datatype, ErrorKind, Indexed, Layout, MaxLoc, Sum};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

const SUCCESS: sys::CUresult = sys::CUresult::CUDA_SUCCESS;

fn enter_new_context() {
    // SAFETY: it takes only a place for its answer.
    assert_eq!(unsafe { sys::cuCtxCreate_v2(&mut std::ptr::null_mut(), 0, 0) }, SUCCESS);
}

/// Runs jobs whose ranks share the first GPU.
fn jobs(rank: fn(&Comm, &Gpu) -> Outcome) {
    for ranks in [2, 4] {
        let run = move |comm| -> Outcome {
            let _context = cust::quick_init()?;
            rank(&comm, &Gpu::new(0)?)
        };
        in_time(move || rondel::spawn(ranks, run)).unwrap().into_iter().for_each(Result::unwrap);
    }
}

#[test]
#[ignore = "needs a CUDA driver"]
fn owned_and_borrowed_device_buffers_are_reduced() {
    jobs(|comm, gpu| {
        const COUNT: usize = 300_001;
        let stream = Arc::new(Stream::new(StreamFlags::DEFAULT, None)?);
        let ones = DeviceBuffer::from_slice(&vec![1_u32; COUNT])?;
        let mut sums = DeviceBuffer::from_slice(&vec![0; COUNT])?;
        comm.scan((gpu.buffer(&ones), gpu.buffer(&mut sums).after(stream)), Sum)?;
        assert!(sums.as_host_vec()? == vec![comm.rank() as u32 + 1; COUNT]);
        let sums = comm.iallreduce(gpu.buffer(ones), Sum)?.wait()?;
        assert!(sums.as_host_vec()? == vec![comm.ranks() as u32; COUNT]);

        let pair = |index| Indexed { value: f64::from(index), index };
        let mut pairs = DeviceBuffer::from_slice(&[pair(comm.rank() as i32); 9])?;
        comm.allreduce(gpu.buffer(&mut pairs), MaxLoc)?;
        assert_eq!(pairs.as_host_vec()?, [pair(comm.ranks() as i32 - 1); 9]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn strides_that_no_two_dimensional_copy_takes_work_too() {
    jobs(|comm, gpu| {
        let backwards = Layout::repeated_at(&Datatype::of::<u32>().vector(3, 1, -2)?, 1, 16);
        let mut values = DeviceBuffer::from_slice(&[9_u32; 5])?;
        match comm.rank() {
            0 => return Ok(comm.bcast(&mut [1_u32, 2, 3], 0)?),
            _ => comm.bcast(backwards.over(gpu.buffer(&mut values)), 0)?,
        }
        assert_eq!(values.as_host_vec()?, [3, 9, 2, 9, 1]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn memory_of_another_context_is_refused_and_given_back() {
    jobs(|comm, gpu| {
        enter_new_context();
        let failed =
            comm.iallreduce(gpu.buffer(DeviceBuffer::from_slice(&[4_u8])?), Sum).unwrap_err();
        assert!(failed.to_string().contains("another CUDA context"), "{failed}");
        assert_eq!(failed.buffers.as_host_vec()?, [4]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn memory_of_another_context_is_served_by_a_gpu_made_of_it() {
    jobs(|comm, _| {
        enter_new_context();
        let mut values = DeviceBuffer::from_slice(&[1_u32; 9])?;
        // SAFETY: the context is never destroyed.
        let gpu = unsafe { Gpu::of(&values) }?;
        comm.allreduce(gpu.buffer(&mut values), Sum)?;
        assert_eq!(values.as_host_vec()?, [comm.ranks() as u32; 9]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn a_call_breaks_no_capture_and_is_refused_on_a_captured_stream() {
    jobs(|comm, _| {
        // A capture forbids the default stream to all threads that share its context.
        enter_new_context();
        let mut values = DeviceBuffer::from_slice(&[1_u32; 9])?;
        // SAFETY: the context is never destroyed.
        let gpu = unsafe { Gpu::of(&values) }?;
        let stream = Arc::new(Stream::new(StreamFlags::DEFAULT, None)?);
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream exists.
        assert_eq!(unsafe { sys::cuStreamBeginCapture_v2(stream.as_inner(), mode) }, SUCCESS);
        comm.allreduce(gpu.buffer(&mut values), Sum)?;
        let error = comm.allreduce(gpu.buffer(&mut values).after(stream.clone()), Sum).unwrap_err();
        assert!(error.to_string().contains("its stream is being captured"), "{error}");
        // SAFETY: the same.
        let ended =
            unsafe { sys::cuStreamEndCapture(stream.as_inner(), &mut std::ptr::null_mut()) };
        assert_eq!(ended, SUCCESS);
        assert_eq!(values.as_host_vec()?, [comm.ranks() as u32; 9]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn a_buffer_is_freed_by_a_thread_that_has_no_context() {
    /// Says whether freeing its memory has worked.
    struct Watched(Option<DeviceBuffer<u8>>, mpsc::Sender<bool>);

    // SAFETY: it only forwards.
    unsafe impl DeviceMemory for Watched {
        type Element = u8;

        fn address(&self) -> usize {
            self.0.as_ref().map_or(0, DeviceMemory::address)
        }

        fn count(&self) -> usize {
            self.0.as_ref().map_or(0, DeviceMemory::count)
        }
    }

    impl Drop for Watched {
        fn drop(&mut self) {
            self.1.send(DeviceBuffer::drop(self.0.take().unwrap()).is_ok()).unwrap();
        }
    }

    jobs(|_, gpu| {
        let (sender, was_freed) = mpsc::channel();
        let buffer = gpu.buffer(Watched(Some(DeviceBuffer::from_slice(&[4])?), sender));
        let dropping = std::thread::spawn(move || drop(buffer));
        assert!(dropping.join().is_ok() && was_freed.recv()?);
        Ok(())
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn a_device_that_is_not_there_is_an_error() {
    let error = Gpu::new(4096).unwrap_err();
    println!("{error}");
    assert_eq!(error.kind(), ErrorKind::Device);
    assert!(error.to_string().contains("no CUDA d"), "{error}");
}

#[test]
#[ignore = "needs the stand-in for the driver"]
fn stand_in_with_no_device_or_no_memory_to_pin_gives_a_clear_error() {
    if std::env::var_os("STAND_IN_DEVICES").is_some() {
        return println!("{}", Gpu::new(0).unwrap_err());
    }
    for (variables, text) in [
        (
            &["STAND_IN_DEVICES=0"][..],
            "no CUDA driver or device can be used: cuInit: no CUDA-capable",
        ),
        (
            &["STAND_IN_DEVICES=1", "STAND_IN_NO_PINNING=1"],
            "cannot pin 8388608 bytes: cuMemHostAlloc: out of",
        ),
    ] {
        let mut child = Command::new("env");
        child.args(variables).args(["timeout", "20"]).arg(std::env::current_exe().unwrap());
        let output = child.args(["--ignored", "--nocapture", "stand_in"]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(text), "{output:?}");
    }
}
