// What the pages share. Text only ever becomes text nodes and attributes, so nobody's can become markup.

/** A verdict's or cause's sign, and its colour on the dark map. The signs differ, so colour is never needed. */
export const KINDS = {
  missing: ["✕", "#ff5460"], loose: ["↺", "#ffb02e"], removed: ["−", "#ff82d2"], unlocked: ["U", "#fae86e"],
  added: ["+", "#ff82d2"], unexpected: ["!", "#ce82ff"], creeping: ["↗", "#5fd6e6"], overdue: ["…", "#6eaaff"], doubted: ["?", "#6eaaff"],
  unseen: ["?", "#6eaaff"], ok: ["✓", "#46c88c"],
};
export const MM_PER_UNIT = { mm: 1, m: 1000 };

export function h(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "line", "polyline", "text", "title"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Children that are null or false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(path, body) {
  const posted = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  // A login in the page's own address would make fetch refuse a relative one.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const reply = await fetch(url, posted ?? { signal: AbortSignal.timeout(60_000) }).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  if (!reply.ok) throw new Error((await reply.json().catch(() => ({}))).detail ?? `The server answered ${reply.status}.`);
  return reply;
}

export const api = async (path, body) => (await request(path, body)).json();

/** What all pages know from the last look at the server. */
export const session = { user: null, refresh() {} };

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.floor(100 * share)}%`;
export const empty = (text) => h("p", { class: "empty" }, text);
export const link = (path, ...children) => h("a", { href: `#/${path}` }, children);
export const vehicleName = (name, part) => name ?? part ?? "the one specimen";
export const button = (text, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, text);
export const field = (text, input, more = {}) => h("label", more, text, input);

export function badge(kind, text = kind) {
  return h("span", { class: `badge ${kind}` }, h("span", { "aria-hidden": "true" }, KINDS[kind]?.[0] ?? "±", " "), text);
}

export function badges(counts) {
  const told = [...Object.keys(KINDS), "changes"].filter((kind) => counts[kind]);
  const words = (kind) => (kind === "changes" ? count(counts[kind], "change") : `${counts[kind].toLocaleString("en")} ${kind}`);
  return h("span", { class: "badges" }, told.map((kind) => badge(kind, words(kind))));
}

export function moment(ns) {
  const date = new Date(ns / 1e6);
  return h("time", { datetime: date.toISOString() }, date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
}

/** What a stored pass says against itself, beside its verdicts. */
export function outcome(visit) {
  const lost = visit.counts.frames_lost;
  const gaps = visit.counts.frames && visit.uncompared?.length && `${count(visit.uncompared.length, "place")} not compared`;
  const faults = [lost && `${count(lost, "frame")} lost`, visit.interrupted && "interrupted", gaps, visit.warning, visit.error];
  const word = visit.sound ? "Sound" : { faults: "Faults", incomplete: "Incomplete" }[visit.outcome] ?? "Not sound";
  return h("div", {}, h("b", {}, word), faults.filter(Boolean).map((text) => `; ${text}`));
}

export function actionsTable(actions) {
  return table({ When: (each) => moment(each.time_ns), What: (each) => each.action, Who: (each) => each.by, Note: (each) => each.note }, actions);
}

/** `columns` maps each heading to a function of a row. A narrow screen shows each row as a card. */
export function table(columns, rows, attributesOf = () => ({})) {
  const entries = Object.entries(columns);
  const line = (row) => h("tr", attributesOf(row), entries.map(([name, cell]) => h("td", { "data-heading": name }, cell(row))));
  return h("table", {}, h("thead", {}, h("tr", {}, entries.map(([name]) => h("th", { scope: "col" }, name)))), h("tbody", {}, rows.map(line)));
}

export function facts(entries) {
  const told = Object.entries(entries).filter(([, value]) => value != null && value !== "");
  return h("dl", {}, told.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** Links to the pages before and after, where there are any. */
export function pager(path, values, shown, size, more) {
  const offset = Number(values.offset ?? 0), to = (start) => `#/${path}${query({ ...values, offset: start || null })}`;
  return h("div", { class: "row" },
    offset > 0 && h("a", { class: "button", href: to(Math.max(0, offset - size)) }, "Previous"),
    more && h("a", { class: "button", href: to(offset + shown) }, "Next"));
}

/** Asks who does it, and why. `deeds` maps each button's text to what it does with those. Enter presses none. */
export function signedForm(deeds, { withNote = true } = {}) {
  const by = h("input", { required: true, maxlength: 200, autocomplete: "name", value: localStorage.by });
  const note = h("input", { maxlength: 2000, autocomplete: "off" }), error = h("p", { class: "error", role: "alert" });
  const perform = (deed) => async () => {
    if (!form.reportValidity()) return;
    buttons.forEach((each) => (each.disabled = true));
    try {
      localStorage.by = by.value;
      fill(error);
      await deed({ by: by.value, note: note.value });
    } catch (failure) {
      fill(error, failure.message);
    }
    buttons.forEach((each) => (each.disabled = false));
    session.refresh();
  };
  const buttons = Object.entries(deeds).map(([text, deed], place) => button(text, perform(deed), { class: !place && "first" }));
  const form = h("form", { onsubmit: (event) => event.preventDefault() },
    h("div", { class: "row" }, !session.user && field("Your name", by), withNote && field("Note", note, { class: "grow" }), buttons), error);
  return form;
}
