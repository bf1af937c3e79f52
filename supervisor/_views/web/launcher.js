// The dialog that launches one of the config's agents.

/** The button and its dialog. What is typed there is kept until it has been launched. */
function launcher(agents) {
  if (source.readOnly) return [];
  const outcome = h("p.outcome", { role: "status" });
  const attempt = reporting(outcome);
  const [typed, chosen] = [draft("task"), draft("agent")];
  const agent = () => agents[choice.selectedIndex];
  const fill = () => (task.value = typed.read() || (agent().task ?? ""));
  const task = h("textarea", { rows: 5, input: () => typed.keep(task.value === agent().task ? "" : task.value) });
  const options = agents.map(({ name }) => h("option", { selected: name === chosen.read() }, name));
  const choice = h("select", { change: () => (chosen.keep(agent().name), fill()) }, options);
  const launch = h("button.primary", { type: "submit" }, "Launch");

  function submit(event) {
    event.preventDefault();
    if (launch.ariaDisabled) return;
    launch.ariaDisabled = "true";
    const given = task.value;
    attempt(async () => {
      const run = await source.launch({ agent: agent().name, task: given.trim() ? given : null }).finally(() => (launch.ariaDisabled = null));
      if (typed.read() === given) typed.keep("");
      dialog.close();
      location.hash = runLink(run.id);
    });
  }

  function open() {
    dialog.close(); // One that left the page for a sign-in still counts as open.
    fill();
    dialog.showModal();
  }

  const actions = h("div.buttons", button("Close", () => dialog.close()), launch);
  const form = h("form", { submit }, h("h2", "Launch an agent"), h("label", "Agent", choice), h("label", "Task", task), outcome, actions);
  const dialog = h("dialog.launcher", { "aria-label": "Launch an agent" }, form);
  return [button("Launch an agent", open, { class: "primary" }), dialog];
}
