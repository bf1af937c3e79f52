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

function repeatedCalls(calls, chars) {
  return calls.map((call) => h(
    "div.quote",
    h("code", h(call.times > 1 ? "mark" : "span", h("b", call.tool), " ", excerpt(call.arguments, chars))),
    call.times > 1 && h("span.times", `${call.times} times`),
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
    if (calls.length) return repeatedCalls(calls, 600);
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
    missing ? noEvidence(missing) : calls.length ? repeatedCalls(calls.slice(-3), 110) : text.trim() && h("div.quote", { dir: "auto" }, repeatExcerpt(text, earlier, 180));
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
    const entry = done.get(deed(found)) ?? { action: found.action, times: 0, first: found.turn, to: new Set() };
    done.set(deed(found), { ...entry, times: entry.times + 1, turn: found.turn });
    for (const step of found.steps) if (step.type === "escalated") entry.to.add(step.detail);
  }
  const lines = [...done].map(([what, entry]) => ({ what, ...entry, to: [...entry.to] }));
  return lines.toSorted((a, b) => Object.keys(ACTIONS).indexOf(a.action) - Object.keys(ACTIONS).indexOf(b.action));
}

function whatWasDone(lines) {
  const told = ({ what, action, times, first, turn, to }) =>
    h("li", sign(action), h("span", h("b", what), times > 1 && ` ${whole(times)} times,`, first < turn ? ` from turn ${first} to ${turn}` : ` at turn ${turn}`, to.map((each) => h("small", each))));
  return [h("h2", source.live ? "What the supervisor did" : "What the supervisor would do"), h("ul.deeds", lines.map(told))];
}

function whatWasSpent({ wasted, loops }) {
  const heading = h("h2", "What it spent in loops");
  if (!wasted) return [heading, h("p.muted", "Nothing would have been stopped.")];
  return [heading, h("p.lead", sentence(wasted)), loops.length > 1 && loops.slice(0, 5).map((loop) => h("p.muted", sentence(loop.method)))];
}

function whatWasSaved({ savings, blocked, enforced }) {
  const sum = (name) => savings.reduce((total, each) => total + each[name], 0);
  const largest = savings.reduce((a, b) => (b.tokens > a.tokens ? b : a), savings[0]);
  const calls = blocked > 0 && h("p", `${count(blocked, "tool call")} did not run.`);
  const heading = h("h2", "What that saved");
  if (!largest) {
    const why = enforced ? "Tokens are estimated only for a reply that is cut, or a halt." : "It was only observed, so nothing changed.";
    return [heading, calls, h("p.muted", why)];
  }
  const others = savings.length > 1 ? `The sum of ${savings.length} estimates. The largest is ${whole(largest.tokens)} tokens, ` : "An estimate: ";
  return [
    heading,
    h("p.figure", h("small", "up to "), brief(sum("tokens")), h("small", " tokens", sum("cost") > 0 && `, cost ${money(sum("cost"))}`)),
    calls,
    h("p.muted", others, largest.method, ". Retries are not deducted."),
  ];
}
