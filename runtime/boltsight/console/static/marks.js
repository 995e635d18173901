// What stands on a map, and where. Places are in mm to the right and up. A fastener is known by its seat, and never by its id.
import { get } from "./api.js";
import { KINDS, MM_PER_UNIT } from "./ui.js";

/** In mm: the radius of a mark whose size is not known. It is an M12's. */
export const USUAL_RADIUS = 9;
/** The map's left and right end, and its upper and lower side. */
export const ENDS = ["End 1", "End 2"], SIDES = ["Side A", "Side B"];

/** With the alarms that have made changes normal on its type, and on one vehicle if that is given. */
export async function loadMap(part, vehicleId) {
  const [map, normal] = await Promise.all([get("reference", { part }), get("alarms", { normal: true })]);
  const holds = (alarm) => (alarm.normal_for === "type" ? alarm.part === (part ?? null) : alarm.vehicle_id === vehicleId);
  return { ...map, normal: normal.filter(holds) };
}

/** By part. One that has no map gets null. */
export async function loadMaps(parts) {
  return new Map(await Promise.all([...new Set(parts)].map(async (part) => [part, await loadMap(part).catch(() => null)])));
}

const markOf = (key, id, [x, y, radius], seat) => ({ key, id, x, y, radius, seat });

/** One for each fastener that the map lists, in its order. */
export function seatMarks(map) {
  return map.bolts.map((id, at) => markOf(map.seat_ids[at] < 0 ? `listed ${at}` : `seat ${map.seat_ids[at]}`, id, map.places[at], map.seat_ids[at]));
}

/** For a thing that has a center in the reference's units. */
export function markAt(map, thing, kind, units = map.units) {
  const mm = MM_PER_UNIT[units] ?? 1, along = (axis, vector) => mm * axis.reduce((sum, each, i) => sum + each * vector[i], 0);
  const [x, y] = map.axes.map((axis) => along(axis, thing.center));
  const sides = thing.extent ? map.axes.map((axis) => along(axis.map(Math.abs), thing.extent)) : [2 * USUAL_RADIUS];
  return { key: `${kind} at ${thing.center}`, x, y, radius: Math.max(...sides) / 2, sides, kind, thing };
}

/** A stored pass's verdicts, also of what was struck out since, with the changes and unexpected bolts beside them. */
export function passMarks(map, pass, units) {
  const verdicts = new Map(pass.seat_ids.map((seat, at) => [seat, pass.verdicts[at]]));
  const struck = map.unlisted.filter((each) => verdicts.has(each.seat_id))
    .map((each) => markOf(`seat ${each.seat_id}`, `${each.id} (struck out)`, each.place, each.seat_id));
  const seats = [...seatMarks(map), ...struck].map((mark) => ({ ...mark, kind: verdicts.get(mark.seat), verdict: verdicts.get(mark.seat) }));
  return [...seats, ...otherMarks(map, pass, units)];
}

/** A pass under way may have begun with another version of the reference, so its findings stand where it says. */
export function passingMarks(map, pass) {
  const seen = pass.centers.map((center, at) => ({ ...markAt(map, { center }, pass.verdicts[at]), id: pass.bolts[at] }));
  return [...seatMarks(map).map((mark) => ({ ...mark, id: null })), ...seen.filter((mark) => mark.kind !== "unexpected"), ...otherMarks(map, pass)];
}

const otherMarks = (map, pass, units) => pass.others.map((each) => markAt(map, each, each.change ?? each.verdict, units));

export function alarmMark(map, alarm) {
  const own = { ...markAt(map, alarm, alarm.cause, alarm.units), alarm };
  if (alarm.seat_id == null) return { ...own, key: `alarm ${alarm.id}` };
  const place = map.places[map.seat_ids.indexOf(alarm.seat_id)] ?? map.unlisted.find((each) => each.seat_id === alarm.seat_id)?.place;
  const id = alarm.struck_out ? `${alarm.bolt} (struck out)` : alarm.bolt;
  return { ...own, ...markOf(`seat ${alarm.seat_id}`, id, place ?? [own.x, own.y, own.radius], alarm.seat_id), thing: null };
}

/** Each alarm joins the mark of its fastener or its change, whose sign is then the worse of the two. */
export function withAlarms(marks, map, alarms) {
  const byKey = new Map(marks.map((mark) => [mark.key, mark])), order = Object.keys(KINDS);
  for (const alarm of alarms) {
    const own = alarmMark(map, alarm), key = alarm.seat_id == null ? markAt(map, alarm, alarm.cause).key : own.key;
    const found = byKey.get(key), kind = found?.kind && order.indexOf(found.kind) < order.indexOf(own.kind) ? found.kind : own.kind;
    byKey.set(found ? key : own.key, { ...own, ...found, kind, alarm });
  }
  return [...byKey.values()];
}

/** Such as "2.31 m from end 1, side A, 210 mm from the middle". */
export function placeWords(map, thing, units) {
  const { x, y } = markAt(map, thing, null, units), [left, bottom, right, top] = map.bounds;
  const [end, along] = x - left <= right - x ? [ENDS[0], x - left] : [ENDS[1], right - x], aside = y - (bottom + top) / 2;
  const across = Math.abs(aside) < USUAL_RADIUS ? "in the middle" : `${SIDES[aside > 0 ? 0 : 1]}, ${Math.round(Math.abs(aside))} mm from the middle`;
  return `${(along / 1000).toFixed(2)} m from ${end}, ${across}`;
}
