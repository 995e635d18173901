"""A person who edits a reference, perhaps in a process of their own."""

from stream.rig import PATIENCE_S

from boltsight.console.editing import Fastener, FastenerEdit, fastener_of
from boltsight.console.site import Depot


def edit_of(reference, name, **now):
    was = fastener_of(bolt := reference.by_id[name], reference)
    return FastenerEdit(center=reference.to_input(bolt.head.center), was=was, now=Fastener(**now) if now else None)


def rename_in_step(config, by, names, together):
    """Each save starts from the file as it first was, and at the same moment as the other person's."""
    own = Depot(config)
    shown = own.reference("cover")
    for name in names:
        together.wait(PATIENCE_S)
        try:
            assert not own.edit("cover", [edit_of(shown, name, id=f"{by} {name}")], by).skipped
        except Exception:
            together.abort()  # or the other would wait in vain
            raise
