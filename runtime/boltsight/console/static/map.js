// A part laid flat, to pan and zoom. Places are in mm to the right and up.
import { query } from "./api.js";
import { h, made, render } from "./dom.js";
import { ENDS, SIDES, markAt } from "./marks.js";
import { KINDS, button, count, percent } from "./ui.js";

// In pixels: the most a mm, a sign's radius, how far a finger may slip in a tap, and a key's step.
const MOST_SCALE = 12, SIGN = 11, SLIP = 6, STEP = 80;
const MOST_TILES = 8, MOST_LABELS = 80, PLAIN = "#aab4c4";
const UNWATCHED = "#5adce6", NORMAL = "#b6f05a", HATCH = 9;
const KEYS = "Arrow keys pan, plus and minus zoom, N and P go through the findings, and Enter picks what is in the middle.";

export const tileAddress = (part, { sha256 }, number) => `api/reference/tile.jpg${query({ part, number, sha256 })}`;

/** The view that a page's state keeps, with these marks. `onPick` gets the mark that was clicked, or null, and the place. */
export function mapIn(state, part, map, marks, onPick = () => {}) {
  if (!state.mapView || state.mapView.part !== part) state.mapView = new MapView(part);
  return state.mapView.update(map, marks, onPick);
}

/** Says what the boxes on a map are. */
function legendOf({ watched, zones, normal }) {
  const key = (kind, text) => h("span", {}, h("span", { class: `key ${kind}`, "aria-hidden": "true" }), text);
  return h("p", { class: "legend soft" },
    watched != null && h("span", {}, `${percent(watched)} of the surface is watched for changes.`),
    zones.length > 0 && key("unwatched", `${count(zones.length, "zone")} not watched`),
    normal.length > 0 && key("normal", count(normal.length, "normal change")));
}

const isFinding = (mark) => mark.kind && mark.kind !== "ok";
const shortened = (text) => (text.length > 18 ? `${text.slice(0, 17)}…` : text);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

class MapView {
  #marks = []; #tiles = new Map(); #pointers = new Map(); #view = null; #asked = false; #slipped = 0;
  #chosenKey = null; #isKeyed = false;
  /** How often a person has picked something. */
  picks = 0;

