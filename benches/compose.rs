//! What a composition costs beside its calls in turn, and what a sum gains by travelling as `bf16`.

use std::time::Instant;

use rondel::{Comm, Composed, Max, Persistent, Result, Sum};

const BATCHES: usize = 15;

/// The median microseconds of each of `forms`, whose batches alternate.
fn time<const N: usize>(
    comm: &Comm,
    calls: usize,
    mut forms: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    let mut times = [[0.0; BATCHES]; N];
    for batch in 0..BATCHES {
        for (form, times) in forms.iter_mut().zip(&mut times) {
            comm.barrier()?;
            let began = Instant::now();
            (0..calls).try_for_each(|_| form())?;
            times[batch] = began.elapsed().as_secs_f64() * 1e6 / calls as f64;
            comm.allreduce(&mut times[batch], Max)?;
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(BATCHES / 2, f64::total_cmp).1))
}

fn run(request: &mut Persistent<Composed>) -> Result<()> {
    request.start()?;
    request.wait().map(drop)
}

fn halve(values: &mut [f64]) {
    values.iter_mut().for_each(|it| *it /= 2.0);
}

fn short(comm: &Comm) -> Result<()> {
    let compose = |is_whole| {
        let mut c = comm.compose("short");
        let value = c.buffer(vec![0.0]);
        c.allreduce(value, Sum);
        if is_whole {
            c.compute("halve", value.write(), halve)
        } else {
            c.map("halve", value.write(), halve)
        }
        c.allreduce(value, Sum);
        c.finish()
    };
    let (mut value, mut mapped, mut computed) = ([0.0], compose(false)?, compose(true)?);
    let mut in_turn = || {
        comm.allreduce(&mut value, Sum)?;
        halve(&mut value);
        comm.allreduce(&mut value, Sum)
    };
    let [in_turn, mapped, computed] =
        time(comm, 2000, [&mut in_turn, &mut || run(&mut mapped), &mut || run(&mut computed)])?;
    let [making] = time(comm, 20, [&mut || Ok(compose(false).map(drop)?)])?;
    if comm.rank() == 0 {
        println!("allreduce, step, allreduce of 8 bytes: {in_turn:.2} µs in turn");
        println!(
            "  composed: {mapped:.2} µs with map, {computed:.2} with compute, {making:.0} to make"
        );
    }
    Ok(())
}

fn narrow(comm: &Comm, count: usize) -> Result<()> {
    let (mut c, mut plain) = (comm.compose("narrow"), vec![0.0_f32; count]);
    let values = c.buffer(plain.clone());
    c.allreduce_as_bf16(values);
    let mut request = c.finish()?;
    let [wide, narrow] =
        time(comm, 2, [&mut || comm.allreduce(&mut plain, Sum), &mut || run(&mut request)])?;
    if comm.rank() == 0 {
        let (mebibytes, ratio) = (count >> 18, wide / narrow);
        println!(
            "allreduce of {mebibytes} MiB: {wide:.0} µs, and {narrow:.0} as bf16; {ratio:.2} times as fast"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    rondel::init_or_spawn(2, |comm| {
        short(comm)?;
        [1 << 20, 1 << 24].into_iter().try_for_each(|count| narrow(comm, count))
    })
}
