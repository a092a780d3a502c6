// What the status says is wrong now.

import { counted } from "./words.js";

// A component's errors, each as `{label, text, time, over}`. Only an exporter's have a time.
export function errorsOf(component) {
  const { last_error: text, last_error_time: time, last_error_over: over } = component;
  const nodes = Object.entries(component.nodes ?? {});
  return [
    { label: over ? "Over" : "Error", text, time, over },
    ...nodes.map(([name, node]) => ({ label: `Error at ${name}`, text: node.last_error })),
    { label: "Reconcile failed", text: component.reconcile_error },
    { label: "Exposure is not checked", text: component.exposure_error },
    { label: "No status", text: component.status_error },
  ].filter((error) => error.text);
}

// The sentences on what has no card in a pipeline's picture.
export function notices({ config, extensions }) {
  const found = config.error
    ? [`The last reload failed, so the old config runs on: ${config.error}`]
    : [];
  for (const [id, extension] of Object.entries(extensions)) {
    const what = extension.orphans
      ? `The store (${id}) refuses new facts`
      : `The extension ${id} fails`;
    found.push(...errorsOf(extension).map(({ text }) => `${what}: ${text}`));
    for (const [exporter, count] of Object.entries(extension.orphans ?? {})) {
      found.push(
        `The store holds ${counted(count, "fact")} for the exporter ${exporter}, which no longer has a ` +
          "stored queue in the config. They wait until an exporter of that name has one again.",
      );
    }
  }
  return found;
}

export function problems(status) {
  const components = [status.receivers, status.processors, status.exporters].flatMap(Object.values);
  return [...notices(status), ...components.flatMap(errorsOf).filter((error) => !error.over)];
}
