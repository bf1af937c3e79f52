// The list of runs, or of a report's conversations.

const ROWS = 50;
const TYPING_PAUSE_MS = 150;

/** The list as it was last seen, for the way back from a run. */
let listLink = "#/runs";

const kindInWords = (kind) => kind.replaceAll("_", " ");

/** Its outcome, and what became of a stop. */
function outcomePills(run) {
  if (run.outcome === "clean") return pill("clean");
  return h("span.pills", pill(run.outcome), " ", run.recovered && pill("recovered"), " ", run.wrong && pill("false-alarm", "marked wrong"));
}

/** What the run was asked to do, and under it who ran it. A period's report has no page to link to. */
function nameCell(run) {
  const about = source.scan ? [run.place, run.date, run.project] : [run.task && agentOf(run), run.id, run.parent && "child"];
  const lines = [
    h("b", { dir: "auto" }, rowTitle(run)),
    h("small", about.filter(Boolean).map((each) => excerpt(each, 80)).join(" · ")),
  ];
  return source.run ? h("a.run-name", { href: runLink(run.id), "data-key": run.id }, lines) : h("span.run-name", lines);
}

function tokensSpent(run) {
  if (!run.tokens && run.turns) return "–";
  return [
    `${run.usage.estimated ? "~" : ""}${brief(run.tokens)}`,
    run.loop_tokens > 0 && h("small.in-loops", `${brief(run.loop_tokens)} in loops`),
    run.cost > 0 && h("small", `cost ${money(run.cost)}`),
  ];
}

// Each column's heading, class and content.
const RUN_COLUMNS = [
  ["Run", "name", (run) => [nameCell(run), run.detail && run.detail !== run.status && h("small.why", excerpt(uncounted(run.detail), 110))]],
  ["User", "word", (run) => excerpt(run.user ?? "–", 40)],
  ["Model", "word", (run) => excerpt(run.model ?? run.provider ?? "–", 40)],
  ["Outcome", "verdicts", (run) => [outcomePills(run), run.kind && h("small", kindInWords(run.kind), run.tool && ` · ${excerpt(run.tool, 40)}`)]],
  ["Status", "state", (run) => [h(`span.status.${run.status}`, run.status), approvalPill(run) && h("div", approvalPill(run))]],
  ["Turns", "number", (run) => whole(run.turns)],
  ["Tokens", "number", tokensSpent],
  ["loopy_value", "trend", (run) => sparkline(run.trend, run.loopy_value)],
  ["Last active", "when", (run) => (source.live ? h("span", { title: clock(run.updated) }, run.ago) : minute(run.updated))],
];
const SCAN_COLUMNS = [
  ["Conversation", "name", nameCell],
  ["Verdict", "verdicts.wide", (run) => [outcomePills(run), run.detail && h("small", excerpt(uncounted(run.detail), 110))]],
  ["Model", "word", (run) => excerpt(run.provider ?? "–", 40)],
  ["Turns", "number", (run) => whole(run.turns)],
  ["Interventions", "number", (run) => (run.interventions ? whole(run.interventions) : "–")],
  ["Tokens in loops", "number", (run) => (run.wasted ? whole(run.wasted_tokens) : "–")],
  ["loopy_value", "trend", (run) => sparkline(run.trend, run.loopy_value)],
];

function runTable() {
  const columns = source.scan ? SCAN_COLUMNS : RUN_COLUMNS;
  const body = h("tbody");
  const element = h("table.runs", h("thead", h("tr", columns.map(([name, kind]) => h(`th.${kind}`, { scope: "col" }, name)))), body);
  // The link gets the focus, so that Back can return to its row.
  const click = (event) => {
    const link = event.currentTarget.querySelector("a");
    if (!link || !getSelection().isCollapsed) return;
    link.focus({ preventScroll: true });
    if (!event.target.closest("a")) link.click();
  };
  const row = (run) => h("tr", { click }, columns.map(([name, kind, content]) => h(`td.${kind}`, { "data-label": kind !== "name" && name }, content(run))));
  return {
    element,
    show(runs) {
      element.hidden = !runs.length;
      drawEach(body, runs.map((run) => ({ ...run, ago: ago(run.updated) })), row);
    },
  };
}

function noRunsYet() {
  if (source.scan) return emptyState("No conversations were found", "The files that were scanned held none that could be read.");
  if (source.period) return emptyState("No conversations in this period", "None in the journal was last active then.");
  return emptyState(
    "No runs yet",
    ["Set an agent's base URL to ", h("code", new URL("v1", location.href).href), source.hasToken() && ", with a key of this gateway as its API key", ","],
    ["or start ", h("code", "supervisor run CONFIG"), " with this server's journal."],
    "Runs appear here as they start.",
  );
}

function scanNotes({ time, summary, problems, unread }) {
  return [
    h("p.task", `${summary.slice(0, unread ? -1 : undefined).join(" ")} Scanned ${clock(time)}.`),
    unread > 0 && folded(new Set(), "problems", h("span.problem", `${count(unread, "input")} could not be read`), () => h("ul", problems.map((each) => h("li", each)))),
  ];
}

