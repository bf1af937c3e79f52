// Each provider's health.

function health({ breaker, failing, retry_seconds }) {
  if (breaker === "open") return [pill("failed", "out"), `Its breaker is open, so requests go elsewhere for ${Math.ceil(retry_seconds)} s.`];
  if (breaker === "half_open") return [pill("paused", "on trial"), "Its breaker is half open: the next request will show whether it is back."];
  if (failing) return [pill("paused", "faulty"), "Its last request failed. Its breaker is still closed."];
  if (breaker) return [pill("completed", "ready"), "Its breaker is closed."];
  return [pill("cancelled", "elsewhere"), "Another process uses it, and has its own breaker."];
}

function providerCard(provider) {
  const [badge, meaning] = health(provider);
  const fault = provider.last_fault;
  const fact = (name, value) => value !== null && h("div", h("dt", name), h("dd", value));
  return h(
    "section.card",
    h("div.title", h("h2", provider.name), badge),
    h("p", meaning),
    h(
      "dl.facts",
      fact("Model", provider.model),
      fact("Failing models", Object.keys(provider.failing_models ?? {}).join(", ") || null),
      fact("Falls back to", provider.breaker && (provider.fallbacks.join(", ") || "nothing")),
      fact("In flight", provider.in_flight),
      (provider.spent > 0 || provider.spend_cap !== null) &&
        fact("Cost in 24 hours", `${money(provider.spent)}${provider.spend_cap === null ? "" : ` of ${money(provider.spend_cap)}`}`),
    ),
    fault && h(
      "div.quote",
      h("b", `Last fault, ${provider.ago}: ${fault.kind.replaceAll("_", " ")}`),
      h("code.result", fault.detail),
      h("a", { href: runLink(fault.run), "data-key": provider.name }, "Open that run"),
    ),
  );
}

function providersView() {
  const cards = h("div.cards");
  const note = "Breakers are this server's own. Costs and faults are those of every process that shares the journal.";
  return {
    title: "Providers",
    events: { type: "provider_failed,turn_committed" },
    element: h("article", h("div.title", h("h1", "Providers")), h("p.task", note), cards),
    async update() {
      const { providers } = await source.providers();
      drawEach(cards, providers.map((each) => ({ ...each, ago: each.last_fault && ago(each.last_fault.time) })), providerCard);
    },
  };
}
