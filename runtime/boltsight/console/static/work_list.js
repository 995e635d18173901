// The alarms on paper, to walk to each with.
import { fastenerOf, nameOf, notesOf, okSince, placeOf, stateOf } from "./alarm_words.js";
import { filterOf } from "./alarms.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { tileAddress } from "./map.js";
import { ENDS, SIDES, alarmMark, loadMaps } from "./marks.js";
import { badge, button, count, empty, grouped, moment, soft, vehicleName } from "./ui.js";

// In mm: the small map shows this much along the vehicle, or all of a part that is shorter.
const NEAR_MM = 360;
// In the units of the drawings, which are about pixels.
const WIDTH = 210, NEAR_HEIGHT = 130, OUTLINE = { x: 34, y: 12, width: 142, height: 26 };

export async function workListPage({ values }) {
  const alarms = await get("alarms", filterOf(values)), maps = await loadMaps(alarms.map((each) => each.part)), asOf = moment(Date.now() * 1e6);
  const only = ["cause", "day", "pass"].filter((name) => values[name]).map((name) => `${name} ${values[name]}`).join(", ");
  function sheet(own) {
    const along = (alarm) => (maps.get(alarm.part) ? alarmMark(maps.get(alarm.part), alarm).x : 0);
    const walk = grouped(own, (alarm) => alarm.part).flatMap((ofPart) => ofPart.sort((a, b) => along(a) - along(b)));
    return h("section", { class: "sheet", key: own[0].vehicle ?? `specimen ${own[0].vehicle_id}` },
      h("h2", {}, vehicleName(own[0].vehicle, own[0].part)),
      soft(`${count(own.length, "alarm")} from ${ENDS[0]} to ${ENDS[1]}, as of `, asOf, only && `. Only those of ${only}`),
      walk.map((alarm) => job(alarm, maps.get(alarm.part))));
  }
  const sheets = grouped(alarms, (alarm) => alarm.vehicle ?? alarm.vehicle_id).map(sheet);
  return () => [
    h("h1", {}, "Work list"),
    h("div", { class: "row" }, button("Print", printAll, { class: "first" })),
    alarms.length ? sheets : empty(only ? "No such alarm is open." : "No alarm is open."),
  ];
}

/** Close-ups load only as they come into view, but paper needs them all. */
async function printAll() {
  const pictures = [...document.images];
  pictures.forEach((picture) => (picture.loading = "eager"));
  await Promise.allSettled(pictures.map((picture) => picture.decode()));
  print();
}

/** Each names its vehicle, so no sheet can lack that. */
function job(alarm, map) {
  const fastener = fastenerOf(alarm, map), pass = (label) => label != null && ` (pass ${label})`;
  const title = [vehicleName(alarm.vehicle, alarm.part), alarm.vehicle && alarm.part, nameOf(alarm), fastener].filter(Boolean).join(", ");
  return h("article", { class: "job", key: alarm.id },
    h("div", { class: "words" },
      h("h3", {}, badge(alarm.cause), " ", title),
      h("div", {}, h("b", {}, placeOf(alarm, map))),
      h("div", {}, alarm.reason),
      h("div", { class: "soft" }, `Alarm ${alarm.id}, ${stateOf(alarm)}. First seen `, moment(alarm.first_ns), pass(alarm.first_pass),
        alarm.last_ns !== alarm.first_ns && [", last ", moment(alarm.last_ns), pass(alarm.last_pass)], "."),
      okSince(alarm), notesOf(alarm), h("div", { class: "signature soft" }, "Done by, date")),
    map && alarm.cause !== "doubted" && h("div", { class: "small-map" }, nearMap(alarm, map), map.tiles && outline(alarmMark(map, alarm), map)),
    h("div", { class: "close-up" }, closeUp(alarm)));
}

/** One that is hidden has only its picture from before. */
function closeUp(alarm) {
  const side = alarm.cause === "overdue" ? "before" : "after";
  const hideIfAbsent = (event) => (event.target.parentNode.hidden = event.type === "error");
  const source = `api/alarms/${alarm.id}/${side}.jpg?${alarm.last_ns}`;
  const picture = h("img", { loading: "lazy", src: source, alt: "Its close-up", onerror: hideIfAbsent, onload: hideIfAbsent });
  return alarm.cause !== "doubted" && h("figure", { key: alarm.last_ns }, picture, h("figcaption", {}, side === "after" ? "As found" : "As it was"));
}

/** In mm, with y down. */
function nearMap(alarm, map) {
  const { x, y, radius } = alarmMark(map, alarm), [left, bottom, right, top] = map.bounds;
  const width = Math.max(Math.min(NEAR_MM, right - left), 6 * radius), height = (width * NEAR_HEIGHT) / WIDTH, line = width / WIDTH;
  const numbers = Array.from({ length: map.tiles?.count ?? 0 }, (_, number) => number), start = (number) => left + number * map.tiles.width;
  const tile = (number) => h("image", {
    href: tileAddress(alarm.part, map, number), x: start(number), y: -top, width: map.tiles.width + line / 2, height: top - bottom, preserveAspectRatio: "none",
  });
  const ring = (at, up, size, kind, thickness) => h("circle", { class: kind, cx: at, cy: -up, r: size, "stroke-width": thickness * line });
  const neighbours = map.tiles ? [] : map.places.filter(([at]) => Math.abs(at - x) < width);
  return h("svg", { class: "near", viewBox: `${x - width / 2} ${-y - height / 2} ${width} ${height}`, role: "img", "aria-label": "What lies about it" },
    numbers.filter((number) => start(number) < x + width / 2 && start(number + 1) > x - width / 2).map(tile),
    neighbours.map(([at, up, size]) => ring(at, up, size, "neighbour", 1)),
    ring(x, y, 1.5 * radius + 4 * line, "halo", 6), ring(x, y, 1.5 * radius + 4 * line, "own", 3));
}

/** The whole vehicle, not to scale. */
function outline({ x, y }, { bounds: [left, bottom, right, top] }) {
  const within = (at, low, high) => Math.min(Math.max((at - low) / (high - low), 0), 1);
  const text = (words, at, down, anchor) => h("text", { x: at, y: down, "text-anchor": anchor }, words), level = OUTLINE.y + OUTLINE.height / 2 + 3;
  return h("svg", { class: "outline", viewBox: `0 0 ${WIDTH} ${2 * OUTLINE.y + OUTLINE.height}`, role: "img", "aria-label": "Its place on the vehicle" },
    h("rect", OUTLINE),
    h("circle", { cx: OUTLINE.x + OUTLINE.width * within(x, left, right), cy: OUTLINE.y + OUTLINE.height * within(y, top, bottom), r: 4 }),
    text(ENDS[0], 0, level, "start"), text(ENDS[1], WIDTH, level, "end"),
    text(SIDES[0], WIDTH / 2, OUTLINE.y - 3, "middle"), text(SIDES[1], WIDTH / 2, 2 * OUTLINE.y + OUTLINE.height - 2, "middle"));
}
