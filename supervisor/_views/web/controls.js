// What an operator can do: steer a run, or launch one.

const DONE = {
  pause: "Paused. A request or call in flight will finish.",
  continue: "Continued.",
  escalate: "The next attempt goes to the fallback.",
  cancel: "Cancelled.",
};
const PENDING = "No worker has answered yet. The order is kept, and the run's next worker will carry it out.";

/** Run one action at a time, and say in `outcome` how it went. */
function reporting(outcome) {
  let busy = false;
  return async (action) => {
    if (busy) return;
    busy = true;
    draw(outcome, "", () => h("span.muted", "Working…"));
    try {
      const said = await action();
      draw(outcome, { said }, () => said);
    } catch (error) {
      draw(outcome, { error: error.message }, () => h("span.problem", sentence(error.message)));
    }
    busy = false;
    await refresh();
  };
}

function runControls(id) {
  const [buttons, outcome, limited] = [h("div.buttons"), h("p.outcome", { role: "status" }), h("p.muted")];
  const attempt = reporting(outcome);
  const keydown = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.preventDefault(), form.requestSubmit());
  const text = h("textarea", { rows: 1, required: true, "aria-label": "Message to the agent", keydown });
  const send = h("button.primary", { type: "submit" });
  const submit = (event) => {
    event.preventDefault();
    attempt(async () => {
      const run = await source.order(id, "message", { text: text.value });
      text.value = "";
      if (run.pending) return PENDING;
      return run.status === "paused" ? "Sent. The agent will read it when you continue." : "Sent.";
    });
  };
  const form = h("form", { submit }, text, send);
  const order = (action) => {
    if (action !== "cancel" || confirm("Cancel this run and its children? A tool call in flight is cut short.")) {
      attempt(() => source.order(id, action).then((run) => (run.pending ? PENDING : DONE[action])));
    }
  };
  const element = h("section.controls", { "aria-label": "Controls" }, h("div.bar", form, buttons), limited, outcome);
  return {
    element,
    show({ controls, status, limited: why }) {
      const reopens = ["halted", "failed", "cancelled"].includes(status);
      form.hidden = !controls.includes("message");
      text.placeholder = reopens ? "Say what to do next, to reopen it" : "Steer it with a message";
      draw(send, reopens, () => (reopens ? "Reopen" : "Send"));
      draw(limited, why ?? "", (said) => said && `Controls are limited: ${said}.`);
      draw(buttons, controls.filter((action) => action !== "message"), (actions) => actions.map((action) => {
        const key = action === "pause" || action === "continue" ? "hold" : action;
        return button(sentence(action).slice(0, -1), () => order(action), { "data-key": key, class: action === "cancel" && "danger" });
      }));
    },
  };
}

function launcher(agents) {
  const outcome = h("p.outcome", { role: "status" });
  const attempt = reporting(outcome);
  const task = h("textarea", { rows: 5 });
  const fill = () => (task.value = agents[choice.selectedIndex].task ?? "");
  const choice = h("select", { change: fill }, agents.map((agent) => h("option", agent.name)));
  const submit = (event) => {
    event.preventDefault();
    attempt(async () => {
      const run = await source.launch({ agent: agents[choice.selectedIndex].name, task: task.value.trim() ? task.value : null });
      dialog.close();
      location.hash = runLink(run.id);
    });
  };
  const actions = h("div.buttons", button("Close", () => dialog.close()), h("button.primary", { type: "submit" }, "Launch"));
  const form = h("form", { submit }, h("h2", "Launch an agent"), h("label", "Agent", choice), h("label", "Task", task), outcome, actions);
  const dialog = h("dialog", { "aria-label": "Launch an agent" }, form);
  fill();
  return [button("Launch an agent", () => dialog.showModal(), { class: "primary" }), dialog];
}
