// loopy_value over time: the small line in a list, and a run's chart.

const SERIES = ["loopy_value", "recurrence", "cycles", "novelty", "progress"];
const FIRST_SERIES = 2; // A point is its turn, its position, and then the series.
const pathOf = (points) => points.map(([x, y], at) => `${at ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");

function sparkline(trend, value) {
  const values = trend.length === 1 ? [trend[0], trend[0]] : trend;
  const line = pathOf(values.map((each, at) => [1 + (at * 70) / (values.length - 1), 21 - 19 * each]));
  return h(
    `span.spark.${value >= 0.6 ? "high" : value >= 0.3 ? "raised" : "low"}`,
    svg("svg", { viewBox: "0 0 72 24", "aria-hidden": "true" }, svg("path.area", { d: line && `${line}V23H1z` }), svg("path.line", { d: line })),
    h("span", trend.length ? value.toFixed(2) : "–"),
  );
}

/** Fewer points than pixels. A stretch keeps its highest loopy_value, so that no peak is lost. */
function thinned(turns, most) {
  const size = Math.ceil(turns.length / most);
  const points = [];
  for (let at = 0; at < turns.length; at += size) {
    points.push(turns.slice(at, at + size).reduce((a, b) => (b[FIRST_SERIES] > a[FIRST_SERIES] ? b : a)));
  }
  return points;
}

function turnTicks(last, most) {
  const steps = [1, 2, 5].flatMap((digit) => [0, 1, 2, 3, 4, 5, 6].map((power) => digit * 10 ** power));
  const step = Math.min(...steps.filter((each) => last / each <= most));
  return Array.from({ length: Math.floor(last / step) + 1 }, (_, at) => at * step);
}

/** `go(position, intervention)` shows a place in the transcript. */
function chart(go) {
  const [left, right, top, bottom] = [32, 14, 26, 24];
  const hidden = new Set();
  let timeline = { turns: [], interventions: [] };
  let [points, chosen, x, cursor] = [[], null, () => 0, null];

  const readout = h("p.readout", { "aria-live": "polite" });
  const label = "Chart of loopy_value by turn. Arrow keys read each turn, and Enter shows it in the transcript.";
  const plot = h("div.plot", { tabindex: 0, role: "group", "aria-label": label, keydown, pointermove: point, pointerleave: () => choose(null), click });
  const legend = h("div.legend", SERIES.map((name) => {
    const change = (event) => (hidden[event.target.checked ? "delete" : "add"](name), paint());
    return h(`label.${name}`, h("input", { type: "checkbox", checked: true, change }), name);
  }));
  new ResizeObserver(() => requestAnimationFrame(paint)).observe(plot);

  function paint() {
    const { turns, interventions } = timeline;
    plot.classList.toggle("short", turns.length < 3);
    const [width, height] = [plot.clientWidth, plot.clientHeight];
    if (!width) return;
    const last = Math.max(turns.at(-1)?.[0] ?? 0, interventions.at(-1)?.turn ?? 0);
    const y = (value) => top + (1 - value) * (height - top - bottom);
    x = (turn) => left + 8 + (last ? turn / last : 0.5) * (width - left - right - 8);
    points = thinned(turns, width / 3);
    // Where several would overlap, the gravest is shown.
    const gravity = Object.keys(ACTIONS);
    const marks = new Map(
      interventions.toSorted((a, b) => gravity.indexOf(a.action) - gravity.indexOf(b.action)).map((each) => [Math.round(x(each.turn) / 14), each]),
    );
    const lines = SERIES.map((name, at) => {
      const spots = points.map((each) => [x(each[0]), y(each[FIRST_SERIES + at])]);
      const dots = at === 0 && spots.length <= 40 ? spots : spots.length === 1 ? spots : [];
      return !hidden.has(name) && svg(`g.${name}`, svg("path", { d: pathOf(spots) }), dots.map(([cx, cy]) => svg("circle", { cx, cy, r: at ? 2 : 3 })));
    });
    cursor = svg("line.cursor", { y1: top, y2: y(0), visibility: "hidden" });
    plot.replaceChildren(svg(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" },
      [0, 0.5, 1].map((value) => [
        svg("line.grid", { x1: left, x2: width - right + 6, y1: y(value), y2: y(value) }),
        svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value),
      ]),
      turnTicks(last, Math.max(width / 70, 2)).map((turn) => svg("text", { x: x(turn), y: height - 6, "text-anchor": "middle" }, whole(turn))),
      [...marks.values()].map((each) => svg(
        `g.marker.${each.action}`,
        { click: (event) => (event.stopPropagation(), go(each.position, each.number)) },
        svg("title", `${deed(each)} at turn ${each.turn}`),
        svg("line", { x1: x(each.turn), x2: x(each.turn), y1: top - 4, y2: y(0) }),
        svg("text", { x: x(each.turn), y: top - 9, "text-anchor": "middle" }, ACTIONS[each.action][2]),
      )),
      lines.reverse(),
      cursor,
    ));
    choose(chosen);
  }

  function choose(at) {
    const each = points[at ?? -1];
    chosen = each ? at : null;
    const place = { x1: x(each?.[0] ?? 0), x2: x(each?.[0] ?? 0), visibility: each ? "visible" : "hidden" };
    for (const [name, value] of Object.entries(place)) cursor?.setAttribute(name, value);
    const values = each && SERIES.map((name, series) => `${name} ${each[FIRST_SERIES + series].toFixed(2)}`);
    const said = each ? `Turn ${whole(each[0])}: ${values.join(", ")}` : "By turn, from 0 to 1. Recurrence and cycles raise it; novelty and progress lower it.";
    draw(readout, said, (text) => text);
  }

  function point(event) {
    const distances = points.map((each) => Math.abs(x(each[0]) - event.clientX + plot.getBoundingClientRect().left));
    choose(distances.indexOf(Math.min(...distances)));
  }

  function click(event) {
    point(event);
    if (chosen !== null && event.pointerType !== "touch") go(points[chosen][1]);
  }

  function keydown(event) {
    const [now, last] = [chosen ?? points.length, points.length - 1];
    const to = { ArrowLeft: Math.max(now - 1, 0), ArrowRight: Math.min(now + 1, last), Home: 0, End: last }[event.key];
    if (event.key === "Enter" && chosen !== null) go(points[chosen][1]);
    else if (to !== undefined) (event.preventDefault(), choose(to));
  }

  const element = h("section.card.chart", h("div.heading", h("h2", "How loopy it is"), legend), plot, readout);
  return {
    element,
    show(given) {
      timeline = given;
      element.hidden = !given.turns.length;
      paint();
    },
  };
}
