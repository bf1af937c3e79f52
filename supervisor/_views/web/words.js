// Numbers, times and actions, in words.

const whole = (number) => Math.round(number).toLocaleString("en");
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const brief = (number) => (number < 10000 ? whole(number) : number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }));
const sentence = (text) => (text ? text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".") : "");
const clock = (time) => new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
const minute = (time) => new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Without a unit, since a price may be in any currency. */
function money(cost) {
  if (cost && cost < 0.0001) return "<0.0001";
  const digits = cost >= 0.1 || !cost ? 2 : 4;
  return cost.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

function ago(time) {
  const seconds = Date.now() / 1000 - time;
  const unit = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => seconds >= length);
  return unit ? `${Math.floor(seconds / unit[1])} ${unit[0]} ago` : "just now";
}

function excerpt(text, chars) {
  const squeezed = [...text.slice(0, 8 * chars).replace(/\s+/g, " ").trim()];
  return squeezed.slice(0, chars).join("") + (squeezed.length > chars ? "…" : "");
}

/** A note without the mark that tells the model whose it is. */
const unmarked = (note) => note.replace(/^\(Note [0-9a-f]+: (.*)\)$/s, "$1");

// For each action: what was done, what would have been, and its sign on the chart.
const ACTIONS = {
  steer: ["Steered", "Would steer", "●"],
  block: ["Blocked", "Would block", "■"],
  abort: ["Aborted", "Would abort", "✕"],
  escalate: ["Escalated", "Would escalate", "▲"],
  halt: ["Halted", "Would halt", "◆"],
};
const deed = (found) => ACTIONS[found.action][found.enforced ? 0 : 1];
const sign = (action) => h(`span.sign.${action}`, { "aria-hidden": "true" }, ACTIONS[action][2]);

// What came of a run's supervision, the gravest first.
const OUTCOMES = { stopped: "Stopped", would_stop: "Would stop", steered: "Steered", would_steer: "Would steer", clean: "Clean" };
const STATUS_NAMES = { would_stop: "would stop", would_steer: "would steer" };
const pill = (status, label) => h(`span.pill.${status}`, label ?? STATUS_NAMES[status] ?? status);
/** A launched run counts its family's requests. A child shows only that it waits for one. */
const approvalPill = (run) => (run.approvals > 0 || (run.status === "waiting" && run.reason === "approval")) && pill("asking", "needs approval");
const runLink = (id) => `#/runs/${encodeURIComponent(id)}`;
