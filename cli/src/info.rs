//! `rondel info`: what this build and this machine offer, and the settings in force.

use std::io::{self, Write};
use std::process::ExitCode;

use rondel_progress::kernels::Level;
use rondel_transport::connect::rdma_device_under;
use rondel_transport::fabric::{Allowed, Library, Survey};
use rondel_transport::filter::Filter;
use rondel_transport::network::Site;
use rondel_transport::shm::MOST_RANKS;
use rondel_transport::tcp::interfaces;
use rondel_transport::topology::Topology;

/// Show the transports, the libfabric provider, the vector level, the CPUs and the settings in force
#[derive(clap::Args)]
pub struct Args {}

pub fn main(Args {}: Args) -> anyhow::Result<ExitCode> {
    let settings = rondel::Settings::from_env()?;
    let levels: Vec<_> = Level::available().map(|level| level.to_string()).collect();
    let mut out = io::stdout().lock();
    writeln!(out, "version       {}", env!("CARGO_PKG_VERSION"))?;
    let library = Library::system();
    let fabric = if library.is_ok() { ", libfabric" } else { "" };
    writeln!(out, "transports    shm (up to {MOST_RANKS} ranks), tcp{fabric}")?;
    writeln!(out, "vector level  {} (of {})", Level::best(), levels.join(", "))?;
    writeln!(out, "cores         {}", std::thread::available_parallelism()?)?;
    write!(out, "{}", Topology::allowed())?;
    writeln!(out, "devices       none: buffers are in host memory")?;
    let device = rdma_device_under("/".as_ref());
    match (&device, &library) {
        (None, _) => writeln!(out, "rdma          no device")?,
        (Some(device), Err(_)) => {
            writeln!(out, "rdma          unusable: {device} needs libfabric")?
        }
        (Some(_), Ok(_)) => {}
    }
    match library {
        Ok(library) => show_fabric(&mut out, library, device.is_some())?,
        Err(cause) => writeln!(out, "libfabric     {cause}")?,
    }
    write!(out, "\n{settings}")?;
    Ok(ExitCode::SUCCESS)
}

/// What local rank 0 would take on these CPUs, with shared memory serving its own host.
fn show_fabric(out: &mut impl Write, library: Library, has_rdma: bool) -> anyhow::Result<()> {
    let list = |name| {
        std::env::var(name).unwrap_or_default().parse::<Filter>().map_err(anyhow::Error::msg)
    };
    let (interfaces, providers) = (list("RONDEL_IFACE")?, list("RONDEL_FABRIC_PROVIDERS")?);
    let choose = |spans_hosts: bool, only_rdma| {
        let site = Site {
            rank: 0,
            ranks: 2,
            local_rank: 0,
            spans_hosts,
            has_local_peers: !spans_hosts,
            secret: Default::default(),
            link_timeout: Default::default(),
        };
        let addresses =
            interfaces::usable(&interfaces, spans_hosts)?.into_iter().map(|it| it.address.addr());
        let allowed =
            Allowed { providers: providers.clone(), interfaces: interfaces.clone(), only_rdma };
        let survey = Survey::take(library, site, allowed, addresses.collect())?;
        survey.choose(&[survey.entry()].iter().collect())
    };
    match has_rdma.then(|| choose(true, true)) {
        None => {}
        Some(Ok(choice)) => writeln!(out, "rdma          {}", choice.offer)?,
        Some(Err(cause)) => writeln!(out, "rdma          unusable: {cause}")?,
    }
    writeln!(out, "libfabric     {}", library.version())?;
    for (job, spans_hosts) in [("one host", false), ("many hosts", true)] {
        let choice = choose(spans_hosts, false);
        match choice {
            Err(cause) => writeln!(out, "  {job:<12}{cause}")?,
            Ok(choice) => {
                writeln!(out, "  {job:<12}{}", choice.offer)?;
                writeln!(out, "    provider  {}", choice.why_provider)?;
                writeln!(out, "    NIC       {}", choice.why_nic)?;
                for (provider, why) in choice.passed_over {
                    writeln!(out, "    not       {provider}: {why}")?;
                }
            }
        }
    }
    Ok(())
}
