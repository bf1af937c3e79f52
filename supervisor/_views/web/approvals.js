// Calls that wait for a person, and the answers to them.
//
// A click must answer the request that it was meant for. So a request's card is made once and keeps its size, a new one
// goes below the others, and an answered one stays for as long as taking it away could move another's buttons.

const REASON_CHARS = 10_000;
const ANSWERED_STAYS_MS = 10_000;
/** How long a button ignores clicks after an update has put it under the pointer. */
const SETTLING_MS = 1500;
const DECISIONS = {
  approved: "It was approved.",
  denied: "It was denied.",
  expired: "No one answered in time, so it was denied.",
  withdrawn: "Its agent stopped or was steered before anyone answered.",
};
const ANSWER_KEPT = "No worker has answered yet. Your answer is kept for the run's next worker.";
const MOVED = "The page moved just before your click, so nothing was done. Check the call, and click again.";

const decisionInWords = ({ outcome, reason }) => `${DECISIONS[outcome]}${reason ? ` The reason: ${reason}` : ""}`;

/** What became of a call's request, for the transcript. */
function callApproval(decision) {
  if (decision.outcome === "waiting") return h("p.fate", pill("asking", "waiting for approval"));
  return h("p.fate", pill(decision.outcome), " ", h("span.muted", excerpt(decisionInWords(decision), 600)));
}

function requestCard(id, request) {
  const { call_id: callId, tool, caller, caller_run: callerRun, time, expires } = request;
  const [kept, exact] = [draft(`reason ${id} ${callId}`), exactArguments(request.arguments)];
  const [state, size, line] = [h("span"), h("p.muted"), h("p.said-of", { role: "status", tabindex: -1, "data-key": `answer ${callId}` })];
  const limit = expires ? h("b", `It is denied if no one answers by ${clock(expires)}.`) : h("span", "It has no time limit.");
  const readable = withLetters(request.arguments);
  const keydown = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.preventDefault(), reason.value.trim() && answer("deny", event));
  const reason = h("textarea", { rows: 1, maxlength: REASON_CHARS, placeholder: "If you deny it, tell the agent why", "aria-label": "Reason for denying", "data-key": `reason ${callId}`, keydown, input: () => kept.keep(reason.value) });
  const deny = button("Deny", (event) => answer("deny", event), { class: "danger", "data-key": `deny ${callId}` });
  const approve = button("Approve", (event) => answer("approve", event), { class: "primary", "data-key": `approve ${callId}` });
  let [isSending, isOpen] = [false, true];
  const say = (text, isProblem = false) => (line.classList.toggle("problem", isProblem), draw(line, text, () => text));

  async function answer(action, event) {
    if (isSending || !isOpen) return;
    if (event.detail > 0 && performance.now() < card.unsettledUntil) return say(MOVED, true);
    isSending = true;
    say(action === "approve" ? "Approving…" : "Denying…");
    try {
      const { pending } = await source.order(id, action, { call_id: callId, ...(action === "deny" && { reason: reason.value }) });
      if (pending) say(ANSWER_KEPT);
      kept.keep("");
    } catch (error) {
      say(`${sentence(action).slice(0, -1)} failed: ${sentence(error.message)}`, true);
    }
    await refresh();
    isSending = false;
  }

  /** What is of no more use keeps its room, and hands the keyboard to the line that says why. */
  function retire(...parts) {
    if (parts.includes(document.activeElement)) line.focus({ preventScroll: true });
    for (const each of parts) each.classList.add("retired");
  }

  const element = h(
    "section.card.request",
    { "aria-label": visible(`Request to call ${tool}, ${callId}`) },
    h("div.title", h("h2", h("a", { href: callerRun !== id && runLink(callerRun) }, caller), " asks to call ", h("code", tool)), state),
    h("p.muted", "Call ", h("code", callId), `, asked ${clock(time)}. `, limit),
    exact.element,
    size,
    readable && folded(new Set(), `letters ${callId}`, "The same, with escaped letters written out", () => exactArguments(readable, "With letters").element),
    exact.cautions.map((caution) => h("p.caution", caution)),
    source.readOnly ? h("p.muted", "This token can only read. An operator can answer.") : h("div.answering", reason, deny, approve),
    line,
  );
  reason.value = kept.read();
  new ResizeObserver(() => {
    const overflows = exact.element.scrollHeight > exact.element.clientHeight;
    draw(size, overflows, () => overflows && `The arguments have ${count(request.arguments.length, "character")}. Scroll in the box to read them all.`);
  }).observe(exact.element);

  const card = {
    element,
    unsettledUntil: 0,
    closedAt: null,
    isInUse: () => element.contains(document.activeElement) && document.activeElement !== line,
    showWaiting({ overdue }) {
      draw(state, overdue, () => (overdue ? pill("expired") : pill("asking", "needs approval")));
      if (!overdue) return;
      isOpen = false;
      retire(deny, approve);
      say("Its time has run out. It will be denied when the run goes on.");
    },
    showDecided(decision, run) {
      card.closedAt ??= performance.now();
      [isOpen, reason.readOnly] = [false, true];
      retire(deny, approve, limit);
      reason.classList.toggle("retired", !reason.value && document.activeElement !== reason);
      element.classList.add("decided");
      draw(state, decision?.outcome ?? "", (outcome) => outcome && pill(outcome));
      const isHeld = decision?.outcome === "approved" && ["paused", "interrupted"].includes(run.status);
      const said = !decision ? "It no longer waits." : decisionInWords(decision);
      say(isHeld ? `${said} The run is ${run.status}.` : said);
    },
  };
  return card;
}

function approvalRequests(id) {
  const element = h("section.requests", { "aria-label": "Requests for approval", hidden: true });
  const cards = new Map();
  const underThePointer = () => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(".answering button");

  return {
    element,
    /** Call it before an update, and its result afterwards. */
    noteThePointer() {
      const before = underThePointer();
      return () => {
        const now = underThePointer();
        const moved = now && now !== before && [...cards.values()].find((card) => card.element.contains(now));
        if (moved) moved.unsettledUntil = performance.now() + SETTLING_MS;
      };
    },
    show(run) {
      const waiting = new Map(run.approval_requests.map((request) => [request.call_id, request]));
      for (const [callId, card] of [...cards].toReversed()) {
        if (waiting.has(callId) || element.matches(":hover")) break;
        if (card.closedAt === null || performance.now() < card.closedAt + ANSWERED_STAYS_MS || card.isInUse()) continue;
        if (card.element.contains(document.activeElement)) main.focus({ preventScroll: true });
        card.element.remove();
        cards.delete(callId);
      }
      for (const [callId, request] of waiting) {
        if (!cards.has(callId)) element.append(cards.set(callId, requestCard(id, request)).get(callId).element);
      }
      for (const [callId, card] of cards) {
        if (waiting.has(callId)) card.showWaiting(waiting.get(callId));
        else card.showDecided(run.approval_decisions.find((each) => each.call_id === callId), run);
      }
      element.hidden = !cards.size;
    },
  };
}

let pointer = null;
addEventListener("pointermove", ({ x, y, pointerType }) => (pointer = pointerType === "touch" ? null : { x, y }));
