// Interventions: what was repeated, what the supervisor did, and what that saved.

const CHANNELS = { text: "reply", reasoning: "reasoning", arguments: "call's arguments" };

/** An element that is filled once the evidence of an intervention has come. */
function withEvidence(page, found, make) {
  const element = h("div.evidence");
  const load = () =>
    source.evidence(page.id, found.number).then(
      (evidence) => element.replaceChildren(...nodes([make(evidence)])),
      (error) => element.replaceChildren(h("p.problem", sentence(`the evidence could not be read: ${error.message}`), " ", button("Try again", load))),
    );
  load();
  return element;
}

const noEvidence = (why) => h("p.muted", `It cannot be shown: ${why}.`);

function repeatedCalls(page, calls, chars) {
  return calls.map((call) => h(
    "div.quote",
    h("code", h(call.times > 1 ? "mark" : "span", h("b", call.tool), " ", excerpt(call.arguments, chars))),
    page.counts.label(call.signature),
    call.result !== null && h("code.result", "→ ", excerpt(call.result, chars) || "(nothing)"),
  ));
}

function savingLine({ tokens, cost, method }) {
  const amount = `up to ${count(tokens, "token")}${cost ? ` (cost ${money(cost)})` : ""}`;
  return source.live ? h("p", h("b", "Saved "), amount, ", ", method, ".") : h("p", h("b", "Spent in this loop, "), method, ".");
}

function interventionCard(page, found) {
  const key = `intervention ${found.number}`;
  const summary = [
    h("b", sign(found.action), deed(found)),
    h("span", " ", sentence(found.evidence), " "),
    found.verdict && pill(found.verdict, `marked ${found.verdict}`),
  ];
  const shown = ({ calls, text, earlier, channel, quarantined, missing }) => {
    if (missing) return noEvidence(missing);
    const whole = () => h("pre.text", { dir: "auto" }, highlighted(text, earlier));
    if (calls.length) return repeatedCalls(page, calls, 600);
    return [
      h("div.quote", { dir: "auto" }, text.trim() ? repeatExcerpt(text, earlier, 300) : `(${count(text.length, "blank character")})`),
      found.dropped && text && folded(page.opened, `${key} attempt`, `The dropped ${CHANNELS[channel]}`, whole),
      quarantined && folded(page.opened, `${key} held`, "Quarantined text, which no one was sent", () => h("pre.text", { dir: "auto" }, quarantined)),
    ];
  };
  const body = () => [
    h("p.muted", `Turn ${found.turn} · ${found.monitor} monitor · ${found.kind.replaceAll("_", " ")}`, found.time ? ` · ${clock(found.time)}` : null),
    found.since < found.turn && h("p", `Nothing new had come since turn ${found.since}.`),
    withEvidence(page, found, shown),
    found.steps.length > 0 && h("ul.steps", found.steps.map((step) => h("li", h("b", sentence(step.what).replace(/\.$/, ": ")), unmarked(step.detail)))),
    found.saved && savingLine(found.saved),
    source.live && verdictButtons(page, found),
  ];
  return h("li", folded(page.opened, key, summary, body, `intervention.${found.action}`));
}

/** The one that best explains a run: in a report its costliest loop, and otherwise the last. */
function mainIntervention(interventions) {
  const stops = interventions.filter((each) => each.action !== "steer");
  if (source.live) return (stops.length ? stops : interventions).at(-1);
  return interventions.reduce((a, b) => ((b.saved?.tokens ?? -1) > (a.saved?.tokens ?? -1) ? b : a));
}

function whatWasRepeated(page, found) {
  const quote = ({ calls, text, earlier, missing }) =>
    missing ? noEvidence(missing) : calls.length ? repeatedCalls(page, calls.slice(-3), 110) : text.trim() && h("div.quote", { dir: "auto" }, repeatExcerpt(text, earlier, 180));
  return [
    h("h2", "What it repeated"),
    h("p.lead", sentence(found.evidence)),
    withEvidence(page, found, quote),
    button("Open the evidence", () => page.go(found.position, found.number), { class: "link" }),
  ];
}

