// What the pages share: words, badges, tables and fields.
import { query, session } from "./api.js";
import { h } from "./dom.js";

/** A verdict's or cause's sign, and its colour on the dark map, worst first. The signs differ, so colour is never needed. */
export const KINDS = {
  missing: ["✕", "#ff5460"], loose: ["↺", "#ffb02e"], removed: ["−", "#ff82d2"], unlocked: ["U", "#fae86e"],
  added: ["+", "#ff82d2"], unexpected: ["!", "#ce82ff"], doubted: ["?", "#6eaaff"], creeping: ["↗", "#5fd6e6"], overdue: ["…", "#6eaaff"],
  unseen: ["?", "#6eaaff"], ok: ["✓", "#46c88c"],
};
export const MM_PER_UNIT = { mm: 1, m: 1000 };
const NS_PER_MS = 1e6;

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.floor(100 * share)}%`;
export const empty = (text) => h("p", { class: "empty" }, text);
export const soft = (...children) => h("p", { class: "soft" }, children);
export const error = (text) => h("p", { class: "error", role: "alert" }, text);
export const link = (path, ...children) => h("a", { href: `#/${path}` }, children);
export const linkButton = (href, text) => h("a", { class: "button", href }, text);
export const vehicleName = (name, part) => name ?? part ?? "the one specimen";
/** A train's vehicles that have no name share an entry. */
export function visitName({ vehicle, part, position, not_ours }) {
  if (not_ours != null) return `${vehicle ?? not_ours}, not ours`;
  if (vehicle != null || !position) return vehicleName(vehicle, part);
  return part == null ? "of no known type" : `${part} in doubt`;
}
export const button = (text, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, text);
export const field = (text, input, more = {}) => h("label", more, text, input);
export const reversed = (list) => [...list].reverse();
export const intoView = (element) => element.scrollIntoView({ block: "nearest" });

/** Lists of the things that have one key, in the order of their first. */
export function grouped(things, keyOf) {
  const groups = new Map();
  for (const thing of things) (groups.get(keyOf(thing)) ?? groups.set(keyOf(thing), []).get(keyOf(thing))).push(thing);
  return [...groups.values()];
}

/** What is typed goes into `record[name]`. */
export function textInput(record, name, more = {}) {
  return h("input", { autocomplete: "off", ...more, value: record[name] ?? "", oninput: (event) => (record[name] = event.target.value) });
}

/** `options` are pairs of a value and its text. */
export function select(options, value, onchange, more = {}) {
  return h("select", { ...more, value: String(value ?? ""), onchange }, options.map(([own, text]) => h("option", { key: own, value: own }, text)));
}

/** Fields that keep their values in the page's address. */
export function filtersOf(path, values) {
  const go = (name) => (event) => (location.hash = `#/${path}${query({ ...values, offset: null, [name]: event.target.value })}`);
  // A redrawing must not undo what is half typed.
  const valueOf = (name) => (document.activeElement?.name === name ? document.activeElement.value : values[name] ?? "");
  return {
    choice: (text, name, options) => field(text, select(options, values[name], go(name))),
    input: (text, name, more) => field(text, h("input", { ...more, name, value: valueOf(name), onchange: go(name) })),
  };
}

export function badge(kind, text = kind) {
  return h("span", { class: `badge ${kind}` }, h("span", { "aria-hidden": "true" }, KINDS[kind]?.[0] ?? "±", " "), text);
}

export function badges(counts) {
  const told = [...Object.keys(KINDS), "changes"].filter((kind) => counts[kind]);
  const words = (kind) => (kind === "changes" ? count(counts[kind], "change") : `${counts[kind].toLocaleString("en")} ${kind}`);
  return h("span", { class: "badges" }, told.map((kind) => badge(kind, words(kind))));
}

// Making a format takes far longer than using it.
const MOMENT = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const DAY = new Intl.DateTimeFormat([], { dateStyle: "medium" });

export const day = (ns) => DAY.format(ns / NS_PER_MS);
export const moment = (ns) => h("time", { datetime: new Date(ns / NS_PER_MS).toISOString() }, MOMENT.format(ns / NS_PER_MS));

/** For the API: the start of a day such as 2027-01-31 in the browser's time zone, or of one so many days later. */
export function startOf(date, daysLater = 0) {
  if (!date) return null;
  const start = new Date(`${date}T00:00`);
  return BigInt(Math.max(0, start.setDate(start.getDate() + daysLater) || 0)) * BigInt(NS_PER_MS);
}

/** What a stored pass comes to, and what it says against itself beside its verdicts. */
export function outcome(visit) {
  if (visit.not_ours != null) return h("div", {}, h("b", {}, "Not inspected"));
  const lost = visit.counts.frames_lost;
  const gaps = visit.counts.frames && visit.uncompared?.length && `${count(visit.uncompared.length, "place")} not compared`;
  const faults = [lost && `${count(lost, "frame")} lost`, visit.interrupted && "interrupted", gaps, visit.warning, visit.error].filter(Boolean);
  // A fastener has no verdict in the pass that gives it its baseline. If that is all, nothing went wrong.
  const hasOnlyEnrolled = visit.outcome === "incomplete" && !faults.length && visit.enrolled > 0 && visit.enrolled >= visit.counts.unseen;
  if (hasOnlyEnrolled) return h("div", {}, h("b", {}, visit.repairs ? "Repair measured" : "Baseline taken"));
  const word = visit.sound ? "Sound" : { faults: "Faults", incomplete: "Incomplete" }[visit.outcome] ?? "Not sound";
  return h("div", {}, h("b", {}, word), [visit.repairs && `${count(visit.repairs, "repair")} measured`, ...faults].filter(Boolean).map((text) => `; ${text}`));
}

/** `columns` maps each heading to a function of a row. A narrow screen shows each row as a card. */
export function table(columns, rows, attributesOf = () => ({})) {
  const entries = Object.entries(columns).filter(([, cell]) => cell);
  const line = (row) => h("tr", attributesOf(row), entries.map(([name, cell]) => h("td", { "data-heading": name }, cell(row))));
  return h("table", {}, h("thead", {}, h("tr", {}, entries.map(([name]) => h("th", { scope: "col" }, name)))), h("tbody", {}, rows.map(line)));
}

export function facts(entries) {
  const told = Object.entries(entries).filter(([, value]) => value != null && value !== "" && value !== false);
  return h("dl", {}, told.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

export function tiles(pairs) {
  return h("ul", { class: "tiles" }, pairs.map(([value, name]) => h("li", {}, h("b", {}, value.toLocaleString("en")), name)));
}

/** A box that changes the page's state. */
export function tickBox(label, isTicked, onTick) {
  const onchange = (event) => {
    onTick(event.target.checked);
    session.redraw();
  };
  return h("label", { class: "tick" }, h("input", { type: "checkbox", "aria-label": label, checked: isTicked, onchange }));
}

/** Links to the pages before and after, where there are any. */
export function pager(path, values, size, hasMore) {
  const offset = Number(values.offset ?? 0), to = (start) => `#/${path}${query({ ...values, offset: start || null })}`;
  return h("div", { class: "row" }, offset > 0 && linkButton(to(Math.max(0, offset - size)), "Previous"), hasMore && linkButton(to(offset + size), "Next"));
}
