// Edits of a reference that are not yet saved. Each has what `was` shown and what is wanted `now`, as the API takes them.

// By part, so that a look at another page loses no edit.
const drafts = new Map();
addEventListener("beforeunload", (event) => {
  if (![...drafts.values()].some((draft) => draft.size)) return;
  event.preventDefault();
  event.returnValue = "Changes to a reference are not yet saved.";
});

export const draftOf = (part) => drafts.get(part) ?? drafts.set(part, new Draft()).get(part);

const sorted = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value);
const isSame = (a, b) => JSON.stringify(a, sorted) === JSON.stringify(b, sorted);
const keyOf = ({ kind, center, was, now }) => `${kind} ${kind === "zone" ? JSON.stringify(was ?? now, sorted) : center}`;

class Draft {
  // One for each subject.
  #edits = new Map();
  #isSaving = false;

  get size() {
    return this.#edits.size;
  }

  get edits() {
    return [...this.#edits.values()];
  }

  find(kind, center) {
    return this.#edits.get(keyOf({ kind, center }));
  }

  put(edit) {
    // While a save is under way, one that changes nothing may still take back what is being saved.
    if (isSame(edit.was, edit.now) && !this.#isSaving) this.drop(edit);
    else this.#edits.set(keyOf(edit), edit);
  }

  drop(edit) {
    this.#edits.delete(keyOf(edit));
  }

  /** `send` gives the API's answer to these edits. Those that it skips stay. One that is made meanwhile starts from what was saved. */
  async save(edits, send) {
    this.#isSaving = true;
    const answer = await send().finally(() => (this.#isSaving = false));
    edits.filter((_, at) => !answer.skipped.some((each) => each.index === at)).forEach((edit, at) => {
      const own = this.#edits.get(keyOf(edit));
      if (own === edit) this.drop(edit);
      else if (own) this.put({ ...own, was: answer.done[at].now });
    });
    return answer;
  }
}

export function limitsWords({ turn_deg, lift_mm }) {
  const turn = turn_deg === "off" ? "turn not checked" : turn_deg != null && `turn ${turn_deg}°`;
  return [turn, lift_mm != null && `lift ${lift_mm} mm`].filter(Boolean).join(", ");
}

export function editWords({ kind, center, was, now }) {
  if (kind === "type") return now ? `Make it from the recorded vehicle ${now}` : "Take the type back";
  if (kind === "limits") return `Set the limits to ${limitsWords(now)} (they were ${limitsWords(was)})`;
  if (kind === "zone") return now ? `Ignore the zone ${now.name}` : `Watch the zone ${was.name} again`;
  if (kind === "check") return `${now ? "Tick off" : "Untick"} the place at ${center.map((value) => +value.toPrecision(4)).join(", ")}`;
  if (!now) return `Strike out ${was.id}`;
  if (!was) return [`Add ${now.id || "a fastener"}`, limitsWords(now)].filter(Boolean).join(" with ");
  const limits = limitsWords(was) !== limitsWords(now) && `Set the limits of ${now.id} to ${limitsWords(now) || "the usual ones"}`;
  return [was.id !== now.id && `Rename ${was.id} to ${now.id}`, limits].filter(Boolean).join(". ") || `Keep ${now.id} as it is`;
}
