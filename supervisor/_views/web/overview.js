// The overview: a period's figures, each a link to its runs, and the runs to look at first.

const DAY_SECONDS = 86400;
const PERIODS = { "24h": "24 hours", "7d": "7 days", "30d": "30 days", all: "All" };
const GLANCED_RUNS = 5;
const FIRST_NAMES = 5;
const FLAGGED = "stopped,would_stop,steered,would_steer";
/** The tables that the reader has opened. It outlasts a view, so that Back finds the page as it was left. */
const unfolded = new Set();

// Each figure's name, the words that follow its number, and the filters that find its runs.
const FIGURES = {
  conversations: ["Total", "in all", {}],
  stopped: ["Stopped", "stopped", { outcome: "stopped" }],
  would_stop: ["Would stop", "would have been stopped", { outcome: "would_stop" }],
  steered: ["Steered", "steered", { outcome: "steered" }],
  would_steer: ["Would steer", "would have been steered", { outcome: "would_steer" }],
  recovered: ["Recovered", "recovered", { recovered: "1" }],
  wrong: ["Marked wrong", "with a stop marked wrong", { wrong: "1" }],
  loop_tokens: ["Tokens in loops", "tokens spent in loops", { outcome: "stopped,would_stop" }],
};
const figureLink = (figure, scope) => runsLink({ ...scope, ...FIGURES[figure][2] });

/** The query of a period's figures. One of days is whole days by the reader's clock, today being the last. */
function periodQuery(period) {
  const [now, offset] = [Date.now() / 1000, -new Date().getTimezoneOffset()];
  const today = Math.floor((now + 60 * offset) / DAY_SECONDS) * DAY_SECONDS - 60 * offset;
  const since = { "24h": Math.floor(now / 60) * 60 - DAY_SECONDS, "7d": today - 6 * DAY_SECONDS, "30d": today - 29 * DAY_SECONDS }[period];
  return { since, utc_offset: offset };
}

function share(part, all) {
  const percent = (100 * part) / all;
  if (part > 0 && percent < 0.1) return "under 0.1%";
  return part < all && percent > 99 ? "over 99%" : `${Number(percent.toFixed(percent < 10 ? 1 : 0))}%`;
}

function figureTiles({ figures, scope }) {
  const stops = figures.stopped + figures.would_stop;
  const tile = (figure, note, name = FIGURES[figure][0]) => h(
    `a.tile.${figure}`,
    { href: figureLink(figure, scope), "data-key": `figure ${figure}`, "data-zero": !figures[figure] },
    h("span", name),
    h("b", { title: whole(figures[figure]) }, figure === "loop_tokens" ? brief(figures[figure]) : whole(figures[figure])),
    h("small", note),
  );
  const ofAll = (figure, how) => `${share(figures[figure], figures.conversations)} of all, ${how}`;
  const ofStops = stops ? `of ${whole(stops)} that were or would have been stopped` : "there was no stop";
  const loopCost = figures.loop_cost > 0 ? `, costing ${money(figures.loop_cost)}` : "";
  return [
    tile("conversations", `${brief(figures.tokens)} tokens${figures.cost > 0 ? `, costing ${money(figures.cost)}` : ""}`, "Conversations"),
    tile("stopped", ofAll("stopped", "enforced")),
    tile("would_stop", ofAll("would_stop", "observed")),
    tile("recovered", ofStops),
    tile("wrong", ofStops),
    tile("loop_tokens", `spent while observed${loopCost}`),
  ];
}

/** A table with a row of figures for each of `rows`, which have a `label`, and the `scope` that finds their runs. */
function figureTable(heading, rows, columns) {
  const cell = (row, figure) => h(`td.${figure}`, !row[figure] ? h("span.none", "0") : h(
    "a",
    { href: figureLink(figure, row.scope), "aria-label": visible(`${row.label}: ${whole(row[figure])} ${FIGURES[figure][1]}`), "data-key": visible(`${heading} ${row.label} ${figure}`) },
    brief(row[figure]),
  ));
  return h(
    "table.figures",
    h("thead", h("tr", h("th", { scope: "col" }, heading), columns.map((figure) => h("th", { scope: "col" }, FIGURES[figure][0])))),
    h("tbody", rows.map((row) => h("tr", h(row.name === null ? "th.none" : "th", { scope: "row", dir: "auto" }, row.label), columns.map((figure) => cell(row, figure))))),
  );
}

/** The figures by user, or by another of `NAMED_BY`. */
function breakdown(by) {
  const heading = `By ${by}`;
  const element = h("section.card.breakdown", { "aria-label": heading });
  const ofLoops = by === "tool" || by === "kind";
  function show(figures, scope, columns) {
    const all = unfolded.has(by);
    draw(element, [figures.by[by], figures.more[by], scope, columns, all], () => {
      const rows = figures.by[by].map((row) => ({
        ...row,
        label: row.name === null ? `No ${by}` : excerpt(by === "kind" ? kindInWords(row.name) : row.name, 60),
        scope: { ...scope, [by]: row.name ?? NO_NAME, ...(ofLoops && row.name === null && { outcome: FLAGGED }) },
      }));
      const toggle = () => (unfolded[all ? "delete" : "add"](by), show(figures, scope, columns));
      const complete = all || rows.length <= FIRST_NAMES;
      return [
        h("div.heading", h("h2", heading), ofLoops && h("small", "Conversations with an intervention")),
        rows.length ? figureTable(sentence(by).slice(0, -1), complete ? rows : rows.slice(0, FIRST_NAMES), columns) : h("p.muted", "There were none in this period."),
        complete && figures.more[by] > 0 && h("p.muted", `${count(figures.more[by], `more ${by}`)} did not fit here. The figures above count them.`),
        rows.length > FIRST_NAMES && button(all ? "Show fewer" : `Show ${whole(rows.length - FIRST_NAMES)} more`, toggle, { class: "link", "aria-expanded": String(all), "data-key": heading }),
      ];
    });
  }
  return { element, show };
}

