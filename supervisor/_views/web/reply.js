// The reply that is streaming, so that a slow model can be told from a hung one.

const REPLY_POLL_MILLISECONDS = 1000;
const REPLY_WAIT_MILLISECONDS = 4000;
const DRAFT_CHANNELS = { text: "text", reasoning: "reasoning", arguments: "tool call" };

function lapse(seconds) {
  const all = Math.floor(seconds);
  return all < 120 ? `${all} s` : `${Math.floor(all / 60)} min ${all % 60} s`;
}

/** Its times are as of the moment when the draft was taken, which for another process's run is `age` seconds ago. */
function replyProgress({ provider, seconds, chars, quiet_seconds: quiet, silent_seconds: silent }, age) {
  const since = (time) => (time < 1 ? "just now" : `${lapse(time)} ago`);
  const alive = silent !== null && silent + 1 < (quiet ?? seconds) && ` Its server was last heard from ${since(silent)}.`;
  return [
    h("b", provider),
    ` was asked ${since(seconds)}. `,
    quiet === null ? "Nothing has come yet." : `${count(chars, "character")} so far, and the last piece came ${since(quiet)}.`,
    alive,
    age >= 1 && h("span.muted", ` As its process reported ${lapse(age)} ago.`),
  ];
}

function replyText({ channel, text, held }) {
  if (!channel) return null;
  const kind = channel === "arguments" ? "data" : "text";
  const why = channel === "arguments" ? "A call is held back until the whole reply has passed the monitors." : "The underlined part is held back, and no one has been sent it.";
  return [
    h("div.quote", h(`pre.${kind}`, { dir: kind === "text" ? "auto" : "ltr" }, text, held && h("span.held", held))),
    h("p.muted", `The end of its ${DRAFT_CHANNELS[channel]}, as the model writes it. It may yet be dropped. `, held && why),
  ];
}

/** No event tells of a chunk, or of the start of a gateway's request, so it asks for as long as it is on the screen. */
function liveReply(id) {
  const [progress, text] = [h("p"), h("div.draft")];
  const element = h("section.card.reply", { "aria-label": "Reply in progress", hidden: true }, h("h2", "Reply in progress"), progress, text);
  let [run, timer, asked] = [null, null, 0];

  async function poll() {
    clearTimeout(timer);
    const mine = ++asked;
    const signal = AbortSignal.timeout(REPLY_WAIT_MILLISECONDS);
    const now = document.hidden || run.status === "completed" ? null : await source.json(`${source.of(id)}/reply`, { signal }).catch(() => null);
    if (mine !== asked) return;
    const unseen = now?.elsewhere && now.status === "running" && !now.reply;
    element.hidden = !(now?.reply || unseen);
    element.firstChild.hidden = !now?.reply;
    const why = run.conversation || run.transcripts === false
      ? `Another process has this ${run.conversation ? "conversation" : "run"}, so this server cannot see a reply in progress.`
      : "Another process has this run. A reply in progress is shown here once it has taken a few seconds.";
    draw(progress, [now, why], () => (now?.reply ? replyProgress(now.reply, now.age) : unseen && h("span.muted", why)));
    const { channel, text: released, held } = now?.reply ?? {};
    draw(text, { channel, text: released, held }, replyText);
    timer = setTimeout(() => {
      timer = null;
      if (!element.isConnected) return;
      if (now && now.status !== run.status) refresh();
      poll();
    }, REPLY_POLL_MILLISECONDS);
  }

  return {
    element,
    show(given) {
      const changed = !run || run.turns !== given.turns || run.status !== given.status;
      run = given;
      if (changed || timer === null) poll();
    },
  };
}
