// Asking for a token, and saying what it is good for.

/** The variables that hold the dashboard's tokens, as the server last named them. */
let tokenVariables = [];

const needsToken = (fault) => fault.status === 401 || (fault.status === 403 && source.hasToken() && !/^forbidden_(host|origin)$/.test(fault.error.code));

/** The token that was refused is forgotten. `signedIn` is called once there is another. */
function tokenForm(fault, signedIn) {
  // The server's own words are for programs, except where they say that users' keys are for models.
  const aboutKeys = fault.status === 403 || /\bkeys?\b.*\bmodels?\b/.test(fault.message);
  const refusal = [source.hasToken() && "That token was not accepted.", aboutKeys && sentence(fault.message)].filter(Boolean).join(" ");
  source.useToken("");
  tokenVariables = fault.error.token_env ?? tokenVariables;
  const variables = tokenVariables.map((name, at) => [at > 0 && " or ", h("code", name)]);
  const field = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const submit = (event) => (event.preventDefault(), source.useToken(field.value.trim()), signedIn());
  return h(
    "form.card.sign-in",
    { submit },
    h("h1", "This server needs its token"),
    h("p", variables.length > 0 && ["It is the value of ", variables, " where the server runs. "], "This tab keeps it until it is closed."),
    refusal && h("p.problem", { role: "alert" }, refusal),
    h("label", "Token", field),
    h("button.primary", { type: "submit" }, "Open the dashboard"),
  );
}

function readOnlyNotice(signedOut) {
  const change = button("Use another token", () => (source.useToken(""), signedOut()), { class: "link" });
  return h("p", h("b", "Read-only. "), "This token can look at runs, but cannot launch, control or mark them. ", change);
}
