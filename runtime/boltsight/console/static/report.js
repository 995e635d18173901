// For whoever answers for the fleet's safety: what was checked in a period, what was not, and how the alarms ended.
import { get, query } from "./api.js";
import { h } from "./dom.js";
import { count, day, empty, filtersOf, link, linkButton, moment, percent, soft, startOf, table, tiles, vehicleName } from "./ui.js";

const USUAL_DAYS = 30, DAY_MS = 86_400_000;
const ENDINGS = {
  repair_measured: "repair measured", repair_awaited: "repair not yet measured", accepted_as_is: "accepted as it is", dismissed: "dismissed",
  seen_again: "seen again", rebaselined: "new baseline", other: "vehicle retired or merged",
};

/** Such as 2027-01-31, in the browser's time zone. */
const dateOf = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
const share = ({ checked, fasteners }) => (fasteners ? percent(checked / fasteners) : "none");
const named = (each) => link(`vehicles/${each.vehicle_id}`, vehicleName(each.vehicle, each.parts[0]));

export async function reportPage({ values: given }) {
  const values = { from: dateOf(Date.now() - (USUAL_DAYS - 1) * DAY_MS), to: dateOf(Date.now()), ...given };
  const period = { since_ns: startOf(values.from), until_ns: startOf(values.to, 1) }, { input } = filtersOf("report", values);
  // A period that is half typed is refused, and its fields have to stay.
  const report = await get("report", period).catch((failure) => (failure.status ? { refusal: failure.message } : Promise.reject(failure)));
  return () => [
    h("h1", {}, "Report"),
    h("div", { class: "row" }, input("From", "from", { type: "date" }), input("To", "to", { type: "date" }), linkButton(`api/report.csv${query(period)}`, "CSV")),
    report.vehicles?.length ? reportView(report) : empty(report.refusal ?? "No vehicle had passed by then."),
  ];
}

function reportView({ since_ns, until_ns, total, vehicles }) {
  const unseen = vehicles.filter((each) => !each.passes), closed = Object.keys(ENDINGS).filter((ending) => total.ended[ending]);
  const columns = {
    Vehicle: named,
    Passes: (each) => each.passes,
    Checked: (each) => `${share(each)} (${each.checked.toLocaleString("en")} of ${each.fasteners.toLocaleString("en")})`,
    "Longest unchecked": (each) => uncheckedWords(each.longest_unchecked),
    "New alarms": (each) => each.opened,
    "Still open": (each) => each.still_open,
    Closed: (each) => closed.filter((ending) => each.ended[ending]).map((ending) => `${each.ended[ending]} ${ENDINGS[ending]}`).join(", "),
  };
  return [
    soft(`From ${day(since_ns)} to ${day(until_ns - 1e9)}. A fastener counts as checked if a pass in that time gave it a verdict other than unseen.`),
    tiles([
      [share(total), `of ${count(total.fasteners, "fastener")} checked`], [unseen.length, `of ${count(vehicles.length, "vehicle")} not seen`],
      [total.opened, "new alarms"], [total.still_open, "still open"],
    ]),
    total.longest_unchecked && h("p", {}, "Longest unchecked: ", vehicleName(total.longest_unchecked.vehicle, total.longest_unchecked.part), ", ", uncheckedWords(total.longest_unchecked)),
    unseen.length > 0 && [h("h2", {}, "Vehicles not seen"), table({ Vehicle: named, "Last inspected": (each) => (each.last_seen_ns ? moment(each.last_seen_ns) : "never") }, unseen)],
    h("h2", {}, "How the alarms ended"),
    closed.length ? tiles(closed.map((ending) => [total.ended[ending], ENDINGS[ending]])) : empty("No alarm was closed."),
    h("h2", {}, "By vehicle"), table(columns, vehicles),
  ];
}

function uncheckedWords(longest) {
  if (!longest) return null;
  const which = longest.count > 1 ? count(longest.count, "fastener") : longest.bolt;
  return h("span", {}, `${which}, ${longest.was_checked ? "last checked" : "in no stored pass since"} `, moment(longest.since_ns));
}
