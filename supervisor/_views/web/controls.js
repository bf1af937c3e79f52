// What an operator can do to a run, and what is said of it.

const ENDED = ["completed", "halted", "failed", "cancelled"];
const WORKING = { message: "Sending…", pause: "Pausing…", continue: "Continuing…", escalate: "Escalating…", cancel: "Cancelling…" };
const PENDING = "No worker has answered yet. The order is kept, and the run's next worker will carry it out.";
/** How long a cancel waits for the orders before it. */
const CANCEL_PATIENCE_MS = 2000;
const SENT_SHOWN = 3;

const ORDER_WORDS = {
  launched: {
    confirm: "Cancel this run and its children? A tool call that has begun may still run to its end.",
    pause: "Paused. A request or call in flight will finish.",
    continue: "Continued.",
    escalate: "Escalated. A reply that is still coming may finish first.",
    cancel: "Cancelled. A tool call that had begun may still run to its end.",
    reopen: "Reopen",
    whenEnded: "Say what to do next, to reopen it",
    queued: "It waits until the agent next asks its model, or looks for a message.",
    queuedInPause: "The agent will read it when you continue, unless it ends first.",
  },
  conversation: {
    confirm: "Cancel this conversation? Its client's requests will be refused. A tool that the client is running is not stopped.",
    pause: "Paused. A tool that the client is running is not stopped.",
    continue: "Continued. A client that was refused must send its request again.",
    escalate: "Escalated to the next fallback.",
    cancel: "Cancelled. A tool that the client is running is not stopped.",
    reopen: "Send and allow",
    whenEnded: "Say what to do next, if its client asks again",
    queued: "The model gets it with the client's next request, or the one in flight.",
    queuedInPause: "The model gets it once you continue and the client asks again.",
  },
};
const orderWords = (run) => ORDER_WORDS[run.conversation ? "conversation" : "launched"];

/** What to say of an order that was answered with `then`, and the test of a run for whether that is still so. */
function orderResult(action, then) {
  if (then.pending) return [PENDING, (run) => run.updated === then.updated];
  if (action === "cancel" && !ENDED.includes(then.status)) return ["It has been told to stop, and has not yet.", (run) => !ENDED.includes(run.status)];
  const holds = {
    message: () => false, // The list of messages says what became of it.
    pause: (run) => run.status === "paused",
    continue: (run) => run.status !== "paused" && !ENDED.includes(run.status),
    escalate: (run) => run.turns === then.turns && !ENDED.includes(run.status),
    cancel: (run) => run.status === "cancelled",
  };
  return [orderWords(then)[action], holds[action]];
}

/** Returns a function that sends a run's orders, each after the one before it has been answered. */
function inOrder(id) {
  let earlier = Promise.resolve();
  return (action, body) => {
    const before = earlier;
    earlier = (async () => {
      const waited = before.catch(() => {});
      const overdue = action === "cancel" && (await Promise.race([waited.then(() => false), rest(CANCEL_PATIENCE_MS).then(() => true)]));
      // It goes again afterwards, since an order that it overtook might undo it.
      if (overdue) source.order(id, action).catch(() => {});
      await waited;
      return source.order(id, action, body);
    })();
    return earlier;
  };
}

/** The box for a message. `deliver` resolves to whether a text was sent; one that was not is put back. */
function messageBox(id, deliver) {
  const [kept, sending] = [draft(`message ${id}`), []];
  const joined = (...texts) => texts.filter(Boolean).join("\n");
  const keep = () => kept.keep(joined(...sending, text.value));
  const keydown = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.preventDefault(), form.requestSubmit());
  const text = h("textarea", { rows: 1, required: true, "aria-label": "Message to the agent", "data-key": "message", keydown, input: keep });
  const [send, unsent] = [h("button.primary", { type: "submit", "data-key": "send" }), h("p.muted")];

  async function submit(event) {
    event.preventDefault();
    const written = text.value;
    if (send.hidden || !written.trim()) return;
    sending.push(written);
    text.value = "";
    const sent = await deliver(written);
    sending.splice(sending.indexOf(written), 1);
    if (!sent) text.setRangeText(text.value ? `${written}\n` : written, 0, 0, text.value ? "preserve" : "end");
    keep();
  }

  const form = h("form", { submit }, text, send);
  text.value = kept.read();
  return {
    form,
    unsent,
    show(run, offered) {
      const [words, ended] = [orderWords(run), ENDED.includes(run.status)];
      send.hidden = !offered;
      form.hidden = !offered && (source.readOnly || !text.value);
      text.placeholder = !offered ? "" : ended ? words.whenEnded : "Steer it with a message";
      const nothingToAllow = run.conversation && run.status === "failed"; // Its client's next request is not refused.
      draw(send, ended && !nothingToAllow ? words.reopen : "Send", (label) => label);
      draw(unsent, !offered && !form.hidden, (shown) => shown && "This run takes no message now. What you typed is kept here.");
    },
  };
}

