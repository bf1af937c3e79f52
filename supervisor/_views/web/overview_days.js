// The overview's chart: loops by day, over the day's conversations. Each bar is a link to its runs.

const STACKED = ["stopped", "would_stop", "steered", "would_steer"];
const MOST_BARS = 62;
const MOST_DATES = 7;

/** `day` is a date by the report's own clock, so no time zone may move it. */
const dateInWords = (day, year) => new Date(`${day}T00:00Z`).toLocaleDateString(undefined, { month: "short", day: "numeric", year, timeZone: "UTC" });

/** One row for each day, or for each few weeks when there are too many days to draw. */
function dayRows(days, scope) {
  const size = days.length <= MOST_BARS ? 1 : 7 * Math.ceil(days.length / MOST_BARS / 7);
  const year = days.length > 300 ? "numeric" : undefined;
  const rows = [];
  for (let end = days.length; end > 0; end -= size) {
    const span = days.slice(Math.max(end - size, 0), end);
    const [first, last] = [span[0], span.at(-1)];
    rows.unshift({
      ...Object.fromEntries(Object.keys(FIGURES).map((figure) => [figure, span.reduce((sum, day) => sum + day[figure], 0)])),
      date: dateInWords(first.day, year),
      label: [...new Set([first.day, last.day])].map((day) => dateInWords(day, year)).join(" to "),
      scope: { since: Math.max(first.since, scope.since ?? 0), until: last.until },
    });
  }
  return { rows, unit: size === 1 ? "day" : size === 7 ? "week" : `${size / 7} weeks` };
}

/** The top of an axis: a round number whose half is whole. */
function axisTop(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((digit) => digit * power).find((top) => top >= highest && top % 2 === 0);
}

function barChart(title, rows, figures) {
  const top = axisTop(Math.max(...rows.map((row) => figures.reduce((sum, figure) => sum + row[figure], 0))));
  const bar = (row, figure) => {
    const said = `${row.label}: ${whole(row[figure])} ${FIGURES[figure][1]}`;
    const link = h(`a.${figure}`, { href: figureLink(figure, row.scope), title: said, "aria-label": said, tabindex: -1, "data-key": `bar ${figure} ${row.label}` });
    link.style.height = `${(100 * row[figure]) / top}%`;
    return link;
  };
  const bars = h("div.bars", rows.map((row) => h("div", figures.filter((figure) => row[figure]).map((figure) => bar(row, figure)))));
  const links = [...bars.querySelectorAll("a")];
  // The chart is one stop for Tab, and the arrow keys move within it.
  links.at(-1)?.setAttribute("tabindex", 0);
  const focusin = (event) => links.forEach((link) => (link.tabIndex = link === event.target ? 0 : -1));
  const keydown = (event) => {
    const at = links.indexOf(event.target);
    const to = { ArrowLeft: at - 1, ArrowDown: at - 1, ArrowRight: at + 1, ArrowUp: at + 1, Home: 0, End: links.length - 1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    links[to]?.focus();
  };
  const ticks = figures.length > 1 ? [top, top / 2, 0] : [top, 0];
  return h(
    figures.length > 1 ? "div.bar-chart" : "div.bar-chart.short",
    { role: "group", "aria-label": `${title}. The arrow keys move between bars.`, focusin, keydown },
    h("div.axis", { "aria-hidden": "true" }, ticks.map((tick) => h("div", h("span", brief(tick))))),
    bars,
  );
}

function dayChart() {
  const readout = h("small.pointed", { "aria-hidden": "true" });
  const point = (event) => (readout.textContent = event.target.closest(".bars a")?.title ?? "");
  const element = h("section.card.days", { "aria-label": "By day", pointerover: point, focusin: point });
  const make = ({ rows, unit, columns }) => {
    const every = Math.ceil(rows.length / MOST_DATES);
    const drawn = STACKED.filter((figure) => rows.some((row) => row[figure]));
    return [
      h("div.heading", h("h2", `Loops by ${unit}`), h("ul.swatches", drawn.map((figure) => h(`li.${figure}`, FIGURES[figure][0])))),
      drawn.length ? barChart(`Loops by ${unit}`, rows, STACKED) : h("p.muted.no-loops", "No loop was found in this period."),
      h("div.between", h("small", "All conversations"), readout),
      barChart(`Conversations by ${unit}`, rows, ["conversations"]),
      h("div.dates", { "aria-hidden": "true" }, rows.map((row, at) => h("div", (rows.length - 1 - at) % every === 0 && h("span", row.date)))),
      folded(unfolded, "days", "As a table", () => figureTable("Date", rows.toReversed(), [...new Set(["conversations", ...drawn, ...columns])])),
    ];
  };
  return { element, show: (days, scope, columns) => draw(element, { ...dayRows(days, scope), columns }, make) };
}