function rowsLeftOut({ runs, left_out: { flagged, clean } }) {
  const parts = [flagged > 0 && `${count(flagged, "conversation")} with an intervention`, clean > 0 && count(clean, "clean conversation")].filter(Boolean);
  return parts.length > 0 && h(
    "p.banner.paused",
    `To stay small, this file leaves the oldest rows out of its lists: ${parts.join(" and ")}. `,
    `The overview counts them all. The counts here are of the ${whole(runs.length)} that are listed.`,
  );
}

/** The buttons beside a page's title, and the line that says how they fared. */
function pageActions() {
  const [element, outcome] = [h("div.buttons"), h("p.outcome", { role: "status" })];
  let agents = source.readOnly ? [] : null;
  return {
    element,
    outcome,
    async update() {
      if (!source.live) return;
      agents ??= (await source.agents()).agents;
      draw(element, agents, () => [marksExporter(outcome), agents.length > 0 && launcher(agents)]);
    },
  };
}

/** The address is its whole state. So what is typed while the list of another tab loads is still there when that comes. */
function runsView() {
  let typing, listed;
  const showFilters = (filters) => {
    draw(chips, filters, filterChips);
    draw(tabs, [filters, listed], () => filterTabs(filters, listed));
  };
  function change(name, value) {
    if (location.hash !== listLink) return; // The reader is on their way to another view.
    const filters = { ...without(filtersIn(address().query), [name]), ...(value && { [name]: value }) };
    history.replaceState(history.state, "", (listLink = runsLink(filters)));
    showFilters(filters);
    clearTimeout(typing);
    typing = setTimeout(refresh, TYPING_PAUSE_MS);
  }
  const hint = source.scan ? "Search by id, file or project" : "Search tasks, names and ids";
  const search = h("input", { type: "search", placeholder: hint, "aria-label": hint, maxlength: 200, "data-key": "search", input: () => change("search", search.value) });
  const box = (name) => h("input", { type: "checkbox", "data-key": `only ${name}`, change: (event) => change(name, event.target.checked && "1") });
  const [recovered, wrong] = [box("recovered"), box("wrong")];
  const [tabs, chips, nothing, pager, range] = [h("div.choices"), h("div.chips"), h("div"), h("div.pager"), h("p.muted", { role: "status" })];
  const [table, actions] = [runTable(), pageActions()];
  const title = source.scan ? "Scan report" : "Runs";
  listLink = location.hash;

  return {
    title,
    events: {},
    element: h(
      "article",
      h("div.title", h("h1", title), actions.element),
      actions.outcome,
      source.scan && scanNotes(source.scan),
      source.period && rowsLeftOut(source.period),
      h("div.filters", search, !source.scan && [h("label", recovered, "Recovered"), h("label", wrong, "Marked wrong")], chips),
      tabs,
      h("section.card.flush", table.element, nothing),
      h("div.foot", range, pager),
      h("p.muted", source.scan
        ? "A loop is counted from its onset until the next progress or a person's word. Tokens are the log's own where it has them."
        : "Tokens in loops were spent after a loop's onset, while it was only observed."),
    ),
    async update() {
      const [asked, { query }] = [listLink, address()];
      const filters = filtersIn(query);
      // The cursor of each page after the first, up to this one. The last but one is the way back.
      const pages = query.get("pages")?.split(".").filter(Boolean) ?? [];
      const linkTo = (cursors) => runsLink({ ...filters, pages: cursors.join(".") });
      const [{ runs, next, statuses, outcomes, attention, approval }] = await Promise.all([
        source.runs({ ...filters, search: filters.search?.trim(), cursor: pages.at(-1), limit: ROWS }),
        actions.update(),
      ]);
      if (asked !== listLink) return visit.view === this && this.update(); // It has been filtered anew meanwhile.
      if (search.value !== (filters.search ?? "")) search.value = filters.search ?? "";
      [recovered.checked, wrong.checked] = [filters.recovered === "1", filters.wrong === "1"];
      listed = { statuses, outcomes, attention, approval };
      showFilters(filters);
      table.show(runs);
      const filtered = linkTo(pages) !== runsLink({});
      draw(nothing, [runs.length, filtered], () => !runs.length && (filtered ? emptyState("Nothing matches", h("a", { href: runsLink({}) }, "Show everything")) : noRunsYet()));
      const total = matching(filters, listed);
      const place = [runs.length > 0 && total !== null && count(total, source.live ? "run" : "conversation"), (next || pages.length > 0) && `page ${pages.length + 1}`];
      draw(range, place, () => place.filter(Boolean).join(", "));
      const move = (label, possible, cursors) => button(label, () => possible && (location.hash = linkTo(cursors)), { "aria-disabled": String(!possible) });
      draw(pager, [next, asked], () => (next || pages.length > 0) && [
        move("Previous", pages.length > 0, pages.slice(0, -1)),
        move("Next", Boolean(next), [...pages, next]),
      ]);
    },
  };
}
