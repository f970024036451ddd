//! From a method's arguments to a call's description, and the memory that it borrows.

use std::sync::Arc;

use pyo3::prelude::*;
use rondel::Averaging;
use rondel::raw::Channel;
use rondel_progress::{
    Access, CallKind, Context, Description, Elements, Memory, Operands, OperatorKind, Pair, Relay,
    View, accesses, check_shape, describe, describe_transfer, kernels,
};
use rondel_schedule::{Aliasing, Basic, Collective, Placement, Shape};

use crate::arrays::{Buffer, Element, Snapshot};
use crate::error::{about, invalid, refuse};
use crate::operator::Operator;
use crate::settled::Settled;
use crate::sizing::Prepared;

type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// What a caller has passed.
pub struct Arguments<'a, 'py> {
    kind: CallKind,
    input: Option<Object<'a, 'py>>,
    output: Option<Object<'a, 'py>>,
    operator: Option<Operator>,
    root: isize,
}

impl<'a, 'py> Arguments<'a, 'py> {
    /// Those of a call with no buffers.
    pub fn new(collective: Collective) -> Self {
        let kind = CallKind::Collective(collective);
        Self { kind, input: None, output: None, operator: None, root: 0 }
    }

    pub fn of_pair(pair: Pair, array: Object<'a, 'py>) -> Self {
        Self { kind: CallKind::Pair(pair), ..Self::new(Collective::Bcast).in_place_or(array, None) }
    }

    /// A rank may pass `None` for a buffer that it does not use.
    pub fn between(self, input: Object<'a, 'py>, output: Object<'a, 'py>) -> Self {
        let given = |object: Object<'a, 'py>| (!object.is_none()).then_some(object);
        Self { input: given(input), output: given(output), ..self }
    }

    pub fn in_place_or(self, array: Object<'a, 'py>, output: Option<Object<'a, 'py>>) -> Self {
        self.between(array, output.unwrap_or(array))
    }

    pub fn with_operator(self, operator: Operator) -> Self {
        Self { operator: Some(operator), ..self }
    }

    pub fn with_root(self, root: isize) -> Self {
        Self { root, ..self }
    }

    pub fn kind(&self) -> CallKind {
        self.kind
    }

    /// What the call returns: its output, as it was passed.
    fn result(&self, py: Python<'py>) -> Py<PyAny> {
        self.output.map_or_else(|| py.None(), |it| it.clone().unbind())
    }

    /// The input (0) or the output (1), if the call uses it.
    fn buffer(&self, side: usize, access: Access) -> PyResult<Option<Buffer>> {
        let (name, object) = [("the input", self.input), ("the output", self.output)][side];
        let name = if self.kind.collective() == Collective::Bcast { "the buffer" } else { name };
        let borrow = || {
            let object =
                object.ok_or_else(|| invalid(format_args!("{name} is None on this rank")))?;
            Buffer::borrow(object, access == Access::Write)
                .map_err(|it| about(object.py(), name, it))
        };
        (access != Access::None).then(borrow).transpose()
    }

    /// Whether one object is both input and output, where that says to work in place.
    fn is_one_buffer(&self, shape: &Shape) -> bool {
        self.input.zip(self.output).is_some_and(|(input, output)| input.is(output))
            && shape.input_blocks(1) == shape.output_blocks(1)
    }
}

/// Arguments that outlive the method that was given them.
pub struct Kept {
    rest: (CallKind, Option<Operator>, isize),
    buffers: [Option<Py<PyAny>>; 2],
}

