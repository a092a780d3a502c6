// Another producer's dataset that looks like one of the node's.

import { h } from "./dom.js";
import { copyable } from "./handing.js";
import { placeLink } from "./places.js";

export const unjoinedName = ({ foreign, node, rule }) =>
  h(
    "div.unjoined",
    {},
    h("p", {}, placeLink(foreign), " looks like the node's ", placeLink(node)),
    h("p.quiet", {}, "If they are the same, add this to the datasets of a rename processor:"),
    copyable(`- ${rule}`),
  );
