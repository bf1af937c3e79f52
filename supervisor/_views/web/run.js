// The page of one run.

const LISTED = 8;
const BULKY = ["messages", "children", "approval_requests", "approval_decisions"];

function statusAdvice({ status, conversation, reason }) {
  if (status === "queued") return "It waits for a worker.";
  if (status === "interrupted" && conversation) return "The process that had its last request ended before the reply did. Its client may ask again.";
  if (status === "interrupted") return "It has not finished, and no process is running it.";
  if (status !== "paused") return null;
  if (reason === "parent_paused") return "It goes on when its parent does.";
  return conversation ? "Its client's requests are refused until a person continues it." : "It waits for a person.";
}

/** Every conversation of a gateway has the same agent, so its task names it. */
function runName({ agent, conversation, task, client, user }) {
  if (!conversation || agent !== "gateway") return agent;
  return task ? excerpt(task, 80) : `A conversation${client || user ? ` of ${client ?? user}` : ""}`;
}

function runHeader(run) {
  const fact = (name, value) => (value || value === 0) && h("div", h("dt", name), h("dd", value));
  const why = [source.live && run.detail !== run.status && sentence(run.detail), statusAdvice(run)].filter(Boolean).join(" ");
  const [name, task] = [runName(run), run.task && excerpt(run.task, 220)];
  const since = run.wrong ? ", marked wrong" : run.recovered && ", then recovered";
  return [
    h("div.title", h("h1", { dir: "auto" }, name), pill(run.status), h("code.muted", run.place ?? run.id)),
    task && (name === run.agent || name !== task) && h("p.task", { dir: "auto" }, task),
    h(
      "dl.facts",
      source.live && fact("Outcome", [h(`span.toned.${run.outcome}`, OUTCOMES[run.outcome]), since]),
      fact("User", run.user),
      fact("Agent", run.client),
      source.live && fact("Model", run.model),
      fact(source.live ? "Provider" : "Model", run.provider),
      fact("Project", run.project),
      fact("Date", run.date),
      fact("Turns", whole(run.turns)),
      run.usage && (run.tokens > 0 || !run.turns) && fact("Tokens", `${run.usage.estimated ? "~" : ""}${whole(run.tokens)}`),
      run.cost > 0 && fact("Cost", money(run.cost)),
      fact("loopy_value", run.loopy_value.toFixed(2)),
      run.created && fact("Started", clock(run.created)),
      run.updated && fact("Last active", run.ago),
      run.parent && fact("Parent", h("a", { href: runLink(run.parent) }, run.parent)),
    ),
    why && h(`p.banner.${run.status}`, h("b", `${sentence(run.status)} `), excerpt(why, 1200)),
  ];
}

/** What was repeated, what was done about it, and the figure. What was measured comes first, and an estimate last. */
function runSummary(page) {
  const [repeated, done, figure] = [h("div"), h("div"), h("div")];
  const element = h("section.card.story", { "aria-label": "Summary" });
  function show(run, all, notices) {
    element.hidden = !all.length;
    if (!all.length) return;
    const observed = source.live && !all.some((each) => each.enforced);
    const { number, position, evidence } = mainIntervention(all);
    const savings = all.flatMap((each) => each.saved ?? []);
    element.classList.toggle("measured", observed);
    draw(element, observed, () => (observed ? [figure, repeated, done] : [repeated, done, figure]));
    draw(repeated, { number, position, evidence }, (found) => whatWasRepeated(page, found));
    draw(done, { heading: doneHeading(all), lines: tally(all) }, whatWasDone);
    if (!source.live) {
      draw(figure, { wasted: run.wasted, loops: savings }, whatWasSpent);
    } else if (observed) {
      const stops = all.some((each) => each.action !== "steer");
      draw(figure, { tokens: run.loop_tokens, cost: run.loop_cost, of: run.tokens, stops, wrong: run.wrong }, whatWasMeasured);
    } else {
      const blocked = all.reduce((sum, each) => sum + blockedBy(each), 0);
      draw(figure, { savings, blocked, why: whyNoSaving(run, all, notices), measured: run.loop_tokens }, whatWasSaved);
    }
  }
  return { element, show };
}

