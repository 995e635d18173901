// What needs a person: the list, and one alarm.
import { actionBar, actionsTable, signedForm } from "./acting.js";
import { fastenerOf, isChange, nameOf, notesOf, okSince, placeOf, stateOf } from "./alarm_words.js";
import { get, getPage, post, query, session } from "./api.js";
import { h } from "./dom.js";
import { mapIn } from "./map.js";
import { alarmMark, loadMap, loadMaps, seatMarks, withAlarms } from "./marks.js";
import { trend } from "./trend.js";
import { KINDS, badge, button, count, empty, facts, filtersOf, link, linkButton, moment, pager, soft, startOf, table, tickBox, vehicleName } from "./ui.js";

const PAGE_ROWS = 100;
const ON_OPEN = { Acknowledge: "acknowledge", "Accept the repair": "accept", "Accept as it is": "accept-as-is", "Dismiss as false": "dismiss" };
const ON_CLOSED = { Reopen: "reopen" };
const DONE = { acknowledge: "Acknowledged", accept: "Accepted", "accept-as-is": "Accepted", dismiss: "Dismissed", reopen: "Reopened", undo: "Undone for" };
const CAUSES = Object.keys(KINDS).filter((kind) => kind !== "ok" && kind !== "unseen");

/** An alarm as the API is told that it was shown. */
export const asShown = ({ id, version }) => ({ id, version });

/** The API's filter for the values in a page's address. */
export function filterOf({ name, vehicle, closed, cause, pass, day }) {
  return { vehicle: name, vehicle_id: vehicle, closed: Boolean(closed), cause, pass, since_ns: startOf(day), until_ns: startOf(day, 1) };
}

/** The page of a vehicle's alarms: of all its parts. */
export const alarmsOfVehicle = ({ id, name }) => (name == null ? { vehicle: id } : { name });

/** `alarms` are as they were shown. `onDone` gets those that were acted on, as they are now. */
function actionOn(alarms, action, onDone) {
  return async (signed) => {
    const changes = alarms.filter(isChange).length;
    const question = `This makes ${count(changes, "change")} normal on ALL vehicles of the type. The same thing at that place will not be reported again. Dismiss?`;
    if (action === "dismiss" && changes && !confirm(question)) return null;
    const { done, skipped } = await post(`actions/${action}`, { ...signed, alarms: alarms.map(asShown) });
    onDone(done);
    return {
      text: done.length > 0 && `${DONE[action]} ${count(done.length, "alarm")}.`,
      skipped: skipped.map((each) => each.reason),
      undo: action !== "undo" && actionOn(done, "undo", onDone),
    };
  };
}

function actionForm(state, alarms, actions, onDone) {
  return signedForm(state, Object.fromEntries(Object.entries(actions).map(([text, action]) => [text, actionOn(alarms, action, onDone)])));
}

