// Numbers, times and edges, in words.

const EDGE_WORDS = new Map([
  ["IDENTITY", "copy"],
  ["AGGREGATION", "aggregate"],
  ["GROUP_BY", "grouping"],
  ["", "table-level lineage"],
]);

export const figure = (number) => Number(number ?? 0).toLocaleString("en");

export const counted = (number, noun, plural = `${noun}s`) =>
  `${figure(number)} ${number === 1 ? noun : plural}`;

// Of an ISO 8601 time in UTC.
export const moment = (time) => `${time.slice(0, 19).replace("T", " ")} UTC`;

export const isDay = (time) => /^\d{4}-\d\d-\d\d$/.test(time);

export const clock = (milliseconds) => new Date(milliseconds).toISOString().slice(11, 19);

export const fullName = ({ name, field }) => (field ? `${name}.${field}` : name);

export const jobName = (job, producer) => (producer ? `${job} (${producer})` : job);

export function how(step) {
  const kind = step.subtype || step.type;
  const word = EDGE_WORDS.get(kind) ?? kind.toLowerCase();
  const maker = step.job === null ? "definition" : `job ${jobName(step.job, step.producer)}`;
  return `${step.storage ? "stored" : word}${step.masking ? " (masks)" : ""} by ${maker}`;
}

export const rights = (grant) =>
  [...grant.capabilities, ...(grant.row_filter ? ["row filter"] : [])].join(", ");
