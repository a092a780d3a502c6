// Datasets in columns, so that data flows from left to right wherever a cycle allows it.

export function columns(ids, pairs) {
  const after = new Map(ids.map((id) => [id, new Set()]));
  const before = new Map(ids.map((id) => [id, new Set()]));
  for (const [source, target] of pairs) if (source !== target) after.get(source).add(target);

  const order = [];
  const open = new Set();
  const done = new Set();
  function visit(id) {
    open.add(id);
    for (const next of after.get(id)) {
      if (open.has(next)) after.get(id).delete(next);
      else if (!done.has(next)) visit(next);
    }
    open.delete(id);
    done.add(id);
    order.unshift(id);
  }
  for (const id of ids) if (!done.has(id)) visit(id);
  for (const [id, targets] of after) for (const next of targets) before.get(next).add(id);

  const level = new Map();
  const levels = (of) => [...of].map((id) => level.get(id));
  for (const id of order) level.set(id, Math.max(-1, ...levels(before.get(id))) + 1);
  for (const id of [...order].reverse()) {
    if (after.get(id).size) level.set(id, Math.min(...levels(after.get(id))) - 1);
  }

  const found = [];
  for (const id of ids) (found[level.get(id)] ??= []).push(id);
  return untangled(found.filter(Boolean), before, after);
}

// Each column is sorted by where its neighbours stand, in one sweep each way.
function untangled(found, before, after) {
  const height = new Map();
  const measure = (column) => column.forEach((id, n) => height.set(id, (n + 0.5) / column.length));
  found.forEach(measure);
  for (const [sweep, neighbours] of [
    [[...found].reverse(), after],
    [found, before],
  ]) {
    for (const column of sweep) {
      const middle = (id) => {
        const near = neighbours.get(id).size ? [...neighbours.get(id)] : [id];
        return near.reduce((sum, other) => sum + height.get(other), 0) / near.length;
      };
      measure(column.sort((a, b) => middle(a) - middle(b)));
    }
  }
  return found;
}
