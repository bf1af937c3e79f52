// Which runs a list shows. Its address holds the filters, under the names that `GET /api/runs` gives them.

const NAMED_BY = ["user", "agent", "model", "tool", "kind"];
const NO_NAME = "-";
/** The API's counts follow every filter but these four, so a list offers one of them at a time. */
const CHOICES = ["attention", "approval", "outcome", "status"];
const FILTERS = [...CHOICES, "recovered", "wrong", ...NAMED_BY, "since", "until", "search"];
/** What `show` meant in the addresses of earlier versions. */
const SHOWN = new Map(Object.entries({
  "Needs attention": { attention: "1" },
  Active: { status: "queued,running,waiting" },
  Idle: { status: "idle" },
  Completed: { status: "completed" },
  Cancelled: { status: "cancelled" },
  "Would stop": { outcome: "would_stop" },
  "Would steer": { outcome: "would_steer" },
  Clean: { outcome: "clean" },
}));

/** A gateway's client that gave no name has none. */
const agentOf = (run) => run.client ?? (run.agent === "gateway" ? null : run.agent);
const rowTitle = (run) => excerpt(run.task || agentOf(run) || "A conversation", 110);
const runsLink = (filters) => `#/runs${queryOf(filters)}`;
const without = (filters, names) => Object.fromEntries(Object.entries(filters).filter(([name]) => !names.includes(name)));

function address() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { path, query: new URLSearchParams(query) };
}

function filtersIn(query) {
  const given = FILTERS.map((name) => [name, query.get(name)]).filter(([, value]) => value);
  return { ...SHOWN.get(query.get("show")), ...Object.fromEntries(given) };
}

/** How many runs match, if the counts of a list can tell. */
function matching({ attention, approval, outcome, status }, listed) {
  const sum = (counts, names) => [...new Set(names)].reduce((total, name) => total + (counts[name] ?? 0), 0);
  if ([attention, approval, outcome, status].filter(Boolean).length > 1) return null;
  if (attention || approval) return attention ? listed.attention : listed.approval;
  return outcome ? sum(listed.outcomes, outcome.split(",")) : sum(listed.statuses, status?.split(",") ?? Object.keys(listed.statuses));
}

/** The links that pick an outcome or a status, each with its count. A status that has no runs is left out. */
function filterTabs(filters, listed) {
  const others = without(filters, CHOICES);
  const tab = (label, choice) => {
    const size = matching(choice, listed);
    const current = CHOICES.every((name) => filters[name] === choice[name]);
    const urgent = size > 0 && (choice.attention || choice.approval || (source.scan && choice.outcome === "would_stop"));
    return (size > 0 || current || !(choice.status || choice.approval)) && h(
      "a",
      { href: runsLink({ ...choice, ...others }), "aria-current": current && "page", "data-key": `filter ${label}` },
      `${label} `,
      h(urgent ? "span.count.urgent" : "span.count", whole(size)),
    );
  };
  const outcomes = source.scan ? ["would_stop", "would_steer", "clean"] : Object.keys(OUTCOMES);
  const statuses = source.scan ? [] : Object.keys(listed.statuses).map((status) => tab(sentence(status).slice(0, -1), { status })).filter(Boolean);
  return [
    h("nav.tabs", { "aria-label": "Outcome" }, tab("All", {}), source.live && [tab("Needs attention", { attention: "1" }), tab("Needs approval", { approval: "1" })], outcomes.map((outcome) => tab(OUTCOMES[outcome], { outcome }))),
    statuses.length > 0 && h("nav.tabs.lesser", { "aria-label": "Status" }, h("span.muted", "Status"), statuses),
  ];
}

/** The filters that no tab or box shows, each as a link that removes it. */
function filterChips(filters) {
  const mixed = CHOICES.filter((name) => filters[name]).length > 1;
  const anyOf = (given) => (mixed || given.includes(",")) && given.replaceAll("_", " ").split(",").join(" or ");
  const inWords = {
    attention: () => mixed && "Needs attention",
    approval: () => mixed && "Needs approval",
    outcome: (given) => anyOf(given) && `Outcome: ${anyOf(given)}`,
    status: (given) => anyOf(given) && `Status: ${anyOf(given)}`,
    since: (time) => `Last active from ${minute(time)}`,
    until: (time) => `Last active before ${minute(time)}`,
    ...Object.fromEntries(NAMED_BY.map((by) => [by, (name) => (name === NO_NAME ? `No ${by}` : `${sentence(by).slice(0, -1)}: ${excerpt(name, 60)}`)])),
  };
  const chips = Object.entries(filters).map(([name, value]) => [name, inWords[name]?.(value)]).filter(([, words]) => words);
  return chips.map(([name, words]) => h(
    "a.chip",
    { href: runsLink(without(filters, [name])), "aria-label": visible(`Remove the filter: ${words}`), "data-key": `chip ${name}` },
    words,
    h("span", { "aria-hidden": "true" }, "✕"),
  ));
}
