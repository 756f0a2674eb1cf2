//! Plans a node that is written in Rust or Python, or that runs a program.

use stylus::node::{Input, Node, Origin, Output};
use stylus::processor::Processor;
use stylus::schema::{self, Column};
use stylus_client::protocol::StreamConfig;
use stylus_typed::Registry;
use stylus_typed::plan::{self, Inlet, Kind, Outlet, Program, Shape, Spec};

use crate::file::{Code, Described, Language, NodeEntry};
use crate::sql::{APPEND_TIME, Catalog, Stream, definition};
use crate::{Error, suggest};

/// A program, and all that its node is to do around it.
#[derive(Debug)]
pub(crate) struct Job {
    program: Program,
    spec: Spec,
}

struct Planner<'a> {
    entry: &'a NodeEntry,
    code: &'a Code,
    /// In the order of `inputs`.
    streams: Vec<&'a Stream>,
}

impl Job {
    /// Fills in what `node` reads and writes, and returns its outputs as other nodes see them. The nodes that it
    /// reads must have been planned.
    pub(crate) fn plan(
        (entry, code): (&NodeEntry, &Code),
        node: &mut Node,
        catalog: &Catalog,
        registry: &Registry,
    ) -> Result<(Self, Vec<Stream>), Error> {
        let find = |(name, place): &(String, crate::error::Place)| {
            catalog.input(name).map_err(|why| place.error(format!("node `{}`: `inputs`: {why}", entry.name)))
        };
        let planner = Planner { entry, code, streams: code.inputs.iter().map(find).collect::<Result<_, _>>()? };
        let (program, name) = planner.program(registry)?;
        node.inputs = planner.streams.iter().map(|stream| input(stream)).collect();
        let spec = planner.spec(program.kind(), node)?;
        node.layout = planner.layout(program.kind(), &name, &spec);
        node.definition = planner.definition(&name, &spec, node);

        let streams: Vec<_> = code.outputs.iter().map(|output| stream(output, node)).collect();
        let output = |it: &Stream| Output {
            stream: it.config.clone(),
            columns: it.columns.clone(),
            times: it.times(),
            round: None,
        };
        node.outputs = streams.iter().map(output).collect();
        if spec.repartitions {
            let (stream, times, origin) =
                (node.repartition(1), vec!["clock".to_owned()], Origin::Repartition { round: 1 });
            node.inputs.push(Input {
                stream: stream.clone(),
                columns: Vec::new(),
                times: times.clone(),
                origin,
                sieve: None,
            });
            node.outputs.push(Output { stream, columns: Vec::new(), times, round: Some(1) });
        }
        Ok((Self { program, spec }, streams))
    }

    pub(crate) fn kind(&self) -> Kind {
        self.program.kind()
    }

    pub(crate) fn processor(&self, node: &Node) -> Box<dyn Processor> {
        self.program.processor(&self.spec, node)
    }
}

/// All of a stream's columns, and the first of its times.
fn input(stream: &Stream) -> Input {
    let (mut columns, mut times) = (stream.columns.clone(), stream.times());
    if matches!(stream.origin, Origin::Source(rules) if rules.from_append)
        && columns.iter().all(|column| column.name != APPEND_TIME)
    {
        columns.push(Column::new(APPEND_TIME, schema::Kind::Timestamp));
        times.push(APPEND_TIME.into());
    }
    times.truncate(1);
    Input { stream: stream.config.clone(), columns, times, origin: stream.origin.clone(), sieve: None }
}

fn stream(output: &Described, node: &Node) -> Stream {
    let suffix = if output.name.is_empty() { String::new() } else { format!(".{}", output.name) };
    let (columns, shape) = output.source.as_ref().map(Stream::of).map(|it| (it.columns, it.shape)).unwrap_or_default();
    Stream {
        name: format!("{}{suffix}", node.name),
        config: StreamConfig { name: format!("{}{suffix}", node.stream), ..node.output() },
        origin: Origin::Node { journal: node.journal() },
        columns,
        shape,
    }
}

