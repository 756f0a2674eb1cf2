//! `stylus deploy`: the files that run a pipeline as services.
//!
//! | Module | Does |
//! | --- | --- |
//! | `plan` | decides which services there are |
//! | `needs` | finds the files, folders and variables that they use |
//! | `container` | says where those are in the image, for `kubernetes` and `compose` |
//! | `systemd`, `kubernetes`, `compose` | write a plan in their formats |
//! | `output` | prints the files, or puts them in a folder |

mod compose;
mod container;
mod imports;
mod kubernetes;
mod needs;
mod output;
mod plan;
mod systemd;
mod yaml;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use plan::Plan;
use stylus_pipelines::file::Loading;
use stylus_typed::Registry;

use crate::cli::{self, Common};
use crate::exit::usage;
use crate::project::Project;

#[derive(Args)]
pub(crate) struct Options {
    /// What will run the services
    target: Target,
    /// Write the files into this folder [default: print them]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// systemd, compose: the broker's address on the machine [default: the file's, else 127.0.0.1:7400]
    #[arg(long, value_name = "ADDR", value_parser = cli::address)]
    listen: Option<String>,
    /// systemd, compose: the broker's HTTP address; systemd's other services take the next ports [default: 127.0.0.1:9400]
    #[arg(long, value_name = "ADDR")]
    http: Option<std::net::SocketAddr>,
    /// systemd: the user of the services [default: the owner of the pipeline file]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// kubernetes, compose: the image to run [default: stylus:VERSION]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// kubernetes, compose: use TLS, with tls.crt, tls.key and ca.crt from a Secret or a folder
    #[arg(long)]
    tls: bool,
    /// kubernetes: the size of each volume, in GiB [default: 10]
    #[arg(long, value_name = "GIB", value_parser = clap::value_parser!(u32).range(1..))]
    disk: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Target {
    Systemd,
    Kubernetes,
    Compose,
}

pub(crate) fn run(common: Common, registry: &Registry, options: &Options) -> anyhow::Result<()> {
    options.check()?;
    // What a stand-in gets wrong says less than that the variable is not set.
    let project = Project::open(common.clone(), registry, &Loading::default()).or_else(|unset| {
        Project::open(common, registry, &Loading { has_stand_ins: true, ..Loading::default() }).map_err(|_| unset)
    })?;
    let plan = Plan::new(&project)?;
    let files = match options.target {
        Target::Systemd => systemd::files(&plan, options)?,
        Target::Kubernetes => kubernetes::files(&plan, options)?,
        Target::Compose => compose::files(&plan, options)?,
    };
    output::write(&plan.name, &files, options.out.as_deref())
}

impl Options {
    fn check(&self) -> anyhow::Result<()> {
        use Target::{Compose, Kubernetes, Systemd};
        let flags: [(_, _, &[_]); 6] = [
            ("listen", self.listen.is_some(), &[Systemd, Compose]),
            ("http", self.http.is_some(), &[Systemd, Compose]),
            ("user", self.user.is_some(), &[Systemd]),
            ("image", self.image.is_some(), &[Kubernetes, Compose]),
            ("tls", self.tls, &[Kubernetes, Compose]),
            ("disk", self.disk.is_some(), &[Kubernetes]),
        ];
        match flags.iter().find(|(_, is_given, targets)| *is_given && !targets.contains(&self.target)) {
            Some((flag, ..)) => Err(usage(format!("--{flag} is not for this target; see `stylus deploy --help`"))),
            None => Ok(()),
        }
    }

    fn http(&self) -> std::net::SocketAddr {
        self.http.unwrap_or(([127, 0, 0, 1], plan::HTTP_PORT).into())
    }

    fn image(&self) -> &str {
        self.image.as_deref().unwrap_or(concat!("stylus:", env!("CARGO_PKG_VERSION")))
    }
}
