// A run's messages, a page at a time, with each intervention where it happened.

const PAGE = 40;
const LONGEST_TAIL = 200;
const FOLD_CHARS = 500;
const FOLD_LINES = 8;
const NO_TRANSCRIPT = "This run was recorded with transcripts = false, so its task and messages were not stored.";
const NOTES_COUNT = "The supervisor's notes are shown as the model got them. A count in one is as of that moment, and leaves out blocked and older calls.";

/** Each reply's turn, by position. A client may rewrite its history, and the latest turn then counts. */
function turnsByPosition(turns) {
  const found = new Map();
  let before = Infinity;
  for (const [turn, position] of turns.toReversed()) {
    if (position < before) found.set((before = position), turn);
  }
  return found;
}

/** Why a message does not simply follow the one above it, in a gateway's run whose client edits its history. */
function branchingOf({ position, follows, aside, detached, by_supervisor }, messages) {
  if (follows === undefined || position === 0 || (aside && by_supervisor)) return null;
  const above = messages.filter((each) => each.position < position);
  if (aside) return above.at(-1)?.aside ? null : "The client rewrote its earlier history, which now holds this:";
  if (follows === null) return "The client began another history here.";
  if (detached) return "The client sent this without the history above, as a side request or a summary:";
  const between = above.filter((each) => each.position > follows);
  if (between.find((each) => !each.aside)?.detached) return `The conversation goes on from message ${whole(follows + 1)}.`;
  if (between.length < position - follows - 1 || between.some((each) => !each.aside)) {
    return `The client went back ${count(position - follows - 1, "message")}, and went on from message ${whole(follows + 1)}.`;
  }
  return between.some((each) => !each.by_supervisor) ? "The conversation goes on:" : null;
}

/** The page's messages and interventions, in order. Text is compared only in the turns that were suspect. */
function transcriptItems(run, timeline, counts) {
  const turns = turnsByPosition(timeline.turns);
  const end = run.start + run.messages.length;
  const here = timeline.interventions.filter((each) => Math.min(each.position, run.length) >= run.start && (each.position < end || end >= run.length));
  const items = here.slice(-LONGEST_TAIL).map((found) => {
    const after = !found.dropped && turns.get(found.position) === found.turn;
    return { order: found.position + (after ? 0.5 : -0.25), found };
  });
  const [replies, tools] = [[], new Map()];
  for (const message of run.messages) {
    const turn = message.role === "assistant" ? turns.get(message.position) : undefined;
    const suspect = timeline.interventions.some((each) => each.since <= turn && turn <= each.turn);
    for (const { id, tool } of message.calls) tools.set(id, tool);
    const tool = message.tool ?? tools.get(message.call_id);
    const branch = branchingOf(message, run.messages);
    if (branch) items.push({ order: message.position - 0.1, branch });
    items.push({ order: message.position, message, turn, tool, times: counts.ordinals(message), ...(suspect && { earlier: replies.slice(-8) }) });
    if (message.role === "assistant" && message.text) replies.push(message.text.slice(0, 4000));
  }
  return items.toSorted((a, b) => a.order - b.order);
}