  constructor(part) {
    this.part = part;
    this.canvas = made(h("canvas", { class: "view", tabindex: 0, role: "application", "aria-label": `Map. ${KEYS}`, title: KEYS }));
    this.overview = made(h("canvas", { class: "overview", "aria-hidden": "true" }));
    this.search = made(h("input", { type: "search", size: 10, "aria-label": "Find a fastener by its id", placeholder: "Find an id" }));
    this.told = made(h("span", { class: "soft", role: "status" }));
    this.element = made(h("div", { class: "map" }));
    this.#listen();
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  /** The zoom and the chosen mark stay. */
  update(map, marks, onPick) {
    if (map.sha256 !== this.map?.sha256) this.#tiles.clear();
    Object.assign(this, { map, onPick, findings: marks.filter(isFinding).sort((a, b) => a.x - b.x) });
    // The worst are drawn last, on top.
    const order = Object.keys(KINDS).reverse();
    this.#marks = [...marks].sort((a, b) => order.indexOf(a.kind) - order.indexOf(b.kind));
    const steps = this.findings.length > 1 && [button("Previous finding", () => this.step(-1)), button("Next finding", () => this.step(1))];
    render(this.element, this.canvas, this.overview,
      h("form", { class: "row", onsubmit: (event) => (event.preventDefault(), this.#find(this.search.value)) },
        button("+", () => this.#zoom(1.6), { "aria-label": "Zoom in" }), button("−", () => this.#zoom(1 / 1.6), { "aria-label": "Zoom out" }),
        button("All", () => this.#zoom(0)), steps, this.search, this.told),
      legendOf(map));
    this.draw();
    return this;
  }

  get chosen() {
    return this.#marks.find((mark) => mark.key === this.#chosenKey) ?? null;
  }

  /** Bring a place to the middle, near enough to see it. If it is a mark, that is chosen. */
  show({ x, y, key }) {
    this.#chosenKey = key ?? this.#chosenKey;
    this.#view = { x, y, scale: this.#view?.scale ?? 0, nearer: true, isCentred: true };
    this.draw();
  }

  step(way) {
    const at = this.findings.indexOf(this.chosen), total = this.findings.length;
    if (total) this.#choose(this.findings[((at < 0 && way < 0 ? 0 : at) + way + total) % total]);
  }

  draw() {
    if (!this.#asked) requestAnimationFrame(() => ((this.#asked = false), this.#paint()));
    this.#asked = true;
  }

  #choose(mark) {
    this.show(mark);
    this.#tell(mark);
  }

  #tell(mark, place) {
    this.picks++;
    render(this.told, mark?.id);
    this.onPick(mark, place);
  }

  #find(text) {
    const named = this.#marks.filter((mark) => mark.id), wanted = text.trim().toLowerCase();
    const found = named.find((mark) => mark.id.toLowerCase() === wanted) ?? named.find((mark) => mark.id.toLowerCase().includes(wanted));
    if (found) this.#choose(found);
    else render(this.told, "No fastener has that id.");
  }

  #listen() {
    const canvas = this.canvas, fromMiddle = (event) => [event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2];
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#isKeyed = false;
      this.#slipped = this.#pointers.size ? Infinity : 0;
      this.#pointers.set(event.pointerId, fromMiddle(event));
    };
    canvas.onpointermove = (event) => this.#pointers.has(event.pointerId) && this.#drag(event.pointerId, fromMiddle(event));
    canvas.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    canvas.onpointerup = (event) => this.#pointers.delete(event.pointerId) && this.#slipped < SLIP && this.#pick(...fromMiddle(event));
    canvas.onwheel = (event) => (event.preventDefault(), this.#zoom(Math.exp(-Math.sign(event.deltaY) / 4), ...fromMiddle(event)));
    canvas.onfocus = canvas.onblur = () => this.draw();
    canvas.onkeyup = () => ((this.#isKeyed = true), this.draw());
    canvas.onkeydown = (event) => {
      const deed = {
        ArrowLeft: () => this.#pan(STEP, 0), ArrowRight: () => this.#pan(-STEP, 0), ArrowUp: () => this.#pan(0, STEP / 4),
        ArrowDown: () => this.#pan(0, -STEP / 4), "+": () => this.#zoom(1.6), "=": () => this.#zoom(1.6), "-": () => this.#zoom(1 / 1.6),
        0: () => this.#zoom(0), n: () => this.step(1), p: () => this.step(-1), Enter: () => this.#pick(0, 0),
      }[event.key.length > 1 ? event.key : event.key.toLowerCase()];
      if (deed && !(event.ctrlKey || event.metaKey || event.altKey)) event.preventDefault(), deed();
    };
    this.overview.onpointerdown = this.overview.onpointermove = (event) => {
      const [left, , right] = this.map.bounds;
      if (event.buttons) this.show({ x: left + ((right - left) * event.offsetX) / this.overview.clientWidth, y: this.#view.y });
    };
  }

  #drag(id, to) {
    const from = this.#pointers.get(id), other = [...this.#pointers].find(([each]) => each !== id)?.[1];
    const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) + 1;
    this.#pointers.set(id, to);
    this.#slipped += Math.hypot(to[0] - from[0], to[1] - from[1]);
    if (other) this.#zoom(apart(to) / apart(from), ...other);
    else this.#pan(to[0] - from[0], to[1] - from[1]);
  }

  #pan(right, down) {
    this.#view.x -= right / this.#view.scale;
    this.#view.y += down / this.#view.scale;
    this.draw();
  }

  /** About a pixel, counted from the middle. */
  #zoom(factor, right = 0, down = 0) {
    this.#pan(-right, -down);
    this.#view.isCentred &&= factor >= 1;
    this.#view.scale = clamp(this.#view.scale * factor, this.#scales().whole, MOST_SCALE);
    this.#pan(right, down);
  }

  #pick(right, down) {
    const { x, y, scale } = this.#view, place = { x: x + right / scale, y: y - down / scale };
    // From afar, a finding's sign covers many sound bolts, and is what is meant.
    const beyond = (mark) => Math.hypot(mark.x - place.x, mark.y - place.y) * scale - Math.max(1.5 * mark.radius * scale, isFinding(mark) ? 2 * SIGN : SLIP);
    const nearest = this.#marks.reduce((best, mark) => (!best || beyond(mark) < beyond(best) ? mark : best), null);
    this.#chosenKey = nearest && beyond(nearest) < 0 ? nearest.key : null;
    this.#tell(this.chosen, place);
    this.draw();
  }

  /** Those at which all of it fits, and at which single fasteners can be told. */
  #scales() {
    const [left, bottom, right, top] = this.map.bounds, across = (0.9 * this.canvas.clientHeight) / (top - bottom);
    return { whole: Math.min((0.92 * this.canvas.clientWidth) / (right - left), across, MOST_SCALE), near: clamp(across, 0.6, 2) };
  }

  #paint() {
    if (!this.canvas.clientWidth) return;
    const [left, bottom, right, top] = this.map.bounds, { whole, near } = this.#scales();
    const view = (this.#view ??= { x: 0, y: 0, scale: 0 }), { clientWidth: width, clientHeight: height } = this.canvas;
    view.scale = Math.max(view.scale, whole, view.nearer ? near : 0);
    delete view.nearer;
    // The part fills the view, unless it is zoomed in further, or a place was brought to the middle.
    const within = (at, low, high, pixels) => {
      const margin = view.isCentred || view.scale > Math.max(whole, near) ? 0 : Math.min((0.46 * pixels) / view.scale, (high - low) / 2);
      return clamp(at, low + margin, high - margin);
    };
    [view.x, view.y] = [within(view.x, left, right, width), within(view.y, bottom, top, height)];
    const pen = penOf(this.canvas), X = (x) => width / 2 + (x - view.x) * view.scale, Y = (y) => height / 2 - (y - view.y) * view.scale;
    pen.fillStyle = "#39414f";
    pen.fillRect(X(left), Y(top), (right - left) * view.scale, Math.max(2, (top - bottom) * view.scale));
    this.#paintTiles(pen, X, Y, width);
    this.#paintBoxes(pen, X, Y);
    this.#paintRuler(pen, X, width, height);
    const seen = this.#marks.filter((mark) => Math.abs(X(mark.x) - width / 2) < width / 2 + 40 + mark.radius * view.scale);
    const { chosen } = this;
    if (chosen) ring(pen, X(chosen.x), Y(chosen.y), Math.max(1.5 * chosen.radius * view.scale, SIGN) + 5, "#fff", 2.5);
    for (const mark of seen) paintMark(pen, mark, X(mark.x), Y(mark.y), view.scale, seen.length <= MOST_LABELS && view.scale >= 0.6);
    if (this.map.tiles) paintBearings(pen, width, height);
    if (this.#isKeyed && document.activeElement === this.canvas) label(pen, "┼", width / 2, height / 2);
    this.#paintOverview(view.x - width / 2 / view.scale, width / view.scale);
    Object.assign(this.canvas.dataset, { x: view.x, y: view.y, scale: view.scale });
  }

  #paintTiles(pen, X, Y, width) {
    const { tiles, bounds: [left, bottom, , top] } = this.map, size = tiles?.width * this.#view.scale;
    if (!tiles || Math.min(tiles.count, width / size) > MOST_TILES) return;
    for (let number = Math.max(0, Math.floor(-X(left) / size)); number < tiles.count && X(left) + number * size < width; number++) {
      const picture = this.#tiles.get(number) ?? this.#loadTile(number);
      this.#tiles.delete(number);
      this.#tiles.set(number, picture);
      if (picture.naturalWidth) pen.drawImage(picture, X(left) + number * size, Y(top), size + 0.5, Y(bottom) - Y(top));
    }
    for (const stale of [...this.#tiles.keys()].slice(0, -4 * MOST_TILES)) this.#tiles.delete(stale);
  }

  /** One that fails is asked for again at the next drawing. */
  #loadTile(number) {
    return made(h("img", { src: tileAddress(this.part, this.map, number), onload: () => this.draw(), onerror: () => this.#tiles.delete(number) }));
  }

  /** The zones that are not watched are hatched, and normal changes are dashed. */
  #paintBoxes(pen, X, Y) {
    const [left, bottom, right, top] = this.map.bounds, scale = this.#view.scale;
    for (const { name, bounds } of this.map.zones) {
      const [x, y] = [X(clamp(bounds[0], left, right)), Y(clamp(bounds[3], bottom, top))];
      const [width, height] = [X(clamp(bounds[2], left, right)) - x, Y(clamp(bounds[1], bottom, top)) - y];
      pen.fillStyle = hatching(pen);
      pen.fillRect(x, y, width, height);
      box(pen, [x, y, width, height], UNWATCHED, name);
    }
    const dashed = (thing, colour, name) => {
      const { x, y, sides } = markAt(this.map, thing, null, thing.units), [width, height] = sides.map((side) => side * scale);
      box(pen, [X(x) - width / 2, Y(y) - height / 2, width, height], colour, name, [6, 4]);
    };
    for (const alarm of this.map.normal) dashed(alarm, NORMAL, "normal");
    for (const zone of this.map.drafted ?? []) dashed(zone, UNWATCHED, zone.name);
  }

  #paintRuler(pen, X, width, height) {
    const { x, scale } = this.#view, rough = 110 / scale, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((each) => each * power >= rough), [left, , right] = this.map.bounds;
    // It counts from the left end.
    for (let along = Math.max(0, Math.floor(-X(left) / scale / step)) * step; along <= right - left && X(left + along) < width; along += step) {
      pen.fillStyle = PLAIN;
      pen.fillRect(X(left + along), height - 5, 1, 5);
      label(pen, `${+(along / 1000).toFixed(3)} m`, X(left + along), height - 14, PLAIN);
    }
    const here = this.map.stretches.filter(([, start, end]) => start <= x && x < end).map(([name]) => name);
    label(pen, here.join(", "), width / 2, 32);
  }

  #paintOverview(start, length) {
    const pen = penOf(this.overview), { clientWidth: width, clientHeight: height } = this.overview, [left, , right] = this.map.bounds;
    const X = (x) => ((x - left) / (right - left)) * width;
    pen.fillStyle = "#3f4c61";
    pen.fillRect(X(start), 0, Math.max(3, X(start + length) - X(start)), height);
    for (const mark of this.#marks.filter(isFinding)) label(pen, KINDS[mark.kind]?.[0] ?? "•", X(mark.x), height / 2, KINDS[mark.kind]?.[1]);
  }
}

function paintBearings(pen, width, height) {
  label(pen, `◂ ${ENDS[0]}`, 32, height / 2);
  label(pen, `${ENDS[1]} ▸`, width - 32, height / 2);
  label(pen, SIDES[0], width / 2, 12);
  label(pen, SIDES[1], width / 2, height - 34);
}

function penOf(canvas) {
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "600 13px system-ui, sans-serif", textAlign: "center", textBaseline: "middle", lineJoin: "round" });
}

function ring(pen, x, y, radius, colour, width, dashes = []) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.setLineDash(dashes);
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.stroke();
  pen.setLineDash([]);
}

