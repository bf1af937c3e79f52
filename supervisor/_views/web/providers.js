// Each provider's state, and what becomes of its requests.

const PROVIDER_STATES = {
  ready: ["completed", "ready"],
  unknown: ["cancelled", "unknown"],
  keys_refused: ["paused", "keys refused"],
  refusing: ["paused", "refusing"],
  failing: ["paused", "failing"],
  down: ["failed", "down"],
  capped: ["failed", "over its cap"],
};
const FAULT_CAUSES = {
  connection: "it could not be reached",
  rate_limit: "it hit a rate limit",
  server: "it answered with an error",
  truncated: "its reply broke off",
  stall: "it went silent",
  quota: "its account is out of credit",
  auth: "the key that is configured for it was refused",
  unavailable: "it does not have the model",
  context_overflow: "the history was too long",
  bad_request: "it would not take the request as it was",
  invalid_call: "the model wrote a call that is not valid",
};

function providerMeaning({ state, cause, faults, answered, breaker, retry_seconds }) {
  if (state === "ready") return "It answered its last request.";
  if (state === "unknown") return answered ? "It answered its last request, but has not been asked in the last hour." : "No recent request shows whether it works.";
  if (state === "capped") return breaker ? "It has cost as much as its spend cap allows in 24 hours." : "Another process found it over its spend cap.";
  const failed = faults > 1 ? `Its last ${whole(faults)} requests failed. The latest` : "Its last request";
  if (state === "keys_refused") {
    const why = cause === "auth" ? "was refused" : "is out of credit";
    return `${failed} failed because the client's own key ${why}. Other clients' keys may work.`;
  }
  const rested = breaker === "open" && `Its breaker is open for ${Math.ceil(retry_seconds)} s more.`;
  return [(faults > 0 || !rested) && `${failed} failed because ${FAULT_CAUSES[cause]}.`, rested].filter(Boolean).join(" ");
}

function whereRequestsGo({ name, model, state, requests, takes_over, fallbacks, breaker }, states) {
  if (!breaker) return ["failing", "down", "capped"].includes(state) && "Only another process has its settings, so this server cannot tell whether it has a fallback.";
  if (!requests) return null;
  if (requests === "fall_back") return `Requests go to ${takes_over}${states[takes_over] === "ready" ? "" : ", which is not known to work"}.`;
  const alone = fallbacks.length ? "No fallback of it is working" : "It has no fallback";
  const onlyForClients = name === "upstream" && model === "any";
  if (requests === "fail" || onlyForClients) return `${alone}, so requests fail until that changes.`;
  return `${alone}, so gateway requests fail. Launched agents wait for it, and fail if it is not back within their outage limit.`;
}

function providerCard(provider) {
  const fault = provider.last_fault;
  const fact = (name, value) => (value || value === 0) && h("div", h("dt", name), h("dd", value));
  return h(
    "section.card",
    { "aria-label": provider.name },
    h("div.title", h("h2", provider.name), pill(...PROVIDER_STATES[provider.state])),
    h("p", providerMeaning(provider), " ", provider.consequence),
    h(
      "dl.facts",
      fact("Model", provider.model === "any" ? "The client's choice" : provider.model),
      fact("Failing models", Object.keys(provider.failing_models ?? {}).join(", ")),
      fact("Last request failed at", provider.failing_endpoints.join(", ")),
      fact("Falls back to", provider.breaker && (provider.fallbacks.join(", ") || "nothing")),
      fact("In flight here", provider.in_flight),
      fact("Last answer", provider.answered),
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
  const [cards, none] = [h("div.cards"), emptyState("No providers", "This server has none, and the journal has no recent request to one.")];
  const note = "From the supervised requests of every process that shares the journal. Breakers are this server's own.";
  return {
    title: "Providers",
    events: { type: "provider_failed,turn_committed" },
    element: h("article", h("div.title", h("h1", "Providers")), h("p.task", note), cards, none),
    async update() {
      const { providers } = await source.providers();
      const states = Object.fromEntries(providers.map((each) => [each.name, each.state]));
      const told = (each) => ({
        ...each,
        ago: each.last_fault && ago(each.last_fault.time),
        answered: each.last_answer && ago(each.last_answer),
        consequence: whereRequestsGo(each, states),
      });
      none.hidden = providers.length > 0;
      drawEach(cards, providers.map(told), providerCard);
    },
  };
}
