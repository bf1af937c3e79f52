// Marking an intervention right or wrong, and exporting the marks.

/** Why a mark that was just made has no recording, by run and intervention. */
const unrecorded = new Map();

function verdictButtons(page, found) {
  const key = `${page.id} ${found.number}`;
  const problem = h("span.problem", { role: "alert" }, unrecorded.get(key));
  const choice = (verdict, label) => {
    const chosen = found.verdict === verdict;
    const marked = ({ missing }) => {
      unrecorded.set(key, missing && `This mark cannot be exported, because ${missing}.`);
      return page.reread();
    };
    const mark = () => source.mark(page.id, found.number, chosen ? null : verdict).then(marked, (error) => draw(problem, error.message, sentence));
    return button(label, mark, { "aria-pressed": String(chosen), "data-key": `${verdict} ${found.number}` });
  };
  return h("div.verdict", h("span", "Was it really stuck?"), choice("right", "Yes, right call"), choice("wrong", "No, false alarm"), problem);
}

function marksExporter(outcome) {
  const attempt = reporting(outcome);
  return button("Export marks", () => attempt(async () => {
    const file = await source.marks();
    if (!file.size) return "Nothing is marked yet. Open an intervention in a run, and say whether it was right.";
    const link = h("a", { href: URL.createObjectURL(file), download: "marks.jsonl" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    return ["To fit the thresholds to them: ", h("code", "supervisor calibrate marks.jsonl")];
  }));
}
