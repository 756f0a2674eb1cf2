// One stream: its columns, its readers and its newest records.

import { throughputChart } from "./chart.js";
import { h } from "./dom.js";
import { count, span } from "./format.js";
import { keys } from "./history.js";
import { empty, heading, link, panel, table, tag } from "./parts.js";
import { tailPanel } from "./records.js";

/** @import { Stream } from "./api.js" */
/** @import { View } from "./main.js" */

/** @param {View} view @param {Stream} stream */
export function streamView(view, { name, kind, writer, partitions, columns, written, lateness_seconds }) {
  const { state, history } = view;
  const readers = state.nodes.filter((node) => node.inputs.some((input) => input.stream === name));
  const flows = readers.map((it) => ({ name: `read by ${it.name}`, points: history.rates(keys.read(it.name, name)) }));
  const rows = columns.map((column) => [column.name, [column.type, column.is_time && tag("event time")]]);
  return [
    heading(
      name,
      tag(kind),
      tag(count(partitions, "partition")),
      kind === "source" && lateness_seconds != null && tag(`lateness ${span(lateness_seconds)}`),
      written !== null && tag(`${count(written, "record")} written`),
    ),
    h(
      "div",
      { class: "pair" },
      throughputChart(view, [{ name: "written", points: history.rates(keys.written(name)) }, ...flows]),
      panel(
        "columns",
        "Columns",
        writer && ["written by ", link("node", writer)],
        rows.length ? table("Columns", ["Name", "Type"], rows) : empty("The pipeline file declares none."),
      ),
    ),
    tailPanel(view, name),
  ];
}