/** It is named only where it is large enough for that. */
function box(pen, [x, y, width, height], colour, name, dashes = []) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: 2 });
  pen.setLineDash(dashes);
  pen.strokeRect(x, y, width, height);
  pen.setLineDash([]);
  if (name && width > 2 * SIGN) label(pen, shortened(name), x + width / 2, y - 9, colour);
}

function hatching(pen) {
  const tile = made(h("canvas", { width: HATCH, height: HATCH })), own = Object.assign(tile.getContext("2d"), { strokeStyle: UNWATCHED });
  own.moveTo(0, HATCH);
  own.lineTo(HATCH, 0);
  own.stroke();
  return pen.createPattern(tile, "repeat");
}

function label(pen, text, x, y, colour = "#fff") {
  Object.assign(pen, { strokeStyle: "#161a21", lineWidth: 4, fillStyle: colour });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

/** A plain bolt is a ring, one without a verdict a dashed ring, and each finding has its sign. */
function paintMark(pen, mark, x, y, scale, withLabel) {
  const [sign, colour] = KINDS[mark.kind] ?? ["", mark.colour ?? PLAIN], radius = 1.5 * mark.radius * scale;
  if (radius > 2.5) {
    ring(pen, x, y, radius, colour, isFinding(mark) ? 3 : 1.5, mark.kind || mark.solid ? [] : [4, 4]);
  } else if (!isFinding(mark)) {
    pen.fillStyle = colour;
    pen.fillRect(x - 1, y - 1, 2, 2);
  }
  if (isFinding(mark)) {
    // Where there is room, it stands beside the head and leaves that in view.
    const aside = radius > SIGN ? 0.75 * radius + 4 : 0;
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x + aside, y - aside, SIGN - 1, 0, 2 * Math.PI);
    pen.fill();
    pen.fillStyle = "#161a21";
    pen.fillText(sign, x + aside, y - aside + 1);
  }
  const text = mark.id ?? mark.kind;
  if (withLabel && text && (isFinding(mark) || radius > 13)) label(pen, shortened(text), x, y + Math.max(radius, SIGN) + 9);
}