export async function alarmsPage({ values, state, isFirst }) {
  const [{ body: alarms, total }, vehicles] = await Promise.all([
    getPage("alarms", { ...filterOf(values), limit: PAGE_ROWS, offset: values.offset }), get("vehicles"),
  ]);
  const maps = await loadMaps(alarms.map((each) => each.part));
  // By id: each alarm as it was when it was ticked.
  const ticks = (state.ticks ??= new Map());
  const gone = [...ticks.keys()].filter((id) => !alarms.some((alarm) => alarm.id === id));
  gone.forEach((id) => ticks.delete(id));
  if (gone.length && !isFirst && !state.isBusy) state.outcome = { ...state.outcome, refusal: `${count(gone.length, "ticked alarm")} left this list.` };

  const tick = (alarm, isTicked) => (isTicked ? ticks.set(alarm.id, alarm) : ticks.delete(alarm.id));
  const hasChanged = (alarm) => ticks.has(alarm.id) && ticks.get(alarm.id).version !== alarm.version;
  function tickAll() {
    const isWanted = ticks.size < alarms.length;
    alarms.filter((alarm) => ticks.has(alarm.id) !== isWanted).forEach((alarm) => tick(alarm, isWanted));
    session.redraw();
  }
  const columns = {
    Tick: (each) => tickBox(`Tick alarm ${each.id}`, ticks.has(each.id), (isTicked) => tick(each, isTicked)),
    Alarm: (each) => h("div", {}, badge(each.cause), " ", link(`alarms/${each.id}`, `${vehicleName(each.vehicle, each.part)}, ${nameOf(each)}`),
      h("div", { class: "soft" }, [fastenerOf(each, maps.get(each.part)), placeOf(each, maps.get(each.part))].filter(Boolean).join(", "))),
    Why: (each) => h("div", {}, each.reason, notesOf(each)),
    State: (each) => h("div", {}, stateOf(each), h("div", { class: "soft" }, "first seen ", moment(each.first_ns)), okSince(each),
      hasChanged(each) && h("div", { class: "changed" }, "Changed since it was ticked")),
  };
  const isFiltered = ["name", "vehicle", "cause", "pass", "day"].some((name) => values[name]);
  const none = vehicles.length ? `No${isFiltered ? " such" : ""} alarm is ${values.closed ? "closed" : "open"}.` : "No pass has been stored yet, so nothing is known.";
  return () => [
    h("h1", {}, count(total, values.closed ? "closed alarm" : "alarm")),
    h("div", { class: "row" }, alarmFilters(values, vehicles), total > 1 && button("Tick all shown", tickAll),
      linkButton(`#/work-list${query({ ...values, closed: null, offset: null })}`, "Work list"), linkButton(`api/alarms.csv${query(filterOf(values))}`, "CSV")),
    alarms.length ? table(columns, alarms, (each) => ({ key: each.id })) : empty(total ? "There are no more." : none),
    pager("alarms", values, PAGE_ROWS, Number(values.offset ?? 0) + alarms.length < total),
    actionBar(state, ticks.size > 0 && [
      h("b", {}, `${count(ticks.size, "alarm")} ticked`),
      actionForm(state, [...ticks.values()], values.closed ? ON_CLOSED : ON_OPEN, (done) => done.forEach((each) => tick(each, false))),
    ]),
  ];
}

function alarmFilters(values, vehicles) {
  const { choice, input } = filtersOf("alarms", values);
  const names = [...new Set([values.name, ...vehicles.map((each) => each.name)].filter(Boolean))];
  names.sort(new Intl.Collator([], { numeric: true }).compare);
  const specimens = vehicles.filter((each) => each.name == null || String(each.id) === values.vehicle);
  return [
    names.length > 0 && choice("Vehicle", "name", [["", "All"], ...names.map((name) => [name, name])]),
    specimens.length > 0 && choice("Specimen", "vehicle", [["", "All"], ...specimens.map((each) => [each.id, vehicleName(each.name, each.part)])]),
    choice("Cause", "cause", [["", "All"], ...CAUSES.map((cause) => [cause, cause])]),
    input("Day", "day", { type: "date" }),
    input("Pass", "pass", { size: 6 }),
    choice("State", "closed", [["", "Not closed"], ["1", "Closed"]]),
  ];
}