/** An operator's messages, and what became of each. Those that were read long ago are folded away. */
function sentList() {
  const [earlier, latest, opened] = [h("div"), h("ul.sent-list", { "aria-label": "Messages sent", "aria-live": "polite" }), new Set()];
  const item = ({ text, time, state, note }) => h(
    "li",
    h(`span.pill.message-${state}`, state),
    h("div", h("p", { dir: "auto", title: time && clock(time) }, excerpt(text, 400)), note && h("small.muted", note)),
  );
  return {
    elements: [earlier, latest],
    show(run) {
      const notes = { queued: orderWords(run)[run.status === "paused" ? "queuedInPause" : "queued"], unread: "The run ended before it was read." };
      const all = run.sent.map((each) => ({ ...each, note: notes[each.state] }));
      const old = all.slice(0, -SENT_SHOWN).filter((each) => each.state === "read");
      [earlier.hidden, latest.hidden] = [!old.length, !all.length];
      draw(earlier, old, () => old.length > 0 && folded(opened, "earlier messages", count(old.length, "earlier message"), () => h("ul.sent-list", old.map(item))));
      drawEach(latest, all.filter((each) => !old.includes(each)), item);
    },
  };
}

/** A run's controls are made once, so that orders on their way, and their results, outlast a visit elsewhere. */
const controlsOfRuns = new Map();
const runControls = (id) => controlsOfRuns.get(id) ?? controlsOfRuns.set(id, newControls(id)).get(id);

function newControls(id) {
  const [buttons, outcome, limited] = [h("div.buttons"), h("p.outcome", { role: "status" }), h("p.muted")];
  const [lines, give, sent] = [statusLines(outcome), inOrder(id), sentList()];
  let [shown, last] = [null, null];

  async function order(action, body) {
    const line = lines.begin(WORKING[action]);
    try {
      const answer = await give(action, body);
      const [said, holds] = orderResult(action, answer);
      line.say(said, () => holds(shown.updated < answer.updated ? answer : shown));
      return true;
    } catch (error) {
      line.fail(`${sentence(action).slice(0, -1)} failed: ${sentence(error.message)}`);
      return false;
    } finally {
      refresh();
    }
  }

  /** A double click is one order. */
  async function press(action) {
    if (action === "cancel" ? !confirm(orderWords(shown).confirm) : last?.action === action) return;
    const pressed = (last = { action });
    await order(action);
    if (last === pressed) last = null;
  }

  const box = messageBox(id, (text) => ((last = null), order("message", { text, reopen: shown.status === "cancelled" })));
  const control = (action) => {
    const key = action === "pause" || action === "continue" ? "hold" : action;
    return button(sentence(action).slice(0, -1), () => press(action), { "data-key": key, class: action === "cancel" && "danger" });
  };
  return {
    element: h("section.controls", { "aria-label": "Controls" }, h("div.bar", box.form, buttons), box.unsent, limited, outcome, sent.elements),
    show(run) {
      const { conversation, status, updated, turns } = run;
      shown = { conversation, status, updated, turns };
      const offered = source.readOnly ? [] : run.controls;
      box.show(run, offered.includes("message"));
      draw(limited, (!source.readOnly && run.limited) || "", (why) => why && `Controls are limited: ${why}.`);
      draw(buttons, offered.filter((action) => action !== "message"), (actions) => actions.map(control));
      sent.show(run);
      lines.recheck();
    },
  };
}
