// Marking an intervention right or wrong, the setting for a false alarm, and exporting the marks.

const CHANGED_RUNS = 5;
const markings = new WeakMap();

/** What a run's page keeps of its marks, by intervention, while its cards are drawn again. */
function markingOf(page) {
  if (!markings.has(page)) markings.set(page, { queue: Promise.resolve(), wanted: new Map(), saved: new Map(), problems: new Map(), settings: new Map(), shown: new Map() });
  return markings.get(page);
}

/** Marks are sent one after another, so that every click counts and the last one stands. */
function sendMark(page, number, verdict) {
  const marking = markingOf(page);
  const wish = { verdict };
  marking.wanted.set(number, wish);
  marking.shown.get(number)();
  marking.queue = marking.queue.then(async () => {
    try {
      const { missing } = await source.mark(page.id, number, verdict);
      marking.problems.set(number, missing && `This mark cannot be exported, because ${missing}.`);
      marking.saved.set(number, verdict);
    } catch (error) {
      marking.problems.set(number, sentence(`the mark was not saved: ${error.message}`));
    }
    await page.reread();
    if (marking.wanted.get(number) === wish) marking.wanted.delete(number);
    marking.settings.clear(); // Any mark may change which setting is best.
    for (const show of marking.shown.values()) show();
  });
}

function verdictButtons(page, found) {
  const [marking, { number }] = [markingOf(page), found];
  const [choices, setting] = [h("div.verdict"), h("div.setting", { role: "region", "aria-label": "The setting that would let it pass" })];
  const current = () => (marking.wanted.has(number) ? marking.wanted.get(number).verdict : marking.saved.get(number));
  const choice = (verdict, label) =>
    button(label, () => sendMark(page, number, current() === verdict ? null : verdict), { "aria-pressed": String(current() === verdict), "data-key": `${verdict} ${number}` });
  const offered = ([verdict, problem]) =>
    source.readOnly
      ? h("span.muted", verdict ? `Marked ${verdict}.` : "Not marked.", " This token can only read.")
      : [h("span", "Was it really stuck?"), choice("right", "Yes, right call"), choice("wrong", "No, false alarm"), h("span.problem", { role: "alert" }, problem)];
  function show() {
    draw(choices, [current(), marking.problems.get(number)], offered);
    setting.hidden = current() !== "wrong" || marking.wanted.has(number);
    if (!setting.hidden) showSetting(page, number, setting);
  }
  marking.saved.set(number, found.verdict);
  marking.shown.set(number, show);
  show();
  return [choices, setting];
}

async function showSetting(page, number, element) {
  const { settings } = markingOf(page);
  if (!settings.has(number)) settings.set(number, source.json(`${source.of(page.id)}/interventions/${number}/setting`).catch((error) => ({ error: error.message })));
  const asked = settings.get(number);
  const check = () => (settings.delete(number), showSetting(page, number, element));
  const again = button("Check again", check, { class: "link", "data-key": `check ${number}` });
  draw(element, null, () => [h("p.muted", { role: "status" }, "Replaying the stored runs, to find a setting that lets it pass…"), again]);
  const answer = await asked;
  if (settings.get(number) !== asked) return;
  const others = () => answer.alternatives.map((each, at) => h("div.proposal", proposal(page, each, `${number} ${at}`)));
  draw(element, answer, ({ error, toml, why, alternatives }) => [
    error && h("p.problem", { role: "alert" }, sentence(`no setting could be worked out: ${error}`)),
    toml ? [h("h3", "The smallest setting that lets it pass"), proposal(page, answer, number)] : h("p", { role: "status" }, why),
    toml && h("p.muted", "To apply it, put it in the server's config. Where a table or a key is there already, change that one. Then send the server SIGHUP: ", h("code", "kill -HUP PID"), "."),
    alternatives?.length > 0 && folded(page.opened, `alternatives ${number}`, `${count(alternatives.length, "other setting")} would do too`, others),
    again,
  ]);
}

function proposal(page, { toml, why, effect }, key) {
  const [text, outcome] = [h("pre.data", toml), h("span.muted", { role: "status" })];
  async function copy() {
    try {
      await navigator.clipboard.writeText(toml);
      outcome.textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(text); // A page that came by plain HTTP from another host has no clipboard.
      outcome.textContent = "Selected. Copy it with the keyboard or the menu.";
    }
  }
  return [h("div.toml", text, h("div.buttons", outcome, button("Copy", copy, { "data-key": `copy ${key}` }))), h("p", why), effectOf(page, effect, key)];
}

function effectOf(page, { stopped, replayed, passing, freed, later, marked_right: right, marked_wrong: wrong, runs }, key) {
  const row = (run) => h(
    "li",
    run.id === page.id ? h("span", "This run") : h("a", { href: runLink(run.id), dir: "auto" }, excerpt(run.task || run.id, 70)),
    h("span.muted", run.change === "freed" ? "not stopped" : "stopped later"),
    run.verdict && pill(run.verdict, `marked ${run.verdict}`),
  );
  const ordered = runs.toSorted((a, b) => (b.verdict === "right") - (a.verdict === "right"));
  const rest = ordered.slice(CHANGED_RUNS);
  return [
    h(
      "p",
      replayed < stopped ? `${whole(replayed)} of the ${count(stopped, "stored run")} with a stop could be replayed. Of those, ` : `Of ${count(stopped, "stored run")} with a stop, `,
      h("b", `${whole(freed)} would no longer be stopped`),
      `, and ${whole(later)} would be stopped later. Marked among them: `,
      h(right ? "b.problem" : "span", `${whole(right)} right`),
      `, ${whole(wrong)} wrong.`,
      passing > 0 && ` A replay under the policy in force already passes ${whole(passing)} more.`,
    ),
    h("ul.changed", ordered.slice(0, CHANGED_RUNS).map(row)),
    rest.length > 0 && folded(page.opened, `changed ${key}`, `${whole(rest.length)} more`, () => h("ul.changed", rest.map(row))),
  ];
}

function marksExporter(outcome) {
  const attempt = reporting(outcome);
  return button("Export marks", () => attempt(async () => {
    const response = await source.send("marks");
    const [file, left] = [await response.blob(), Number(response.headers.get("x-supervisor-left-out"))];
    const reasons = Object.entries(JSON.parse(response.headers.get("x-supervisor-left-out-why") ?? "{}"));
    const because = reasons.length === 1 ? `, because ${reasons[0][0]}` : `: ${reasons.map(([why, marks]) => `${whole(marks)} because ${why}`).join("; ")}`;
    const leftOut = left > 0 && `${count(left, "mark")} ${left === 1 ? "was" : "were"} left out${because}. `;
    if (!file.size && left) return `Nothing was exported. ${leftOut}`;
    if (!file.size) return `Nothing is marked yet.${source.readOnly ? "" : " Open an intervention in a run, and say whether it was right."}`;
    const link = h("a", { href: URL.createObjectURL(file), download: "marks.jsonl" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    return [leftOut, "To fit the thresholds to the export: ", h("code", "supervisor calibrate marks.jsonl")];
  }));
}