function attentionList({ runs, attention }) {
  const item = (run) => h(
    "li",
    h("a.row", { href: runLink(run.id), "data-key": `attention ${run.id}` },
      h("span", h("b", { dir: "auto" }, rowTitle(run)), approvalPill(run) || pill(/halted|failed|paused|interrupted/.test(run.status) ? run.status : run.outcome)),
      h("span.detail", [run.user, agentOf(run), run.ago].filter(Boolean).map((each) => excerpt(each, 40)).join(" · "))),
  );
  return [
    h("div.heading",
      h("h2", "Needs attention ", h(attention ? "span.count.urgent" : "span.count", whole(attention))),
      attention > 0 && h("a", { href: runsLink({ attention: 1 }), "aria-label": "See all that need attention", "data-key": "attention" }, "See all")),
    attention > 0 ? h("ul.recent", runs.map(item)) : h("p.muted", "No run needs an approval or is halted, failed, paused or interrupted, and no would-be stop is waiting for a mark."),
  ];
}

/** The runs that need attention. Those that wait for an approval come first, however old they are. */
async function mostUrgent() {
  const urgent = await source.runs({ attention: 1, limit: GLANCED_RUNS });
  const asking = urgent.approval > 0 ? (await source.runs({ approval: 1, limit: GLANCED_RUNS, counts: 0 })).runs : [];
  const others = urgent.runs.filter((run) => !asking.some(({ id }) => id === run.id));
  return { attention: urgent.attention, runs: [...asking, ...others].slice(0, GLANCED_RUNS) };
}

function periodInWords({ since, until }) {
  const limits = [since && `from ${minute(since)}`, until && `before ${minute(until)}`].filter(Boolean);
  return limits.length ? `Conversations that were last active ${limits.join(" and ")}.` : "Every conversation in the journal.";
}

function overviewView(query) {
  const period = Object.hasOwn(PERIODS, query.get("period") ?? "") ? query.get("period") : "7d";
  const picker = h("nav.periods", { "aria-label": "Period" }, Object.entries(PERIODS).map(([name, label]) =>
    h("a", { href: `#/?period=${name}`, "aria-current": name === period && "true", "data-key": `period ${name}` }, label)));
  const [about, nothing, tiles] = [h("p.task"), h("section.card"), h("section.tiles", { "aria-label": "Figures" })];
  const attention = h("section.card.attention", { "aria-label": "Needs attention", hidden: !source.live });
  const [actions, days, latest, breakdowns] = [pageActions(), dayChart(), runTable(), NAMED_BY.map(breakdown)];
  const latestCard = h("section.card.flush.latest", { "aria-label": "Latest runs" },
    h("div.heading", h("h2", "Latest runs"), h("a", { href: runsLink({}), "aria-label": "See all runs", "data-key": "runs" }, "See all")), latest.element);
  const details = h("div.breakdowns", breakdowns.map((each) => each.element));
  const terms = h("p.muted.terms",
    "A conversation counts once, on the day that it was last active. A stop is a blocked call, a cut reply, an escalation or a halt; a steer is only a note to the model. ",
    "Tokens in loops were spent after a loop's onset, while it was only observed.");

  return {
    title: source.live ? "Overview" : "Report",
    events: {},
    costly: true,
    element: h(
      "article.overview",
      h("div.title", h("h1", source.live ? "Overview" : "Report"), source.live && picker, actions.element),
      actions.outcome, about, tiles, nothing, h("div.glance", attention, days.element), latestCard, details, terms,
    ),
    async update() {
      const asked = periodQuery(period);
      const [figures, urgent, newest] = await Promise.all([
        source.figures(asked),
        source.live && mostUrgent(),
        source.live && source.runs({ limit: GLANCED_RUNS, counts: 0 }),
        actions.update(),
      ]);
      // A report holds only its period's rows, so its links need not name the period.
      const scope = source.live ? { since: asked.since } : {};
      const [empty, anyRuns] = [!figures.conversations, newest && newest.runs.length > 0];
      tiles.hidden = days.element.hidden = details.hidden = terms.hidden = empty;
      nothing.hidden = !empty;
      attention.hidden = latestCard.hidden = !anyRuns;
      this.costly = anyRuns;
      draw(about, [scope, empty], () => (source.live ? !empty && periodInWords(scope) : `${periodInWords(figures)} Written ${minute(source.period.time)}.`));
      draw(nothing, [empty, anyRuns], () => empty && (anyRuns
        ? emptyState(`No conversations in the last ${PERIODS[period]}`, h("a", { href: "#/?period=all" }, "Show all that the journal has"))
        : noRunsYet()));
      if (anyRuns) {
        draw(attention, { attention: urgent.attention, runs: urgent.runs.map((run) => ({ ...run, ago: ago(run.updated) })) }, attentionList);
        latest.show(newest.runs);
      }
      if (empty) return;
      // A team that only observes, or only enforces, is spared a column of zeros.
      const columns = ["conversations", "stopped", "would_stop", "recovered", "wrong", "loop_tokens"].filter((figure) => figures[figure] > 0);
      draw(tiles, { figures: without(figures, ["days", "by", "until"]), scope }, figureTiles);
      days.show(figures.days, scope, columns);
      for (const each of breakdowns) each.show(figures, scope, columns);
    },
  };
}