function messageEntry(page, { message, turn, tool, times, earlier }) {
  const { position, role, reasoning } = message;
  const text = message.by_supervisor ? unmarked(message.text) : message.text;
  const marked = (each, others = []) => (earlier ? highlighted(each, others) : each);
  const block = (kind, each, others) => h(`pre.${kind}`, { dir: kind === "text" ? "auto" : "ltr" }, marked(each, others));
  const foldIfLong = (name, kind, each, most = FOLD_CHARS, others = []) => {
    if (each.length <= most && each.split("\n").length <= (FOLD_LINES * most) / FOLD_CHARS) return block(kind, each, others);
    const summary = [h(`span.${kind}`, excerpt(each, 140)), h("span.muted", count(each.length, "character"))];
    return folded(page.opened, `${name} ${position}`, summary, () => block(kind, each, others));
  };
  const names = { system: "Instructions", user: "User", assistant: "Agent", tool: message.is_error ? "Error" : "Result" };
  const call = (each, at) => h(
    "div.call",
    h("div", h(times[at]?.number > 1 ? "mark" : "span", h("code", h("b", each.tool), each.arguments.length <= 200 && ` ${each.arguments}`)), times[at] && h("span.times", `${whole(times[at].number)} of ${whole(times[at].of)}`)),
    each.arguments.length > 200 && foldIfLong(`call ${at} of`, "data", each.arguments),
    each.approval && callApproval(each.approval),
    each.child && h("p.fate", h("a", { href: runLink(each.child.id), "data-key": `child ${each.child.id}` }, `Open the run of ${each.child.agent}`), " ", pill(each.child.status)),
  );
  return h(
    `li.message.${message.by_supervisor ? "supervisor" : role}${message.is_error ? ".error" : ""}`,
    { tabindex: -1, "data-key": `message ${position}` },
    h("div.who", h("b", message.is_denial ? "Denied" : message.by_supervisor ? "Supervisor" : names[role]), h("span", turn === undefined ? tool : `turn ${whole(turn)}`)),
    h(
      "div.said",
      reasoning && folded(page.opened, `reasoning ${position}`, `Reasoning, ${count(reasoning.length, "character")}`, () => block("text", reasoning)),
      text && foldIfLong("text", role === "tool" && !message.by_supervisor ? "data" : "text", text, role === "tool" || role === "system" ? FOLD_CHARS : 6 * FOLD_CHARS, earlier),
      message.images > 0 && h("p.muted", `${count(message.images, "image")}, not shown`),
      message.calls.map(call),
      !(text || reasoning || message.images || message.calls.length) && h("p.muted", "(empty)"),
      message.notes.map((note) => h("p.note", h("b", "Supervisor's note "), unmarked(note))),
    ),
  );
}

function transcript(page) {
  const [above, below, remark, list] = [h("div.pager"), h("div.pager"), h("p.muted"), h("ol.messages")];
  // At the tail, the start stays where it is for a while, so that what someone is reading stays too.
  let [start, atTail] = source.live ? [null, true] : [0, false];

  function pager(element, where, run) {
    const end = run.start + run.messages.length;
    const move = (label, to, off) => button(label, () => turnTo(to), { "aria-disabled": String(off), "data-key": `${where} ${label}` });
    const turnTo = async (to) => {
      [start, atTail] = to === null || to + PAGE >= run.length ? [to, true] : [Math.max(to, 0), false];
      await refresh();
      if (where === "below") above.scrollIntoView({ block: "center" });
    };
    draw(element, [run.start, end, run.length], () => (run.start > 0 || end < run.length) && [
      h("span.muted", `${whole(run.start + 1)}–${whole(end)} of ${whole(run.length)}`),
      move("First", 0, run.start === 0),
      move("Earlier", Math.max(run.start - PAGE, 0), run.start === 0),
      move("Later", end < run.length ? end : run.start, end >= run.length),
      move("Latest", null, end >= run.length),
    ]);
  }

  return {
    element: h("section.card.transcript", h("div.heading", h("h2", "Transcript"), above), remark, list, below),
    async read() {
      const asked = start;
      let run = await source.run(page.id, { start, limit: atTail && start !== null ? LONGEST_TAIL : PAGE });
      if (asked !== null && ((atTail && run.length > asked + LONGEST_TAIL) || (asked > 0 && run.length <= asked))) {
        run = await source.run(page.id, { limit: PAGE });
      }
      if (start === asked) start = run.start;
      return run;
    },
    show(run, timeline) {
      const items = transcriptItems(run, timeline, page.counts);
      const unstored = run.transcripts === false;
      const counted = run.messages.some(({ by_supervisor, text, notes }) => [by_supervisor && text, ...notes].some((each) => each && uncounted(each) !== each));
      draw(remark, unstored ? NO_TRANSCRIPT : counted ? NOTES_COUNT : "", (said) => said);
      const make = (item) => (item.found ? interventionCard(page, item.found) : item.message ? messageEntry(page, item) : h("li.muted.branching", item.branch ?? "No messages yet."));
      drawEach(list, items.length || unstored ? items : [{}], make);
      pager(above, "above", run);
      pager(below, "below", run);
    },
    async go(position, number, run) {
      const key = number ? `intervention ${number}` : `message ${position}`;
      const find = () => list.querySelector(`[data-key="${key}"]`);
      if (!find()) {
        start = Math.max(Math.min(position, run.length) - PAGE / 2, 0);
        atTail = start + PAGE >= run.length;
        await refresh();
      }
      if (number && find()) find().parentElement.open = true;
      find()?.focus({ preventScroll: true });
      find()?.scrollIntoView({ block: "start" });
    },
  };
}
