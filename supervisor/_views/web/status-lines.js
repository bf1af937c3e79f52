// Saying how an action went, for no longer than that is so.

const LINE_SECONDS = { said: 8, problem: 30, perCharacter: 0.05 };

/** Gives each action a line of its own in `outcome`, so that one's result never hides another's. */
function statusLines(outcome) {
  /** The lines of finished actions, each with the test of whether it still holds. */
  const settled = new Map();
  const remove = (line) => (settled.delete(line), line.remove());
  const recheck = () => settled.forEach((holds, line) => holds() || remove(line));

  function begin(working) {
    [...settled.keys()].forEach(remove);
    const line = h("span.status-line.muted", working);
    outcome.append(line);
    const settle = (kind, said, holds = () => true) => {
      line.classList.remove("muted");
      line.classList.toggle("problem", kind === "problem");
      line.replaceChildren(...nodes([said]));
      settled.set(line, () => line.hasChildNodes() && holds());
      setTimeout(remove, 1000 * (LINE_SECONDS[kind] + LINE_SECONDS.perCharacter * line.textContent.length), line);
      recheck();
    };
    return { say: (said, holds) => settle("said", said, holds), fail: (said) => settle("problem", said) };
  }
  return { begin, recheck };
}

/** Returns a function that runs an action, and shows in `outcome` what it returns or throws. */
function reporting(outcome) {
  const lines = statusLines(outcome);
  return async (action) => {
    const line = lines.begin("Working…");
    await action().then(line.say, (error) => line.fail(sentence(error.message)));
    await refresh();
  };
}