impl Kept {
    pub fn new(&Arguments { kind, input, output, operator, root }: &Arguments<'_, '_>) -> Self {
        let buffers = [input, output].map(|it| it.map(|object| object.clone().unbind()));
        Self { rest: (kind, operator, root), buffers }
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> Arguments<'_, 'py> {
        let [input, output] = self.buffers.each_ref().map(|it| it.as_ref().map(|it| it.bind(py)));
        let (kind, operator, root) = self.rest;
        Arguments { kind, input, output, operator, root }
    }
}

enum Input {
    None,
    Borrowed(Buffer),
    Copied(Snapshot),
    /// The parts of a compound call, and what owns its stages.
    Parts(#[expect(dead_code, reason = "it is only kept")] (Vec<Buffer>, Py<PyAny>)),
}

/// A call that can be started once. It must outlive its run.
pub struct Call {
    description: Description,
    input: Input,
    output: Option<Buffer>,
    relay: Option<Relay>,
    averaging: Option<Settled<Averaging>>,
}

/// A call, its operands, and what it returns.
pub type Made = (Call, Operands, Py<PyAny>);

impl Call {
    /// Describes a call, or refuses it.
    pub fn make(
        py: Python<'_>,
        channel: &Channel,
        arguments: &Arguments<'_, '_>,
    ) -> PyResult<Made> {
        let context = channel.context();
        let call = match arguments.kind {
            CallKind::Pair(pair) => Self::transfer(arguments, Err(pair), pair.is_sender),
            CallKind::Collective(collective) => Self::collective(context, collective, arguments),
            CallKind::Composed(_) => unreachable!("no method has such arguments"),
        };
        let mut call = call.map_err(|cause| refuse(py, channel, arguments.kind, cause))?;
        let operands = call.locate();
        Ok((call, operands, arguments.result(py)))
    }

    pub fn compound(py: Python<'_>, prepared: Prepared) -> Made {
        let Prepared { description, operands, parts, result } = prepared;
        let input = Input::Parts((parts, result.clone_ref(py)));
        (Self::plain(description, input, None), operands, result)
    }

    fn plain(description: Description, input: Input, output: Option<Buffer>) -> Self {
        Self { description, input, output, relay: None, averaging: None }
    }

    fn transfer(
        arguments: &Arguments<'_, '_>,
        route: Result<u32, Pair>,
        is_sender: bool,
    ) -> PyResult<Self> {
        let output = arguments.buffer(1, if is_sender { Access::Read } else { Access::Write })?;
        let description = describe_transfer(route, output.as_ref().expect("it is used").view());
        Ok(Self::plain(description, Input::None, output))
    }