/** A card that lists the newest of `items`, and more on request. */
function recentList(title, make) {
  const [heading, list, more] = [h("h2"), h("ul.recent"), h("div")];
  const element = h("section.card", h("div.heading", heading), list, more);
  let most = LISTED;
  function show(items) {
    element.hidden = !items.length;
    draw(heading, items.length, (number) => [title, " ", h("span.count", whole(number))]);
    drawEach(list, items.slice(-most).reverse(), make);
    const longer = () => ((most *= 4), show(items));
    draw(more, [items.length, most], () => items.length > most && button("Show earlier ones", longer, { class: "link", "data-key": title }));
  }
  return { element, show };
}

function runView(id) {
  let [run, timeline, timelineOf] = [];
  const page = {
    id,
    opened: new Set(),
    counts: callCounts(id),
    go: (position, number) => messages.go(position, number, run),
    reread: () => ((timelineOf = null), refresh()),
  };
  const [header, answer, story, reply] = [h("header.run"), h("section.card.answer"), runSummary(page), source.live && liveReply(id)];
  const [messages, plot, controls] = [transcript(page), chart(page.go), source.live && runControls(id)];
  const approvals = source.live && approvalRequests(id);
  const interventions = recentList("Interventions", (found) => h("li", h(
    "button.row",
    { type: "button", "data-key": `listed ${found.number}`, click: () => page.go(found.position, found.number) },
    h("span", sign(found.action), h("b", deed(found)), found.verdict && pill(found.verdict), h("span.muted", `turn ${whole(found.turn)}`)),
    h("span.detail", sentence(found.evidence)),
  )));
  const children = recentList("Children", (child) => h("li", h(
    "a.row",
    { href: runLink(child.id), "data-key": child.id },
    h("span", h("b", child.agent), approvalPill(child) || pill(child.status, child.reason === "parent_paused" ? "held by its parent" : null), h("span.muted", count(child.turns, "turn"))),
  )));
  const notices = recentList("Other events", (notice) => h("li", h(
    "div.row",
    h("span", h("b", sentence(notice.what).slice(0, -1)), h("span.muted", { title: clock(notice.time) }, new Date(notice.time * 1000).toLocaleTimeString())),
    h("span.detail", notice.detail),
  )));

  return {
    events: { run: id },
    element: h(
      "article",
      h("a.back", { href: listLink }, source.live ? "← Runs" : "← Conversations"),
      header,
      approvals.element,
      story.element,
      controls.element,
      reply.element,
      answer,
      plot.element,
      h("div.columns", messages.element, h("aside", interventions.element, children.element, notices.element)),
    ),
    async update() {
      run = await messages.read();
      if (!timeline || timelineOf !== run.updated) {
        timelineOf = run.updated;
        timeline = await source.timeline(id).catch((error) => ((timelineOf = null), Promise.reject(error)));
      }
      await page.counts.update(run, timeline, this.element);
      const all = timeline.interventions.map((found) => ({ ...found, evidence: evidenceInWords(found) }));
      this.title = `${runName(run)}: ${STATUS_NAMES[run.status] ?? run.status}`;
      if (run.approval_requests?.length) this.title = `${runName(run)}: needs approval`;
      const checkThePointer = approvals && approvals.noteThePointer();
      draw(header, { ...without(run, BULKY), detail: uncounted(run.detail), ago: ago(run.updated) }, runHeader);
      if (approvals) (approvals.show(run), checkThePointer());
      story.show(run, all, timeline.notices);
      answer.hidden = !run.output;
      draw(answer, run.output ?? "", (text) => [h("h2", "Answer"), h("pre.text", { dir: "auto", tabindex: 0 }, text)]);
      if (controls) controls.show(run);
      if (reply) reply.show(run);
      plot.show(timeline);
      messages.show(run, { ...timeline, interventions: all });
      interventions.show(all);
      children.show(run.children.toReversed());
      notices.show(timeline.notices.map((notice) => ({ ...notice, detail: uncounted(notice.detail) })));
    },
  };
}
