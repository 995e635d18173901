// An alarm in words, for the lists and for its own page.
import { h } from "./dom.js";
import { placeWords } from "./marks.js";
import { moment } from "./ui.js";

const REPAIRS = { awaited: "; the next pass checks the repair", measured: "; repair measured" };
const NORMAL_FOR = { type: "; normal on all vehicles of the type", vehicle: "; normal on this vehicle" };
const OPEN_AGAIN = { "not repaired": "open again: not repaired", worsened: "open: it has got worse" };

export const isChange = (alarm) => alarm.seat_id == null && alarm.cause !== "doubted";

export function nameOf(alarm) {
  if (alarm.struck_out) return `${alarm.bolt} (struck out)`;
  return alarm.bolt ?? { unexpected: "a bolt", doubted: "the whole pass" }[alarm.cause] ?? "a change";
}

/** Such as "M12 hex head". */
export const fastenerOf = (alarm, map) => map?.names[map.seat_ids.indexOf(alarm.seat_id)];

export function stateOf(alarm) {
  if (alarm.state === "open") return OPEN_AGAIN[alarm.action] ?? "open";
  return `${alarm.action}${alarm.by ? ` by ${alarm.by}` : ""}${REPAIRS[alarm.repair] ?? ""}${NORMAL_FOR[alarm.normal_for] ?? ""}`;
}

export function okSince(alarm) {
  return alarm.state !== "closed" && alarm.ok_since_ns != null && h("div", { class: "ok" }, isChange(alarm) ? "not reported since " : "ok since ", moment(alarm.ok_since_ns));
}

/** Only a reference knows where the ends are. */
export function placeOf(alarm, map) {
  if (alarm.cause === "doubted") return "all of it";
  const numbers = alarm.center.map((value) => value.toFixed(alarm.units === "m" ? 3 : 0)).join(", ");
  return [alarm.stretch, map?.tiles ? placeWords(map, alarm, alarm.units) : `${numbers} ${alarm.units}`].filter(Boolean).join(": ");
}

/** Each with its date. One that was written for another cause says so. */
export function notesOf(alarm) {
  return alarm.notes.map(({ by, note, time_ns, cause }) => h("div", { class: "note" },
    h("span", { class: "soft" }, moment(time_ns), `, ${by}`, cause && cause !== alarm.cause && h("b", {}, `, when it was ${cause}`), ": "), note));
}
