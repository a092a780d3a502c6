// Handing something over to the reader: text to copy, and a file to download.

import { compact } from "./address.js";
import { call } from "./api.js";
import { h, on } from "./dom.js";

const KEEP_FILE_MILLISECONDS = 60_000;

export const copyable = (text) =>
  h(
    "span.copyable",
    { "data-key": text },
    h("code", {}, text),
    h("button", { "data-drawn": "" }, "Copy"),
  );

on("click", ".copyable button", async (button) => {
  const code = button.previousSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Off localhost, a page without TLS has no clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
});

// A plain link could not carry the token.
export function download(name, question) {
  const wanted = JSON.stringify([name, compact(question)]);
  return h("button.download", { "data-download": wanted, "data-drawn": "" }, "Download CSV");
}

on("click", "[data-download]", async (button) => {
  const [name, question] = JSON.parse(button.dataset.download);
  button.textContent = "Preparing…";
  try {
    const { body } = await call(`page/${name}.csv`, question, { as: "blob", seconds: 600 });
    const href = URL.createObjectURL(body);
    h("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MILLISECONDS);
    button.textContent = "Download CSV";
  } catch (error) {
    button.textContent = `Download CSV (failed: ${error.message})`;
  }
});