export async function alarmPage({ id, state, isFirst }) {
  const story = await get(`alarms/${encodeURIComponent(id)}`), { alarm, actions } = story;
  const [map, course, recordings] = await Promise.all([
    loadMap(alarm.part, alarm.vehicle_id).catch(() => null), alarm.seat_id != null && trend(alarm.vehicle_id, alarm.seat_id),
    get(`alarms/${alarm.id}/recordings`).catch(() => []),
  ]);
  // The version that the person has read. A page that changes under a finger must not change what the tap means.
  if (isFirst) state.read = alarm.version;
  const view = map && mapIn(state, alarm.part, map, withAlarms(seatMarks(map), map, [alarm]));
  if (view && isFirst) view.show(alarmMark(map, alarm));
  const steps = { "It was": (each) => each.cause && badge(each.cause) };
  return () => [
    h("h1", {}, `${vehicleName(alarm.vehicle, alarm.part)}, ${nameOf(alarm)} `, badge(alarm.cause)),
    h("div", { class: "columns" }, factsOf(story, map, recordings), h("div", { class: "pictures" }, closeUp(story, "before", "Before"), closeUp(story, "after", "After"))),
    view && [h("h2", {}, "Where it is"), view.element],
    actions.length > 0 && [h("h2", {}, "What was done"), actionsTable(actions, steps)],
    course && [h("h2", {}, "Trend"), course],
    h("h2", {}, "What the actions do"), soft(meaningOf(alarm)),
    actionBar(state, state.read === alarm.version || state.isBusy ? ownActions(state, story) : changeNotice(state, alarm)),
  ];
}

function ownActions(state, { alarm, can_undo }) {
  const actions = { ...(alarm.state === "closed" ? ON_CLOSED : ON_OPEN), ...(can_undo && !state.outcome?.undo && { "Undo the last action": "undo" }) };
  return actionForm(state, [alarm], actions, (done) => done.forEach((each) => (state.read = each.version)));
}

function changeNotice(state, alarm) {
  function read() {
    Object.assign(state, { read: alarm.version, outcome: null });
    session.redraw();
  }
  return h("div", { class: "row", role: "alert" }, button("I have read this", read),
    h("span", { class: "changed grow" }, `This alarm has changed while the page was open. It is now ${alarm.cause}, and ${stateOf(alarm)}.`));
}

function factsOf({ alarm, first_visit, last_visit }, map, recordings) {
  function pass(visit, label, ns) {
    const words = [label != null && `pass ${label}, `, moment(ns)];
    return visit == null ? words : link(`vehicles/${alarm.vehicle_id}?pass=${visit}`, words);
  }
  const recorded = recordings.find((each) => each.files.length);
  return facts({
    Fastener: fastenerOf(alarm, map), Why: alarm.reason, State: [stateOf(alarm), okSince(alarm)], Where: placeOf(alarm, map),
    Vehicle: link(`vehicles/${alarm.vehicle_id}`, vehicleName(alarm.vehicle, alarm.part)), Part: alarm.part,
    "First seen": pass(first_visit, alarm.first_pass, alarm.first_ns), "Last seen": pass(last_visit, alarm.last_pass, alarm.last_ns),
    Recorded: recorded && h("code", {}, `boltsight reinspect ${alarm.id}${recorded.which === "last" ? " --last" : ""}`),
    Alarm: alarm.id, Notes: alarm.notes.length > 0 && notesOf(alarm),
  });
}

function closeUp({ alarm, pictures }, side, caption) {
  const source = `api/alarms/${alarm.id}/${side}.jpg?${alarm.last_ns}`;
  return h("figure", {}, pictures.includes(side) ? h("img", { src: source, alt: `Close-up ${side}` }) : empty("Not seen"), h("figcaption", {}, caption));
}

function meaningOf(alarm) {
  if (alarm.state === "closed") return "Reopening undoes what closed it.";
  if (alarm.cause === "doubted") return "It closes by itself after a pass that is not in doubt. After an overhaul, give the vehicle a new baseline.";
  if (isChange(alarm)) {
    return "The next pass checks a repair. Accepting it as it is makes it normal on this vehicle, for as long as it stays. "
      + "Dismissing makes it normal on all vehicles of the type, so do not dismiss a stone or a lost cover.";
  }
  const asItIs = "Accepting it as it is needs a note, and makes its next state its baseline unchecked.";
  if (alarm.cause === "overdue") return `Accepting or dismissing keeps its baseline. ${asItIs}`;
  return `The next pass checks a repair, and makes that state its baseline. ${asItIs} Dismissing keeps its baseline.`;
}
