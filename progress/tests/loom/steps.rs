//! The steps of compositions, which run outside the lock: on a thread that drives, or on one of their own.

use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};
use std::task::Wake;
use std::time::Duration;

use rondel_algorithms::Selector;
use rondel_progress::Progress::{Auto, Poll};
use rondel_progress::compose::{Composer, Linked, Operand, Step, Use};
use rondel_progress::{Cause, Channel, Context, Group, Ticket};
use rondel_transport::Seating;
use rondel_transport::shm::SharedMemory;

use crate::rank::Rank;
use crate::{Flag, model, model_within};

/// That of a rank by itself, which has bound the barrier that a composition needs.
pub static CONTEXT: LazyLock<Arc<Context>> = LazyLock::new(|| {
    let (group, selector) = (Group::new(0, [0]), Arc::new(Selector::default()));
    let context = Arc::new(Context::new(group, selector, None, &Seating::default()));
    // Binding works only within a model, and needs much stack.
    let shared = context.clone();
    loom::model(move || {
        let composer = Composer::new(shared.clone());
        let bind = move || drop(composer.link().unwrap());
        loom::thread::Builder::new().stack_size(1 << 20).spawn(bind).unwrap().join().unwrap();
    });
    context
});

/// Stands for a call's memory. loom reports a race if the sequel and the collector can both touch it.
#[derive(Default)]
struct Witness(loom::cell::UnsafeCell<bool>);

// SAFETY: loom checks every access.
unsafe impl Sync for Witness {}

impl Witness {
    /// Says whether it had been touched before.
    fn touch(&self) -> bool {
        // SAFETY: loom checks it.
        self.0.with_mut(|it| unsafe { it.replace(true) })
    }
}

/// A composition of one rank, whose steps each raise a flag and then touch a witness.
struct Steps {
    channel: Channel<SharedMemory>,
    linked: Linked,
    ticket: Option<Ticket>,
    has_begun: Vec<Arc<Flag>>,
    witness: Arc<Witness>,
    _byte: Box<u8>,
}

impl Steps {
    /// Starts one with a step for each of `are_elementwise`. Each waits for the one before.
    fn start(rank: &Rank, are_elementwise: &[bool]) -> Self {
        let context = CONTEXT.clone();
        let (mut composer, mut byte) = (Composer::new(context.clone()), Box::new(0));
        let (start, witness) = (NonNull::from(&mut *byte), Arc::new(Witness::default()));
        composer.add_buffer(start.as_ptr(), 1, None);
        let add = |(&is_elementwise, earlier): (&bool, usize)| {
            let has_begun = Arc::new(Flag::default());
            let shared = (has_begun.clone(), witness.clone());
            let work = Arc::new(move |_: &[_]| {
                shared.0.wake_by_ref();
                // Lets other threads in, as a slow step does.
                loom::thread::yield_now();
                assert_eq!(
                    shared.1.touch(),
                    earlier > 0,
                    "it was collected before its step had run"
                );
            });
            let operand =
                Operand { buffer: 0, start, elements: 0..1, element_bytes: 1, is_for: Use::Write };
            let step = Step { name: "touch", operands: vec![operand], is_elementwise, work };
            composer.add_step(String::new(), step).unwrap();
            has_begun
        };
        let has_begun = are_elementwise.iter().zip(0..).map(add).collect();
        let linked = composer.link().unwrap().finish("steps", context.group());
        let channel = Channel::open(&rank.engine, context, 2);
        // SAFETY: each model waits for it before it drops this.
        let ticket =
            unsafe { rank.engine.start_linked(&channel.prepare_linked(&linked), &linked) }.ok();
        Self { channel, linked, ticket, has_begun, witness, _byte: byte }
    }

    /// Also checks that a step has run, and that none still does.
    fn wait(self) -> Result<(), Cause> {
        // SAFETY: it was started there.
        let outcome = unsafe { self.channel.engine().wait_linked(self.ticket.unwrap()) };
        assert!(self.witness.touch());
        drop(self.linked);
        outcome.map_err(|error| error.cause)
    }
}

#[test]
fn a_waiter_goes_on_from_a_step_that_another_thread_has_computed() {
    model([Poll, Poll], |rank, _| {
        let steps = Steps::start(rank, &[true, false]);
        let driving = rank.spawn(|rank| rank.engine.progress());
        steps.wait().unwrap();
        driving.join().unwrap();
    });
}

#[test]
fn the_helper_and_a_thread_of_its_own_run_steps_with_their_caller_away() {
    model_within(2, [Auto, Poll], |rank, _| {
        let steps = Steps::start(rank, &[false, true]);
        steps.has_begun[1].wait();
        steps.wait().unwrap();
    });
}

#[test]
fn a_whole_step_runs_once_whether_its_waiter_or_the_helper_finds_it() {
    model_within(2, [Auto, Poll], |rank, _| Steps::start(rank, &[false]).wait().unwrap());
}

#[test]
fn a_failed_composition_ends_only_once_its_step_has_returned() {
    model([Poll, Poll], |rank, _| {
        let steps = Steps::start(rank, &[true]);
        let driving = rank.spawn(|rank| rank.engine.progress());
        steps.has_begun[0].wait();
        rank.close(Duration::ZERO);
        assert!(matches!(steps.wait(), Ok(()) | Err(Cause::ShutDown)));
        driving.join().unwrap();
    });
}

#[test]
fn a_step_that_a_start_leaves_due_wakes_the_thread_that_sleeps() {
    model([Poll, Poll], |sender, receiver| {
        let waiting = receiver.spawn_calls(1, crate::ONE_FRAME);
        let steps = Steps::start(receiver, &[true]);
        steps.has_begun[0].wait();
        sender.wait(sender.start(crate::ONE_FRAME)).unwrap();
        waiting.join().unwrap();
        steps.wait().unwrap();
    });
}