    fn collective(
        context: &Arc<Context>,
        collective: Collective,
        arguments: &Arguments<'_, '_>,
    ) -> PyResult<Self> {
        let root = usize::try_from(arguments.root);
        let root =
            root.map_err(|_| invalid(format_args!("there is no root {}", arguments.root)))?;
        let shape = context.shape(collective, root);
        check_shape(&shape).map_err(|cause| invalid(&*cause))?;
        let mut description = Description::empty(collective);
        match collective {
            Collective::Bcast => {
                return Self::transfer(arguments, Ok(root as u32), root == shape.rank);
            }
            Collective::Barrier => return Ok(Self::plain(description, Input::None, None)),
            _ => {}
        }
        let (uses, mut placement) = accesses(&shape, arguments.is_one_buffer(&shape));
        let (mut input, output) = (arguments.buffer(0, uses[0])?, arguments.buffer(1, uses[1])?);
        let elements = elements(collective, arguments.operator, [input.as_ref(), output.as_ref()])?;
        if input.as_ref().zip(output.as_ref()).is_some_and(|it| lies_in_place(&shape, it)) {
            (input, placement) = (None, Placement::InPlace);
        }
        let (input, input_view) = match input {
            Some(input) if output.as_ref().is_some_and(|output| input.overlaps(output)) => {
                let (snapshot, view) = Snapshot::of(&input)?;
                (Input::Copied(snapshot), Some(view))
            }
            Some(input) => {
                let view = input.view();
                (Input::Borrowed(input), Some(view))
            }
            None => (Input::None, None),
        };
        let output_view = output.as_ref().map(Buffer::view);
        let views = (input_view.as_ref().map(View::lent), output_view.as_ref().map(View::lent));
        describe(&shape, views, placement, elements, &mut description)
            .map_err(|it| invalid(&*it))?;
        description
            .lay_out(input_view.and_then(|it| it.layout), output_view.and_then(|it| it.layout));
        let relay = Relay::begin(context, &mut description, None);
        let mut call = Self { relay, ..Self::plain(description, input, output) };
        if arguments.operator == Some(Operator::Mean) {
            let (mut averaging, memory) = (Averaging::default(), call.memory());
            // SAFETY: these are the buffers that were described.
            unsafe { averaging.begin(&shape, &mut call.description, memory) }
                .map_err(|it| invalid(&*it))?;
            call.averaging = Some(Settled::new(averaging));
        }
        Ok(call)
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Where its input and its output lie.
    fn memory(&mut self) -> [Memory; 2] {
        let output = self.output.as_ref().map(Buffer::memory);
        let input = match &mut self.input {
            Input::None | Input::Parts(_) => None,
            Input::Borrowed(buffer) => Some(buffer.memory()),
            Input::Copied(snapshot) => Some(snapshot.memory()),
        };
        let either = |own: Option<Memory>, other| own.or(other).unwrap_or_default();
        [either(input, output), either(output, input)]
    }

    /// The operands, which keep their promise while this call lives.
    fn locate(&mut self) -> Operands {
        let [input, output] = self.memory();
        let operands = Operands { input, output, ..Operands::default() };
        // SAFETY: only `make` comes here, before the call is started.
        unsafe {
            match (&mut self.relay, &self.averaging) {
                (Some(relay), _) => relay.locate(operands),
                (_, Some(averaging)) => (*averaging.get()).locate(operands),
                _ => operands,
            }
        }
    }
}

/// Whether the input is just that part of the output which it would be in a call in place.
fn lies_in_place(shape: &Shape, (input, output): (&Buffer, &Buffer)) -> bool {
    let (Some(Aliasing::InputInOutput { first }), Some(input), Some(output)) =
        (shape.aliasing(), input.span(), output.span())
    else {
        return false;
    };
    let block = output.len() / shape.output_blocks(1);
    input.start == output.start + first * block && input.len() == shape.input_blocks(1) * block
}

/// Checks the types of the buffers against each other and the operator.
fn elements(
    collective: Collective,
    operator: Option<Operator>,
    buffers: [Option<&Buffer>; 2],
) -> PyResult<Elements> {
    let [input, output] = buffers.map(|it| it.and_then(Buffer::element));
    let may_mix = matches!(collective, Collective::Alltoallw | Collective::NeighborAlltoallw);
    if !may_mix && buffers.iter().flatten().any(|it| it.element().is_none() && it.view().bytes > 0)
    {
        return Err(invalid("the arrays of a list must have one type, except in alltoallw"));
    }
    if let Some((input, output)) = input.zip(output).filter(|_| !may_mix)
        && (!input.goes_with(output) || (operator.is_some() && input != output))
    {
        return Err(invalid(format_args!("the input holds {input}, but the output {output}")));
    }
    let element = input.or(output).unwrap_or(&Element::Number(Basic::U8));
    let unit = element.packed_bytes().max(1);
    let reduction = operator.map(|operator| {
        let builtin =
            if *element == Element::Bool { operator.on_booleans() } else { operator }.builtin();
        let works_on = |&basic: &Basic| match operator {
            Operator::Mean => kernels::mean_rule(basic).is_some(),
            _ => kernels::kernel(builtin, basic).is_some(),
        };
        match element.basic().filter(works_on) {
            Some(basic) => Ok((OperatorKind::Builtin(builtin), Some(basic), unit)),
            None => Err(invalid(format_args!("there is no {builtin} of {element}"))),
        }
    });
    Ok(Elements { unit, reduction: reduction.transpose()?, may_have_room: false, are_typed: true })
}
