// A fastener's turn and lift over its passes.
import { get } from "./api.js";
import { h } from "./dom.js";
import { KINDS, day, empty, moment, reversed, table } from "./ui.js";

const WIDTH = 520, HEIGHT = 150, LEFT = 44, RIGHT = 12, TOP = 18, BOTTOM = 40;
// Each with the least range that its chart shows, so that noise does not look like a trend.
const MEASURES = [["total_turn_deg", "Turn since the baseline, in degrees", 8, 1], ["lift_mm", "Lift, in mm", 0.3, 2]];

export async function trend(vehicle, seat) {
  const points = await get(`vehicles/${vehicle}/trends/${seat}`);
  if (!points.length) return empty("No stored pass shows it.");
  const columns = { Pass: (each) => each.label, When: (each) => moment(each.start_ns), Verdict: (each) => (each.is_baseline ? "new baseline" : each.verdict) };
  for (const [key, title, , digits] of MEASURES) columns[title] = (each) => each[key]?.toFixed(digits);
  return [
    h("div", { class: "columns" }, MEASURES.map((measure) => chart(points, ...measure))),
    h("details", {}, h("summary", {}, "The trend as a table"), table(columns, reversed(points))),
  ];
}

function chart(points, key, title, least, digits) {
  const values = points.map((each) => each[key]).filter((value) => value != null);
  const low = Math.min(-least / 2, ...values), high = Math.max(least, ...values);
  const X = (at) => LEFT + ((at + 0.5) / points.length) * (WIDTH - LEFT - RIGHT);
  const Y = (value) => (value == null ? HEIGHT - BOTTOM + 12 : TOP + ((high - value) / (high - low)) * (HEIGHT - TOP - BOTTOM));
  const level = (value) => [
    h("line", { class: "axis", x1: LEFT, x2: WIDTH - RIGHT, y1: Y(value), y2: Y(value) }),
    h("text", { x: LEFT - 6, y: Y(value) + 4, "text-anchor": "end" }, +value.toFixed(digits)),
  ];
  // Readings against different baselines are not joined.
  const starts = points.flatMap((each, at) => (each.is_baseline || !at ? [at] : []));
  const corner = (each, at) => (each[key] == null ? "" : `${X(at)},${Y(each[key])}`);
  const course = (start, next) => h("polyline", { class: "course", points: points.map(corner).slice(start, starts[next + 1]).join(" ") });
  const baseline = (each, at) => each.is_baseline && [
    h("line", { class: "baseline", x1: X(at), x2: X(at), y1: TOP - 4, y2: HEIGHT - BOTTOM + 4 }),
    h("text", { x: X(at), y: TOP - 5, "text-anchor": at < 0.8 * points.length ? "middle" : "end" }, "new baseline"),
  ];
  const sign = (each, at) => h("text", { class: `point ${each.verdict}`, x: X(at), y: Y(each[key]) },
    each.verdict === "ok" ? "•" : KINDS[each.verdict][0], h("title", {}, `${day(each.start_ns)}: ${each.verdict} ${each[key]?.toFixed(digits) ?? ""}`));
  return h("figure", {}, h("figcaption", {}, title),
    h("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
      [0, high, ...(Y(low) - Y(0) > 14 ? [low] : [])].filter((value) => !value || Math.abs(Y(value) - Y(0)) > 14).map(level),
      starts.map(course), points.map(baseline), points.map(sign),
      h("text", { x: LEFT, y: HEIGHT - 4 }, day(points[0].start_ns)), h("text", { x: WIDTH - RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, day(points[points.length - 1].start_ns))));
}