function tally(interventions) {
  const done = new Map();
  for (const found of interventions) {
    const entry = done.get(deed(found)) ?? { action: found.action, times: 0, first: found.turn, to: new Set(), blocked: 0 };
    done.set(deed(found), { ...entry, times: entry.times + 1, turn: found.turn, blocked: entry.blocked + blockedBy(found) });
    for (const step of found.steps) if (step.type === "escalated") entry.to.add(step.detail);
  }
  const lines = [...done].map(([what, entry]) => ({ what, ...entry, to: [...entry.to] }));
  return lines.toSorted((a, b) => Object.keys(ACTIONS).indexOf(a.action) - Object.keys(ACTIONS).indexOf(b.action));
}

const blockedBy = (found) => found.steps.filter((step) => step.type === "tool_blocked").length;

function doneHeading(interventions) {
  if (!source.live) return "What the supervisor would do";
  if (interventions.every((each) => each.enforced)) return "What the supervisor did";
  return interventions.some((each) => each.enforced) ? "What the supervisor did, or would have done" : "What the supervisor would have done";
}

function whatWasDone({ heading, lines }) {
  const told = ({ what, action, times, first, turn, to, blocked }) => h("li", sign(action), h(
    "span",
    h("b", what),
    times > 1 && ` ${whole(times)} times,`,
    first < turn ? ` from turn ${first} to ${turn}` : ` at turn ${turn}`,
    // An escalation or a halt blocks calls too, and these must add up to the calls' own count.
    blocked > 0 && blocked !== (action === "block" ? times : 0) && h("small", `${count(blocked, "call")} blocked`),
    to.map((each) => h("small", each)),
  ));
  return [h("h2", heading), h("ul.deeds", lines.map(told))];
}

/** For a run that was only observed. `wrong` says that a stop is marked as a false alarm. */
function whatWasMeasured({ tokens, cost, of, stops, wrong }) {
  const heading = h("h2", "What the loop cost");
  if (wrong) return [heading, h("p.muted", "It is marked as a false alarm, so nothing is counted as a loop's cost.")];
  if (!stops) return [heading, h("p.muted", "Nothing would have been stopped.")];
  if (!tokens) return [heading, h("p.muted", "It was only observed, and there is no count of the tokens that the loop took.")];
  return [
    heading,
    h("p.figure", whole(tokens), h("small", " tokens", cost > 0 && `, cost ${money(cost)}`)),
    h("p.muted", `Measured: spent after the loop began, of ${whole(of)} in all. It was only observed, so nothing was saved.`),
  ];
}

function whatWasSpent({ wasted, loops }) {
  const heading = h("h2", "What it spent in loops");
  if (!wasted) return [heading, h("p.muted", "Nothing would have been stopped.")];
  return [heading, h("p.lead", sentence(wasted)), loops.length > 1 && loops.slice(0, 5).map((loop) => h("p.muted", sentence(loop.method)))];
}

function whyNoSaving(run, interventions, notices) {
  if (interventions.some((each) => each.verdict === "wrong")) return "A stop that is marked wrong saved nothing.";
  const halt = interventions.findLast((each) => each.action === "halt" && each.enforced);
  if (!halt) return "Tokens are estimated only for a reply that is cut, or a halt.";
  const reopened = notices.some(({ type, time }) => ["run_restarted", "run_continued"].includes(type) && time > halt.time);
  if (reopened || !["halted", "paused", "cancelled"].includes(run.status)) return "It went on after its halt, so that saved nothing.";
  return "What a halt saved is estimated only against a limit that you have set on turns, tokens or cost.";
}

function whatWasSaved({ savings, blocked, why, measured }) {
  const sum = (name) => savings.reduce((total, each) => total + each[name], 0);
  const largest = savings.reduce((a, b) => (b.tokens > a.tokens ? b : a), savings[0]);
  const calls = blocked > 0 && h("p", `${count(blocked, "tool call")} did not run.`);
  const heading = [h("h2", "What that saved"), measured > 0 && h("p", `While it was only observed, its loops took ${count(measured, "token")}.`)];
  if (!largest) return [heading, calls, h("p.muted", why)];
  const others = savings.length > 1 ? `The sum of ${savings.length} estimates. The largest is ${whole(largest.tokens)} tokens, ` : "An estimate: ";
  return [
    heading,
    h("p.figure", h("small", "up to "), brief(sum("tokens")), h("small", " tokens", sum("cost") > 0 && `, cost ${money(sum("cost"))}`)),
    calls,
    h("p.muted", others, largest.method, ". Retries are not deducted."),
  ];
}