impl Planner<'_> {
    fn has(&self, key: &str) -> bool {
        self.code.places.iter().any(|(name, _)| name == key)
    }

    /// A fault on the line of `key`, or else on that of the node's program.
    fn error(&self, key: &str, message: impl std::fmt::Display) -> Error {
        let place = self.code.places.iter().find(|(name, _)| name == key).map_or(&self.entry.place, |(_, place)| place);
        place.error(format!("node `{}`: `{key}`: {message}", self.entry.name))
    }

    /// The program, and what a layout calls it.
    fn program(&self, registry: &Registry) -> Result<(Program, String), Error> {
        Ok(match &self.code.language {
            Language::Rust(name) => {
                let program = self.rust(name, registry)?;
                let key = program.key_type().map(|key| format!(" by {key}")).unwrap_or_default();
                (program, format!("processor {name}{key}"))
            }
            Language::Python(script) => {
                (Program::python(script.clone()), format!("python by ({})", self.key_types(&script.key_by)?))
            }
            Language::Command(command) => (Program::command(command.clone()), "command".into()),
        })
    }

    fn rust(&self, name: &str, registry: &Registry) -> Result<Program, Error> {
        let Some((_, registered)) = plan::processors(registry).find(|(known, _)| *known == name) else {
            let advice = match plan::processors(registry).map(|(known, _)| known).collect::<Vec<_>>() {
                known if known.is_empty() => "; use the binary of the crate that registers it".into(),
                known => suggest::advice(name, known),
            };
            return Err(self.error("processor", format!("this binary has no processor `{name}`{advice}")));
        };
        if let Shape::Enum(variants) = registered.input
            && variants.len() != self.streams.len()
        {
            let (count, variants) = (variants.len(), variants.join(", "));
            return Err(self.error("inputs", format!("`{name}` takes {count}, in this order: {variants}")));
        }
        for (index, stream) in self.streams.iter().enumerate() {
            if let Some(why) = (registered.misfit)(index, &stream.columns) {
                let stream = &stream.name;
                return Err(self.error("inputs", format!("`{name}` cannot read the columns of `{stream}`: {why}")));
            }
        }
        let mut given = self.code.params.as_object().into_iter().flat_map(|params| params.keys());
        if let Shape::Struct(known) = registered.parameters
            && let Some(unknown) = given.find(|key| !known.contains(&key.as_str()))
        {
            let advice = suggest::advice(unknown, known.iter().copied());
            return Err(self.error("params", format!("`{name}` has no parameter `{unknown}`{advice}")));
        }
        (registered.build)(&self.code.params).map_err(|why| self.error("params", why))
    }

    /// The types of a script's key, which must be the same in every input for their records to meet.
    fn key_types(&self, key_by: &[Vec<String>]) -> Result<String, Error> {
        let mut all = Vec::new();
        for (stream, names) in self.streams.iter().zip(key_by) {
            let kind = |name: &String| match stream.columns.iter().find(|column| column.name == *name) {
                Some(Column { kind: schema::Kind::Json, .. }) => {
                    Err(format!("`{name}` is json, which can write one value in many ways; select a part of it first"))
                }
                Some(column) => Ok(column.kind.name()),
                None => {
                    let advice = suggest::advice(name, stream.columns.iter().map(|column| column.name.as_str()));
                    Err(format!("`{}` has no column `{name}`{advice}", stream.name))
                }
            };
            let kinds = names.iter().map(kind).collect::<Result<Vec<_>, _>>();
            all.push(kinds.map_err(|why| self.error("key_by", why))?.join(", "));
        }
        all.dedup();
        if let [first, other, ..] = &all[..] {
            return Err(self.error("key_by", format!("the key is ({first}) in one input and ({other}) in another")));
        }
        Ok(all.concat())
    }

    fn spec(&self, kind: Kind, node: &Node) -> Result<Spec, Error> {
        let (code, is_stateful) = (self.code, kind == Kind::Stateful);
        let outlet = |Described { name, source, lateness }: &Described| {
            let time = source.as_ref().and_then(|it| it.columns.iter().find(|c| it.time.as_ref() == Some(&c.name)));
            Outlet { name: name.clone(), time: time.cloned(), lateness: *lateness }
        };
        let outputs: Vec<_> = code.outputs.iter().map(outlet).collect();
        let keeps_time = outputs.iter().any(|output| output.time.is_some());
        let has_event_times = self.streams.iter().all(|stream| !stream.times().is_empty());
        let is_in_time_order = is_stateful && code.is_in_time_order.unwrap_or(has_event_times || keeps_time);

        const STATEFUL: &str = "it is for a stateful processor, or a script with `key_by`";
        let faults = [
            ("order", self.has("order") && !is_stateful, STATEFUL),
            ("ttl", self.has("ttl") && !is_stateful, STATEFUL),
            ("batch", self.has("batch") && is_stateful, "it is for a script without `key_by`"),
            ("window", self.has("window") && kind != Kind::Monoid, "it is for a monoid"),
            ("window", !self.has("window") && kind == Kind::Monoid, "a monoid needs one, as in `window = \"1m\"`"),
            (
                "order",
                is_stateful && keeps_time && !is_in_time_order,
                "results keep a `time` only in the order \"time\"",
            ),
        ];
        if let Some((key, _, why)) = faults.into_iter().find(|(_, is_fault, _)| *is_fault) {
            return Err(self.error(key, why));
        }
        let needs = [
            ("window", kind == Kind::Monoid),
            ("ttl", self.has("ttl")),
            ("time", keeps_time),
            ("order", is_in_time_order),
        ];
        let timeless = self.streams.iter().zip(&node.inputs).find(|(_, input)| input.times.is_empty());
        if let (Some((key, _)), Some((stream, _))) = (needs.into_iter().find(|(_, is_needed)| *is_needed), timeless) {
            return Err(self.error(key, format!("it needs event time, and `{}` has none", stream.name)));
        }
        Ok(Spec {
            inputs: self.streams.iter().map(|it| Inlet { name: it.name.clone(), fields: it.columns.len() }).collect(),
            outputs,
            repartitions: kind != Kind::Stateless && node.shards > 1,
            is_in_time_order,
            ttl: self.entry.ttl,
            window: code.window,
        })
    }

    /// Stored checkpoints are compared with this text, so its wording is fixed.
    fn layout(&self, kind: Kind, name: &str, spec: &Spec) -> String {
        // A record that waits in the state knows its input by number.
        let inputs = spec.inputs.iter().map(|input| input.name.as_str()).collect::<Vec<_>>().join(", ");
        let order = if spec.is_in_time_order { "time" } else { "arrival" };
        let ttl = if spec.ttl.is_some() { " with a ttl" } else { "" };
        match kind {
            Kind::Stateless => String::new(),
            Kind::Stateful => format!("{name} of ({inputs}) in {order} order{ttl}"),
            Kind::Monoid => format!("{name} in windows of {}us", spec.window.unwrap_or_default().as_micros()),
        }
    }

    /// Stored journals hold its hash, so its wording is fixed.
    fn definition(&self, name: &str, spec: &Spec, node: &Node) -> String {
        let (own, batch) = match &self.code.language {
            Language::Rust(_) => (serde_json::Value::Null, None),
            Language::Python(it) => (serde_json::json!([it.source, it.key_by]), Some(it.batch)),
            Language::Command(it) => {
                // The pipeline's folder may differ from one machine to the next.
                let program = it.program.strip_prefix(&it.folder).unwrap_or(&it.program);
                (serde_json::json!([program.to_string_lossy(), it.arguments]), Some(it.batch))
            }
        };
        let mut text = format!("{name} {}; {}", plan::fingerprint(&format!("{own}{}", self.code.params)), node.layout);
        text.extend(self.code.version.as_ref().map(|version| format!("\nversion {version:?}")));
        text.extend(batch.map(|batch| format!("\nbatch {} records, {} bytes", batch.records, batch.bytes)));
        text.extend(spec.ttl.map(|ttl| format!("\nttl {}us", ttl.as_micros())));
        for Outlet { name, time, lateness } in &spec.outputs {
            text += &format!("\nwrites .{name}");
            text.extend(time.iter().map(|time| format!(", time {}, lateness {}us", time.name, lateness.as_micros())));
        }
        text.extend(node.inputs.iter().map(definition));
        text
    }
}
