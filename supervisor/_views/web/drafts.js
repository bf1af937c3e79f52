// What a person has typed and not yet sent. It lasts as long as the tab.

const drafts = new Map();

function draft(name) {
  const key = `supervisor-draft ${name}`;
  return {
    read: () => drafts.get(key) ?? remembered("sessionStorage", key) ?? "",
    keep: (text) => drafts.set(key, remembered("sessionStorage", key, text)),
  };
}
